//! Turns a raw stack into the id of its named frames, and does the work for each frame only once.

use std::{cell::OnceCell, sync::Arc};

use foldhash::HashMap;
use ktrail_trace::{
    Frame, Kind, Location, LocationId, Name, Object, ObjectId, Stack, StackId, Time,
};

use super::{
    definitions::{Definitions, LocationKey},
    files::MappedFile,
    jit::JitMap,
    kernel::KernelFunctions,
    names::guarded,
    roles::Role,
    spaces::Space,
    tables::{IN_USE, Tables},
    unwind::{Place, Unwinder},
};
use crate::capture::RawStack;

const MAX_JIT_MAPS: usize = 64;

fn named(function: Option<Name>, address: u64) -> Location {
    let frame = function.map(|function| Frame { function, ..Frame::default() });
    Location { address, frames: Vec::from_iter(frame), ..Location::default() }
}

#[derive(Default)]
pub struct Stacks {
    pub definitions: Definitions,
    tables: Tables,
    kernel: OnceCell<KernelFunctions>,
    /// By the serial of the address space, with when each was last used.
    jit_maps: HashMap<u64, (JitMap, Time)>,
    /// Taken out for each walk.
    unwinder: Option<Unwinder>,
}

impl Stacks {
    /// Begins a batch of events. Under a limit, tables that are not in use are dropped to fit it.
    pub fn advance(&mut self, now: Time, table_limit: Option<usize>) {
        let unwinder = self.unwinder.get_or_insert_default();
        self.tables.now = now;
        self.tables.drop_closed(unwinder);
        if let Some(limit) = table_limit {
            self.tables.shrink_to(limit.saturating_sub(jit_bytes(&self.jit_maps)), unwinder);
            if self.tables.bytes() + jit_bytes(&self.jit_maps) > limit {
                self.jit_maps.retain(|_, (_, last_use)| now.since(*last_use) < IN_USE);
            }
        }
    }

    /// An estimate of the memory of all symbol tables and unwind tables.
    pub fn table_bytes(&self) -> usize {
        let kernel = self.kernel.get().map_or(0, KernelFunctions::bytes);
        kernel + self.tables.bytes() + jit_bytes(&self.jit_maps)
    }

    /// Forgets definitions until they take at most `bytes`: stacks first, and then all the rest.
    pub fn shrink_definitions_to(&mut self, bytes: usize) {
        self.definitions.forget_stacks();
        if self.definitions.bytes() > bytes {
            self.definitions.forget_all();
            self.tables.forget_objects();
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
        let mut locations = self.kernel_part(raw);
        let mut unwinder = self.unwinder.take().unwrap_or_default();
        let visit = |unwinder: &mut Unwinder, address, is_return| {
            let (location, place) = self.user_frame(unwinder, (raw, space), address, is_return)?;
            locations.push(location);
            Some(place)
        };
        let cut = raw.registers.ip != 0 && guarded(|| unwinder.walk(raw, visit)) != Some(true);
        self.unwinder = Some(unwinder);
        self.definitions.stack(Stack { locations, cut }, defined)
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
        let open = self.tables.parse(file, self.unwinder.get_or_insert_default());
        let parsed = open.parsed.as_mut().filter(|_| file.unchanged().is_some());
        let symbol = parsed.and_then(|parsed| parsed.names.look_up(linked));
        Some((
            file.path.clone(),
            symbol.and_then(|(mut frames, offset)| Some((frames.pop()?.function, offset))),
        ))
    }

    /// A stack from a switch starts in the probe itself, which is left out.
    fn kernel_part(&mut self, raw: &RawStack) -> Vec<LocationId> {
        let object = self.definitions.home(Object::KERNEL);
        let locate = |(depth, &address): (usize, &u64)| {
            let key = LocationKey { object, address, is_return: depth > 0, space: 0 };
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

    fn user_frame(
        &mut self,
        unwinder: &mut Unwinder,
        (raw, space): (&RawStack, &Space),
        address: u64,
        is_return: bool,
    ) -> Option<(LocationId, Option<Place>)> {
        // A return address may lie just past its function, and past the line of the call.
        let back = u64::from(is_return);
        let Some(region) = space.region(address.wrapping_sub(back)) else {
            let object = self.definitions.home("[unknown]");
            let key = LocationKey { object, address: 0, is_return: false, space: 0 };
            return (!is_return)
                .then(|| (self.definitions.location(key, Default::default).0, None));
        };
        let offset = (address - back - region.mapping.start).wrapping_add(region.mapping.offset);
        let object = match &region.file {
            Some(file) => self.object(file),
            // The kernel runs a probed instruction on this page.
            None if region.mapping.path.bytes() == b"[uprobes]" => {
                self.definitions.home("[uprobes]")
            }
            None => self.definitions.home("[jit]"),
        };
        let linked = region.file.as_ref().and_then(|file| {
            Some((file, self.tables.open(file).layout.address(offset)?.checked_add(back)?))
        });
        let Some((file, linked)) = linked else {
            if self.jit_maps.len() > MAX_JIT_MAPS {
                self.jit_maps.clear();
            }
            let name = || {
                let (map, last_use) = self.jit_maps.entry(space.serial).or_default();
                *last_use = self.tables.now;
                (named(map.name(raw.pid, space.own_pid, address - back), address), Role::Ordinary)
            };
            let key = LocationKey { object, address, is_return, space: space.serial };
            return Some((self.definitions.location(key, name).0, None));
        };
        let open = self.tables.parse(file, unwinder);
        let describe = || match open.parsed.as_mut().zip(file.unchanged()) {
            Some((parsed, file)) => {
                parsed.describe(file, open.layout.entry, (linked - back, offset), is_return)
            }
            None => (named(None, linked), Role::Ordinary),
        };
        let key = LocationKey { object, address: linked, is_return, space: 0 };
        let (id, role) = self.definitions.location(key, describe);
        Some((id, Some(Place { module: file.module, address: linked, role })))
    }
}

fn jit_bytes(maps: &HashMap<u64, (JitMap, Time)>) -> usize {
    maps.values().map(|(map, _)| map.bytes()).sum()
}
