//! The bounded queue from the thread that drains the rings to the one that unwinds.
//!
//! When it is full the draining stops, and the rings soon overflow.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use super::spaces::Work;

const MAX_BATCHES: usize = 512;
/// For a recording that gives up its syscalls when it falls behind. This many full batches take
/// about 50 MB, and outlast the loading of a large symbol table.
const MAX_BATCHES_OF_SYSCALLS: usize = 2048;
const MAX_BYTES: u64 = 48 << 20;
/// With less room, loading one file's symbols would hold up the draining.
const MIN_BYTES: u64 = 4 << 20;

/// Sets the priorities of the two threads. It is called on the one that drains.
pub trait Scheduling: Send + 'static {
    fn raise_this_thread(&self);
    /// The unwinding thread normally yields to the traced programs. While it is behind it should
    /// not, or a busy machine would starve it and stacks would be lost.
    fn set_unwinder_behind(&self, is_behind: bool);
}

pub struct Batch {
    pub work: Vec<Work>,
    /// The size of its copies of stacks.
    pub bytes: usize,
}

impl Batch {
    pub fn new(work: Vec<Work>) -> Self {
        let bytes = |item: &Work| {
            if let Work::Stack(event, _) = item { event.stack.copied_bytes() } else { 0 }
        };
        Self { bytes: work.iter().map(bytes).sum(), work }
    }
}

/// What has been sent and not yet released.
#[derive(Default)]
struct Backlog {
    batches: AtomicUsize,
    bytes: AtomicUsize,
}

pub struct Sender<S> {
    pub scheduling: S,
    batches: mpsc::Sender<io::Result<Batch>>,
    backlog: Arc<Backlog>,
    max_bytes: usize,
    max_batches: usize,
    is_behind: bool,
}

pub struct Receiver {
    batches: mpsc::Receiver<io::Result<Batch>>,
    backlog: Arc<Backlog>,
}

/// The queue is empty but for bursts, so it may be as large as the whole memory budget.
pub fn new<S>(budget: Option<u64>, scheduling: S) -> (Sender<S>, Receiver) {
    let ((sender, receiver), backlog) = (mpsc::channel(), Arc::<Backlog>::default());
    let max_bytes = budget.unwrap_or(MAX_BYTES).clamp(MIN_BYTES, MAX_BYTES) as usize;
    let receiver = Receiver { batches: receiver, backlog: backlog.clone() };
    let (batches, max_batches) = (sender, MAX_BATCHES);
    (Sender { scheduling, batches, backlog, max_bytes, max_batches, is_behind: false }, receiver)
}

impl<S: Scheduling> Sender<S> {
    pub fn lengthen_for_syscalls(&mut self) {
        self.max_batches = MAX_BATCHES_OF_SYSCALLS;
    }

    /// Sends a batch, and calls `while_full` until there is room for another. Returns false if
    /// nobody receives.
    pub fn send(&mut self, batch: io::Result<Batch>, mut while_full: impl FnMut()) -> bool {
        if let Ok(batch) = &batch {
            self.backlog.batches.fetch_add(1, Relaxed);
            self.backlog.bytes.fetch_add(batch.bytes, Relaxed);
        }
        if self.batches.send(batch).is_err() {
            return false;
        }
        // The two levels are apart, so that the priority does not change with every batch.
        let is_behind = self.percent_full(MAX_BATCHES) >= if self.is_behind { 5 } else { 25 };
        if std::mem::replace(&mut self.is_behind, is_behind) != is_behind {
            self.scheduling.set_unwinder_behind(is_behind);
        }
        while self.percent_full(self.max_batches) >= 100 && Arc::strong_count(&self.backlog) > 1 {
            while_full();
            thread::sleep(Duration::from_millis(1));
        }
        true
    }

    fn percent_full(&self, max_batches: usize) -> usize {
        let Backlog { batches, bytes } = &*self.backlog;
        (100 * batches.load(Relaxed) / max_batches).max(100 * bytes.load(Relaxed) / self.max_bytes)
    }
}

impl Receiver {
    /// Waits for the next batch. Returns None at the end.
    pub fn receive(&self) -> Option<io::Result<Batch>> {
        self.batches.recv().ok()
    }

    /// Gives back the room of a batch whose stacks have been freed.
    pub fn release(&self, bytes: usize) {
        self.backlog.batches.fetch_sub(1, Relaxed);
        self.backlog.bytes.fetch_sub(bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Scheduling for mpsc::Sender<bool> {
        fn raise_this_thread(&self) {}

        fn set_unwinder_behind(&self, is_behind: bool) {
            self.send(is_behind).unwrap();
        }
    }

    #[test]
    fn the_unwinder_is_raised_only_while_it_is_behind() {
        // Either the bytes or the number of batches can fill the queue.
        for (bytes, batches) in [(1 << 20, 20), (0, 200)] {
            let (scheduling, changes) = mpsc::channel();
            let (mut sender, receiver) = new(None, scheduling);
            let mut send = |count| {
                (0..count).for_each(|_| {
                    assert!(sender.send(Ok(Batch { work: Vec::new(), bytes }), || ()))
                });
                Vec::from_iter(changes.try_iter())
            };
            assert!(send(batches / 2).is_empty());
            assert_eq!(send(batches / 2), [true]);
            (0..batches).for_each(|_| receiver.release(bytes));
            assert_eq!(send(1), [false]);
        }
    }

    #[test]
    fn only_a_small_budget_shortens_the_queue() {
        let room = |budget| new(budget, ()).0.max_bytes;
        assert_eq!(room(Some(64_000_000)), room(None));
        assert_eq!(room(Some(1_000_000)), 4 << 20);
    }
}
