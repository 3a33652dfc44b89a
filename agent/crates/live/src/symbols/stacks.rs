//! Turns a raw stack into the id of its named frames, and does the work for each frame only once.

use std::{cell::OnceCell, sync::Arc};

use ktrail_elf::arch::Call;
use ktrail_trace::{Kind, LocationId, Name, Object, ObjectId, Stack, StackId, Time};

use super::{
    definitions::{Definitions, LocationKey, named},
    files::MappedFile,
    jit::JitMaps,
    jit_files::{JitChange, JitProcess},
    kernel::KernelFunctions,
    names::Instruction,
    python::Python,
    roles::Role,
    spaces::{Region, Space},
    tables::Tables,
    unwind::{self, Caller, Code, Position, Site},
};
use crate::capture::RawStack;

#[derive(Default)]
pub struct Stacks {
    pub definitions: Definitions,
    tables: Tables,
    kernel: OnceCell<KernelFunctions>,
    jit_maps: JitMaps,
    python: Python,
}

impl Stacks {
    /// Begins a batch of events. Under a limit, tables that are not in use are dropped to fit it.
    pub fn advance(&mut self, now: Time, table_limit: Option<usize>) {
        self.tables.now = now;
        self.tables.drop_closed();
        if let Some(limit) = table_limit {
            self.tables.shrink_to(limit.saturating_sub(self.jit_maps.bytes()));
            if self.tables.bytes() + self.jit_maps.bytes() > limit {
                self.jit_maps.forget_idle(now);
            }
        }
    }

    pub fn jit_changed(&mut self, change: &(JitProcess, JitChange), defined: &mut Vec<Kind>) {
        self.jit_maps.apply(change, &mut self.definitions, defined);
    }

    /// An estimate of the memory of all symbol tables and unwind tables.
    pub fn table_bytes(&self) -> usize {
        let kernel = self.kernel.get().map_or(0, KernelFunctions::bytes);
        kernel + self.tables.bytes() + self.jit_maps.bytes()
    }

    /// Forgets definitions until they take at most `bytes`: stacks first, and then all the rest.
    pub fn shrink_definitions_to(&mut self, bytes: usize) {
        self.definitions.forget_stacks();
        if self.definitions.bytes() > bytes {
            self.definitions.forget_all();
            self.tables.forget_objects();
            self.jit_maps.forget_locations();
        }
    }

    /// Defines a file as soon as it is mapped, so that the trace has it even if no stack does.
    pub fn opened(&mut self, mapped: &Arc<MappedFile>, defined: &mut Vec<Kind>) {
        let id = self.object(mapped);
        self.definitions.send_object(id, defined);
    }

    fn object(&mut self, mapped: &Arc<MappedFile>) -> ObjectId {
        let open = self.tables.open(mapped);
        *open.object.get_or_insert_with(|| {
            let (path, build_id) = (mapped.path.clone(), open.layout.build_id.clone());
            let object = Object {
                path,
                build_id,
                text: open.layout.text(),
                text_offset: open.layout.text_offset(),
            };
            self.definitions.object(object, mapped.version)
        })
    }

    pub fn resolve(&mut self, raw: &RawStack, space: &Space, defined: &mut Vec<Kind>) -> StackId {
        let process = JitProcess { pid: raw.pid, serial: space.serial };
        let (locations, positions) = (self.kernel_part(raw), Vec::new());
        let mut walk = Walk { locations, positions, stacks: self, space, process };
        let cut = raw.registers.ip != 0 && !unwind::walk(raw, &mut walk);
        let (mut stack, positions) = (Stack { locations: walk.locations, cut }, walk.positions);
        self.python.add_frames((raw, space), &positions, &mut stack, &mut self.definitions);
        self.definitions.stack(stack, defined)
    }

    /// The file that has a variable at `address`, and the variable's name with the offset in it.
    pub fn variable(
        &mut self,
        space: &Space,
        address: u64,
        defined: &mut Vec<Kind>,
    ) -> Option<(Name, Option<(Name, u64)>)> {
        let region = space.region_below(address)?;
        let file = region.file.as_ref()?;
        self.opened(file, defined);
        let linked = self.tables.open(file).layout.variable(&region.mapping, address)?;
        let symbol = file.unchanged().and_then(|_| self.tables.names(file).variable(linked));
        Some((file.path.clone(), symbol))
    }

