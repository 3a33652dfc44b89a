//! What each process's file descriptors refer to, as far as its calls show. This serves the traces
//! that lack [`crate::Meta::resources`].
//!
//! A wrong name is worse than none, so a descriptor is forgotten whenever it may have changed unseen.

#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::Tracker;
use crate::{
    ArgKind, Call, FlagSet, Name, Thread, Tid, Traits,
    constants::{F_DUPFD, F_DUPFD_CLOEXEC, F_SETFD, FD_CLOEXEC, FIOCLEX, O_CLOEXEC},
};

/// The sort of object that a descriptor refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorKind {
    /// Anything that was opened by a path.
    File,
    /// A socket of any family.
    Socket,
}

/// An open file descriptor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    /// The sort of object that it refers to.
    pub kind: DescriptorKind,
    /// The object's name, such as a file's path. None if the trace does not have it.
    pub name: Option<Name>,
    /// Whether the trace shows that `FD_CLOEXEC` is clear.
    pub survives_exec: bool,
}

/// A forked child shares its parent's entries until either changes them.
type Entries = Arc<BTreeMap<i32, Descriptor>>;

/// The known descriptors of a process. Each of its threads holds a handle to the one table, which
/// is freed with the last of them.
#[derive(Debug, Default)]
pub struct Descriptors(Arc<Mutex<Entries>>);

impl Descriptors {
    /// A table keeps this many descriptors. Further ones stay unknown until some are closed.
    pub const MAX_KNOWN: usize = 1 << 16;

    /// What `fd` refers to, if that is known.
    pub fn get(&self, fd: i32) -> Option<Descriptor> {
        self.entries().get(&fd).cloned()
    }

    /// Every known descriptor, by rising number. [`Tracker::set_descriptor`] restores them.
    pub fn list(&self) -> Vec<(i32, Descriptor)> {
        self.entries().iter().map(|(&fd, descriptor)| (fd, descriptor.clone())).collect()
    }

    pub(super) fn of(known: impl Iterator<Item = (i32, Descriptor)>) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(known.take(Self::MAX_KNOWN).collect()))))
    }

    /// Another handle to the same table.
    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn copy_from(&self, other: &Self) {
        // A new thread has its creator's table, so the one lock is released before the other.
        let entries = other.entries().clone();
        *self.entries() = entries;
    }

    pub(super) fn forget(&self) {
        self.retain(|_, _| false);
    }

    /// The lock is never contended: it only lets a tracker move between threads.
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, fd: i32, descriptor: Option<Descriptor>) {
        let mut entries = self.entries();
        match descriptor {
            Some(descriptor) if entries.len() < Self::MAX_KNOWN || entries.contains_key(&fd) => {
                Arc::make_mut(&mut entries).insert(fd, descriptor);
            }
            None if entries.contains_key(&fd) => _ = Arc::make_mut(&mut entries).remove(&fd),
            _ => {}
        }
    }

    fn retain(&self, keep: impl Fn(i32, &Descriptor) -> bool) {
        let mut entries = self.entries();
        if !entries.iter().all(|(&fd, descriptor)| keep(fd, descriptor)) {
            let kept = entries.iter().filter(|&(&fd, descriptor)| keep(fd, descriptor));
            *entries = Arc::new(kept.map(|(&fd, descriptor)| (fd, descriptor.clone())).collect());
        }
    }

    /// Applies a call that has returned `result`. None means that it changed nothing.
    pub(super) fn follow(&self, call: &Call, result: i64) -> Option<()> {
        let is = |traits| call.syscall.has(traits);
        let arg = |index: usize| call.args.get(index).map(|&arg| arg as u32);
        let (fd, new_fd) = (arg(0).map(u32::cast_signed), result as i32);
        let copy = |survives_exec| Some(Descriptor { survives_exec, ..self.get(fd?)? });
        if is(Traits::CLOSES) {
            // Linux releases the descriptor even if `close` fails.
            self.set(fd?, None);
        } else if result < 0 {
            return None;
        } else if is(Traits::CLOSES_RANGE) {
            let range = arg(0)?..=arg(1)?;
            self.retain(|fd, _| !range.contains(&fd.cast_unsigned()));
        } else if is(Traits::DUPLICATES) {
            let flags = call.flags(FlagSet::FdFlags).unwrap_or(0);
            self.set(new_fd, copy(flags & O_CLOEXEC == 0));
        } else if is(Traits::MAKES_SOCKET) {
            let kind = DescriptorKind::Socket;
            self.set(new_fd, Some(Descriptor { kind, name: None, survives_exec: false }));
        } else if is(Traits::OPENS) {
            let flags = call.flags(FlagSet::OpenFlags);
            let file = call.paths.first().map(|path| Descriptor {
                kind: DescriptorKind::File,
                name: Some(path.path.clone()),
                survives_exec: flags.is_some_and(|flags| flags & O_CLOEXEC == 0),
            });
            self.set(new_fd, file);
        } else {
            match (call.flags(FlagSet::Fcntl), call.flags(FlagSet::Ioctl)) {
                (Some(F_DUPFD), _) => self.set(new_fd, copy(true)),
                (Some(F_DUPFD_CLOEXEC), _) => self.set(new_fd, copy(false)),
                (Some(F_SETFD), _) => self.set(fd?, copy(arg(2)? & FD_CLOEXEC == 0)),
                (_, Some(FIOCLEX)) => self.set(fd?, copy(false)),
                _ => return None,
            }
        }
        Some(())
    }
}

impl Thread {
    /// Its process's descriptors. A call's own change shows after [`crate::Observer::call_ended`].
    pub fn descriptors(&self) -> &Descriptors {
        &self.descriptors
    }

    /// The path or descriptor that the thread's call works on, in words.
    pub fn call_object(&self) -> Option<Name> {
        let call = self.call();
        // The first descriptor of a call that takes a path is only where the look-up starts.
        let is_the_calls = self.resource() == call.and_then(|call| call.resource.as_ref());
        let path = call.filter(|_| is_the_calls).and_then(Call::named_path);
        if let Some(name) = path.or_else(|| self.resource().map(|resource| resource.label())) {
            return Some(name);
        }
        let call = call?;
        let takes_fd = call.syscall.signature().kind(0) == Some(ArgKind::Fd);
        let fd = *call.args.first().filter(|_| takes_fd)? as i32;
        Some(match self.descriptors.get(fd) {
            Some(Descriptor { name: Some(name), .. }) => name,
            Some(Descriptor { kind: DescriptorKind::Socket, .. }) => {
                Name::new(format!("socket fd {fd}"))
            }
            _ => Name::new(format!("fd {fd}")),
        })
    }
}

impl Tracker {
    /// States what `fd` refers to in the process of thread `tid`. None makes it unknown.
    pub fn set_descriptor(&mut self, tid: Tid, fd: i32, descriptor: Option<Descriptor>) {
        if let Some(thread) = self.thread(tid) {
            thread.descriptors.set(fd, descriptor);
        }
    }

    pub(super) fn inherit_descriptors(&self, parent: Tid, child: Tid) {
        if let Some((parent, child)) = self.thread(parent).zip(self.thread(child)) {
            child.descriptors.copy_from(&parent.descriptors);
        }
    }

    pub(super) fn close_on_exec(&self, tid: Tid) {
        if let Some(thread) = self.thread(tid) {
            thread.descriptors.retain(|_, descriptor| descriptor.survives_exec);
        }
    }

    /// A lost call or exec may have closed any descriptor.
    pub(super) fn forget_descriptors(&self) {
        self.threads().for_each(|thread| thread.descriptors.forget());
    }
}
