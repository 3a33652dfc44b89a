//! Gives each distinct object, location and stack an id, and does the work for each only once.

use std::{
    cell::OnceCell,
    fs::File,
    sync::{Arc, Weak},
};

use foldhash::HashMap;

use super::{
    elf::{self, Layout},
    files::MappedFile,
    jit::JitMap,
    kernel::KernelFunctions,
    names::{Names, guarded},
    roles::{Role, is_go_root, is_in_entry_code},
    spaces::Space,
    unwind::{Place, Unwinder},
};
use crate::{
    capture::{Pieces, RawStack},
    model::{Frame, Kind, Location, LocationId, Name, Object, ObjectId, Stack, StackId},
};

/// Beyond this many files with parsed symbols and tables, the longest unused is forgotten.
const MOST_PARSED: usize = 48;
const MOST_JIT_MAPS: usize = 64;

struct Known {
    id: ObjectId,
    file: Weak<MappedFile>,
    layout: Layout,
    /// While it has this, the unwinder has its tables.
    parsed: Option<Parsed>,
}

struct Parsed {
    names: Names,
    /// Read when first needed, which with all symbols is seldom.
    pieces: OnceCell<Pieces>,
    last_use: u64,
}

impl Parsed {
    /// The start of the unwind entry that covers `address`.
    fn function_start(&self, file: &File, address: u64) -> Option<u64> {
        let read = || guarded(|| elf::pieces(file)).flatten().unwrap_or_default();
        Some(self.pieces.get_or_init(read).around(address)?.start)
    }

    /// The instruction is at `linked`, and at `offset` in the file. For a return address it is the
    /// byte before. `entry` is the file's entry point.
    fn describe(
        &mut self,
        file: &File,
        entry: u64,
        (linked, offset): (u64, u64),
        is_return: bool,
    ) -> (Location, Role) {
        let back = u64::from(is_return);
        let mut location = named(None, linked + back);
        let trampoline = Role::of_trampoline(file, offset.wrapping_add(back), is_return);
        let own = if trampoline.is_some() { location.address } else { linked };
        match self.names.look_up(own) {
            Some((frames, _)) => location.frames = frames,
            None => location.function_start = self.function_start(file, own),
        }
        // The loader's entry code has no unwind entry to say that it is the outermost.
        let is_outermost = location.frames.last().is_some_and(|frame| is_go_root(&frame.function))
            || is_in_entry_code(file, offset, linked.wrapping_sub(entry))
                && self.function_start(file, linked).is_none();
        let role = if is_outermost { Role::Outermost } else { Role::Ordinary };
        (location, trampoline.unwrap_or(role))
    }
}

#[derive(Default)]
struct Definitions {
    objects: u32,
    /// For code that has no file.
    homes: HashMap<&'static str, ObjectId>,
    /// By object, address, whether that is a return address, and for code with no file its space.
    locations: HashMap<(ObjectId, u64, bool, u64), (LocationId, Role)>,
    stacks: HashMap<(Vec<LocationId>, bool), StackId>,
}

impl Definitions {
    fn object(&mut self, object: Object, defined: &mut Vec<Kind>) -> ObjectId {
        self.objects += 1;
        defined.push(Kind::Object { id: ObjectId(self.objects), object: Arc::new(object) });
        ObjectId(self.objects)
    }

    fn home(&mut self, name: &'static str, defined: &mut Vec<Kind>) -> ObjectId {
        let known = self.homes.get(name).copied();
        let id = known.unwrap_or_else(|| {
            self.object(Object { path: Name::new(name), ..Object::default() }, defined)
        });
        *self.homes.entry(name).or_insert(id)
    }

    fn location(
        &mut self,
        key: (ObjectId, u64, bool, u64),
        defined: &mut Vec<Kind>,
        describe: impl FnOnce() -> (Location, Role),
    ) -> (LocationId, Role) {
        let id = LocationId(self.locations.len() as u32 + 1);
        *self.locations.entry(key).or_insert_with(|| {
            let (location, role) = describe();
            let location = Arc::new(Location { object: key.0, ..location });
            defined.push(Kind::Location { id, location });
            (id, role)
        })
    }
}

fn named(function: Option<Name>, address: u64) -> Location {
    let frame = function.map(|function| Frame { function, ..Frame::default() });
    Location { address, frames: Vec::from_iter(frame), ..Location::default() }
}

pub struct Stacks {
    definitions: Definitions,
    /// By the file's serial.
    known: HashMap<u64, Known>,
    kernel: OnceCell<KernelFunctions>,
    jit_maps: HashMap<u64, JitMap>,
    /// Taken out for each walk.
    unwinder: Option<Unwinder>,
    uses: u64,
}

impl Stacks {
    pub fn new() -> Self {
        let (definitions, known, kernel, jit_maps, unwinder) = Default::default();
        Self { definitions, known, kernel, jit_maps, unwinder, uses: 0 }
    }

    pub fn object(&mut self, mapped: &Arc<MappedFile>, defined: &mut Vec<Kind>) -> ObjectId {
        let known = self.known.entry(mapped.serial).or_insert_with(|| {
            let layout = mapped
                .unchanged()
                .and_then(|file| guarded(|| Layout::read(file))?)
                .unwrap_or_default();
            let object = Object {
                path: mapped.path.clone(),
                build_id: layout.build_id.clone(),
                text: layout.text(),
            };
            Known {
                id: self.definitions.object(object, defined),
                file: Arc::downgrade(mapped),
                layout,
                parsed: None,
            }
        });
        known.id
    }