    /// A stack from a switch starts in the probe itself, which is left out.
    fn kernel_part(&mut self, raw: &RawStack) -> Vec<LocationId> {
        let object = self.definitions.home(Object::KERNEL);
        let locate = |(depth, &address): (usize, &u64)| {
            let key = LocationKey { object, address, is_return: depth > 0, version: 0 };
            self.definitions.location(key, || {
                let functions = self.kernel.get_or_init(KernelFunctions::read);
                let (function, offset) =
                    functions.at(address.wrapping_sub((depth > 0).into())).unzip();
                let role = Role::of_kernel(function.as_ref());
                (named(function, offset.unwrap_or(0)), role)
            })
        };
        let all = raw.kernel.iter().enumerate().map(locate);
        all.skip_while(|location| raw.at_switch && location.1 == Role::Tracing)
            .map(|location| location.0)
            .collect()
    }
}

/// Collects the locations of one stack while it is unwound.
struct Walk<'a> {
    stacks: &'a mut Stacks,
    space: &'a Space,
    process: JitProcess,
    locations: Vec<LocationId>,
    /// Of those locations that are not the kernel's.
    positions: Vec<Position>,
}

impl<'a> Walk<'a> {
    /// A return address may lie just past its function, and past the line of the call.
    fn region(&self, address: u64, is_return: bool) -> Option<&'a Region> {
        self.space.region(address.checked_sub(is_return.into())?)
    }

    /// None if the code is not that of an ELF file.
    fn in_file(
        &mut self,
        region: &'a Region,
        address: u64,
        is_return: bool,
    ) -> Option<(&'a Arc<MappedFile>, Instruction)> {
        let (file, mapping) = (region.file.as_ref()?, &region.mapping);
        let offset = (address - u64::from(is_return) - mapping.start).wrapping_add(mapping.offset);
        let linked = self.stacks.tables.open(file).layout.address(offset)?;
        (linked < u64::MAX).then_some((file, Instruction { linked, offset, is_return }))
    }
}

impl Code for Walk<'_> {
    fn visit(&mut self, address: u64, is_return: bool) -> Option<Site> {
        let Some(region) = self.region(address, is_return) else {
            if is_return {
                return None;
            }
            let object = self.stacks.definitions.home("[unknown]");
            let key = LocationKey { object, address: 0, is_return, version: 0 };
            self.locations.push(self.stacks.definitions.location(key, Default::default).0);
            return Some(Site::default());
        };
        let object = match &region.file {
            Some(file) => self.stacks.object(file),
            // The kernel runs a probed instruction on this page.
            None if region.mapping.path.bytes() == b"[uprobes]" => {
                self.stacks.definitions.home("[uprobes]")
            }
            None => self.stacks.definitions.home("[jit]"),
        };
        let in_file = self.in_file(region, address, is_return);
        let Stacks { definitions, tables, jit_maps, .. } = &mut *self.stacks;
        let Some((file, at)) = in_file else {
            let place = (object, address, is_return);
            self.locations.push(jit_maps.location((self.process, tables.now), place, definitions));
            return Some(Site::default());
        };
        let (linked, entry) = (at.linked + u64::from(is_return), tables.open(file).layout.entry);
        let names = tables.names(file);
        let describe = || match file.unchanged() {
            Some(file) => names.describe(file, entry, at),
            None => (named(None, linked), Role::Ordinary),
        };
        let key = LocationKey { object, address: linked, is_return, version: 0 };
        let (id, role) = definitions.location(key, describe);
        self.locations.push(id);
        Some(Site { role, unwinding: names.unwinding(at), bias: address.wrapping_sub(linked) })
    }

    fn note(&mut self, position: Position) {
        self.positions.push(position);
    }

    fn caller(&mut self, address: u64) -> Caller {
        let Some(region) = self.region(address, true) else { return Caller::None };
        let Some((mapped, at)) = self.in_file(region, address, true) else {
            return Caller::Unchecked;
        };
        let Some(file) = &mapped.file else { return Caller::Unchecked };
        let mut caller = self.stacks.tables.names(mapped).caller(file, at);
        if let Caller::Call(Call::Direct { target, .. }) = &mut caller {
            *target = target.wrapping_add(address.wrapping_sub(at.linked + 1));
        }
        caller
    }
}
