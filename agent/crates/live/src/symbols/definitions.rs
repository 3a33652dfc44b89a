//! Gives each distinct object, location and stack an id, and defines it before its first use.
//!
//! A consumer may forget definitions, which are then sent again under the same ids. If the cache
//! is forgotten too, they get new ones.

use std::{hash::Hash, sync::Arc};

use foldhash::HashMap;
use ktrail_trace::{
    Frame, Kind, Location, LocationId, Name, Object, ObjectId, Stack, StackId, Symbols,
};

use super::{files::Version, roles::Role};

/// About what a definition takes apart from its contents: its allocations, and its entries in the
/// tables here, in the lock recogniser and in the consumer's tracker.
const ENTRY_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct LocationKey {
    pub object: ObjectId,
    pub address: u64,
    pub is_return: bool,
    /// Tells JIT code from other code that has had its address. Otherwise it is 0.
    pub version: u64,
}

/// A location of which only the function is known, if that.
pub fn named(function: Option<Name>, address: u64) -> Location {
    let frame = function.map(|function| Frame { function, ..Frame::default() });
    Location { address, frames: Vec::from_iter(frame), ..Location::default() }
}

#[derive(Default)]
pub struct Definitions {
    /// Everything that has an id.
    cache: Symbols,
    /// What the consumer has.
    sent: Symbols,
    objects: HashMap<(Arc<Object>, Option<Version>), ObjectId>,
    homes: HashMap<&'static str, ObjectId>,
    locations: HashMap<LocationKey, (LocationId, Role)>,
    stacks: HashMap<Arc<Stack>, StackId>,
    /// The ids that were given last.
    last_object: u32,
    last_location: u32,
    last_stack: u32,
    /// Of the objects and locations that have been added since they were last forgotten.
    location_bytes: usize,
    stack_bytes: usize,
}

/// The id after `last` that is not `taken`. A daemon can run for long enough for ids to wrap.
fn next_id<Id: Eq + Hash, T>(last: &mut u32, id: fn(u32) -> Id, taken: &HashMap<Id, T>) -> Id {
    loop {
        *last = last.checked_add(1).unwrap_or(1);
        if !taken.contains_key(&id(*last)) {
            return id(*last);
        }
    }
}

fn frame_bytes(location: &Location) -> usize {
    let names = |frame: &Frame| frame.function.bytes().len() + frame.file.bytes().len();
    location.frames.iter().map(|frame| 2 * size_of::<Frame>() + names(frame)).sum()
}

impl Definitions {
    /// A file that is opened again has the id that it had, as long as it is the same `version`.
    pub fn object(&mut self, object: Object, version: Option<Version>) -> ObjectId {
        *self.objects.entry((Arc::new(object), version)).or_insert_with_key(|(object, _)| {
            let id = next_id(&mut self.last_object, ObjectId, &self.cache.objects);
            self.location_bytes += 2 * ENTRY_BYTES + object.path.bytes().len();
            self.cache.objects.insert(id, object.clone());
            id
        })
    }

    /// The object for code that has no file.
    pub fn home(&mut self, name: &'static str) -> ObjectId {
        let known = self.homes.get(name).copied();
        let id = known.unwrap_or_else(|| {
            self.object(Object { path: Name::new(name), ..Object::default() }, None)
        });
        *self.homes.entry(name).or_insert(id)
    }

    pub fn location(
        &mut self,
        key: LocationKey,
        describe: impl FnOnce() -> (Location, Role),
    ) -> (LocationId, Role) {
        *self.locations.entry(key).or_insert_with(|| {
            let id = next_id(&mut self.last_location, LocationId, &self.cache.locations);
            let (location, role) = describe();
            self.location_bytes += ENTRY_BYTES + frame_bytes(&location);
            self.cache.locations.insert(id, Arc::new(Location { object: key.object, ..location }));
            (id, role)
        })
    }

    /// Defines a location again, for the stacks that have it. `key` gets a new one from now on.
    pub fn replace(&mut self, key: LocationKey, location: Location, defined: &mut Vec<Kind>) {
        let Some((id, _)) = self.locations.remove(&key) else { return };
        self.location_bytes += frame_bytes(&location);
        self.cache.locations.insert(id, Arc::new(Location { object: key.object, ..location }));
        if self.sent.locations.remove(&id).is_some() {
            self.sent.copy_location(&self.cache, id, defined);
        }
    }

    pub fn described(&self, id: LocationId) -> Option<&Location> {
        self.cache.locations.get(&id).map(Arc::as_ref)
    }

    /// Adds to `defined` whatever the consumer lacks of the stack.
    pub fn stack(&mut self, mut stack: Stack, defined: &mut Vec<Kind>) -> StackId {
        let id = self.stacks.get(&stack).copied().unwrap_or_else(|| {
            let id = next_id(&mut self.last_stack, StackId, &self.cache.stacks);
            stack.locations.shrink_to_fit();
            self.stack_bytes += ENTRY_BYTES + size_of_val(&stack.locations[..]);
            let stack = Arc::new(stack);
            self.cache.stacks.insert(id, stack.clone());
            self.stacks.insert(stack, id);
            id
        });
        self.sent.copy_stack(&self.cache, id, defined);
        id
    }

    pub fn send_object(&mut self, id: ObjectId, defined: &mut Vec<Kind>) {
        self.sent.copy_object(&self.cache, id, defined);
    }

    pub fn bytes(&self) -> usize {
        self.location_bytes + self.stack_bytes
    }

    /// The consumer has nothing but `kept` from now on.
    pub fn consumer_kept(&mut self, kept: &Symbols) {
        self.sent = kept.clone();
    }

    /// Forgets the stacks, which are cheap to make again. What the consumer has keeps its id.
    pub fn forget_stacks(&mut self) {
        self.cache.stacks.clone_from(&self.sent.stacks);
        (self.stacks, self.stack_bytes) = Default::default();
    }

    /// Forgets objects and locations too. The ids of objects that were given out are void.
    pub fn forget_all(&mut self) {
        self.forget_stacks();
        self.cache = self.sent.clone();
        (self.objects, self.homes, self.locations, self.location_bytes) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stack_at(definitions: &mut Definitions, address: u64, defined: &mut Vec<Kind>) -> StackId {
        let key = LocationKey {
            object: definitions.home("[jit]"),
            address,
            is_return: false,
            version: 0,
        };
        let (location, _) = definitions.location(key, Default::default);
        definitions.stack(Stack { locations: vec![location], cut: false }, defined)
    }

    #[test]
    fn what_the_consumer_forgot_is_sent_again() {
        let (mut definitions, mut first, mut again) = (Definitions::default(), vec![], vec![]);
        let id = stack_at(&mut definitions, 1, &mut first);
        assert_eq!((stack_at(&mut definitions, 1, &mut first), first.len()), (id, 3));
        definitions.consumer_kept(&Symbols::default());
        assert_eq!((stack_at(&mut definitions, 1, &mut again), again), (id, first));
    }

    #[test]
    fn ids_that_wrap_skip_those_that_the_consumer_has() {
        let mut definitions = Definitions::default();
        let old = stack_at(&mut definitions, 1, &mut vec![]);
        definitions.forget_all();
        definitions.last_stack = u32::MAX;
        let new = stack_at(&mut definitions, 2, &mut vec![]);
        assert_eq!((old, new), (StackId(1), StackId(2)));
    }
}