    pub fn resolve(&mut self, raw: &RawStack, space: &Space, defined: &mut Vec<Kind>) -> StackId {
        let mut locations = self.kernel_part(raw, defined);
        let mut unwinder = self.unwinder.take().unwrap_or_default();
        let visit = |unwinder: &mut Unwinder, address, is_return| {
            let (location, place) =
                self.user_frame(unwinder, (raw, space), address, is_return, defined)?;
            locations.push(location);
            Some(place)
        };
        let cut = raw.registers.ip != 0 && guarded(|| unwinder.walk(raw, visit)) != Some(true);
        self.unwinder = Some(unwinder);
        let (key, id) = ((locations, cut), StackId(self.definitions.stacks.len() as u32 + 1));
        *self.definitions.stacks.entry(key).or_insert_with_key(|(locations, _)| {
            defined.push(Kind::Stack {
                id,
                stack: Arc::new(Stack { locations: locations.clone(), cut }),
            });
            id
        })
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
        self.object(file, defined);
        let linked = self.known[&file.serial].layout.variable(&region.mapping, address)?;
        let mut unwinder = self.unwinder.take().unwrap_or_default();
        self.parse(file, &mut unwinder);
        self.unwinder = Some(unwinder);
        let parsed = self
            .known
            .get_mut(&file.serial)?
            .parsed
            .as_mut()
            .filter(|_| file.unchanged().is_some());
        let symbol = parsed.and_then(|parsed| parsed.names.look_up(linked));
        Some((
            file.path.clone(),
            symbol.and_then(|(mut frames, offset)| Some((frames.pop()?.function, offset))),
        ))
    }

    /// A stack from a switch starts in the probe itself, which is left out.
    fn kernel_part(&mut self, raw: &RawStack, defined: &mut Vec<Kind>) -> Vec<LocationId> {
        let locate = |(depth, &address): (usize, &u64)| {
            let key = (self.definitions.home(Object::KERNEL, defined), address, depth > 0, 0);
            self.definitions.location(key, defined, || {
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
        defined: &mut Vec<Kind>,
    ) -> Option<(LocationId, Option<Place>)> {
        // A return address may lie just past its function, and past the line of the call.
        let back = u64::from(is_return);
        let Some(region) = space.region(address.wrapping_sub(back)) else {
            let key = (self.definitions.home("[unknown]", defined), 0, false, 0);
            return (!is_return)
                .then(|| (self.definitions.location(key, defined, Default::default).0, None));
        };
        let offset = (address - back - region.mapping.start).wrapping_add(region.mapping.offset);
        let linked = region.file.as_ref().and_then(|file| {
            self.object(file, defined);
            Some((file, self.known[&file.serial].layout.address(offset)?.checked_add(back)?))
        });
        let Some((file, linked)) = linked else {
            let object = match &region.file {
                Some(file) => self.object(file, defined),
                None => self.definitions.home("[jit]", defined),
            };
            if self.jit_maps.len() > MOST_JIT_MAPS {
                self.jit_maps.clear();
            }
            let name = || {
                let function = self.jit_maps.entry(space.serial).or_default().name(
                    raw.pid,
                    space.own_pid,
                    address - back,
                );
                (named(function, address), Role::Ordinary)
            };
            return Some((
                self.definitions
                    .location((object, address, is_return, space.serial), defined, name)
                    .0,
                None,
            ));
        };
        self.parse(file, unwinder);
        let known = self.known.get_mut(&file.serial)?;
        let describe = || match known.parsed.as_mut().zip(file.unchanged()) {
            Some((parsed, file)) => {
                parsed.describe(file, known.layout.entry, (linked - back, offset), is_return)
            }
            None => (named(None, linked), Role::Ordinary),
        };
        let (id, role) =
            self.definitions.location((known.id, linked, is_return, 0), defined, describe);
        Some((id, Some(Place { object: known.id, address: linked, role })))
    }

    fn parse(&mut self, mapped: &MappedFile, unwinder: &mut Unwinder) {
        self.uses += 1;
        if let Some(parsed) =
            self.known.get_mut(&mapped.serial).and_then(|known| known.parsed.as_mut())
        {
            parsed.last_use = self.uses;
            return;
        }
        let mut uses: Vec<_> =
            self.known.values().filter_map(|known| Some(known.parsed.as_ref()?.last_use)).collect();
        uses.sort_unstable_by(|a, b| b.cmp(a));
        let stale = uses.get(MOST_PARSED - 1).copied().unwrap_or(0);
        self.known.retain(|_, known| {
            let is_closed = known.file.strong_count() == 0;
            if known.parsed.take_if(|parsed| is_closed || parsed.last_use <= stale).is_some() {
                unwinder.remove(known.id);
            }
            !is_closed
        });
        if let Some(known) = self.known.get_mut(&mapped.serial) {
            mapped.unchanged().and_then(|file| guarded(|| unwinder.add(known.id, file)));
            let names = guarded(|| Names::of(mapped, &known.layout));
            known.parsed =
                names.map(|names| Parsed { names, pieces: OnceCell::new(), last_use: self.uses });
        }
    }
}
