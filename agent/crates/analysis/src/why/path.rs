//! The critical path. While a thread is blocked, its time is explained by what its waker was doing,
//! and so on until a thread is running, waits for a CPU, or waits for no traced thread.

use foldhash::{HashMap, HashSet};
use ktrail_trace::{Behind, Interrupt, Serial, Sleep, Time, Traits, WakeContext, WakeSource};

use super::{Awaited, Cause, Place, Segments, Subject, journal::Cursor};
use crate::tally::Tally;

/// Why the path stops at a blocked thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum End {
    /// The kernel counts the sleep as I/O wait, whoever ends it.
    Io,
    Interrupt(WakeContext),
    /// The waker's own states are not in the trace.
    Untraced(Serial),
    /// The waker is itself waiting, through others, for this thread.
    Cycle(Serial),
    /// The wake-up had begun, and had yet to put the thread on a run queue.
    Waking,
    NeverWoken,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Doing {
    Running,
    Runnable,
    Throttled,
    Blocked { place: Place, object: Option<Awaited>, end: End },
    Unknown,
}

#[derive(Debug)]
pub struct Step {
    pub thread: Serial,
    pub doing: Doing,
    pub ns: u64,
    /// The threads through which the subject waited, in the longest stretch: the subject first.
    pub via: Vec<Serial>,
    /// Who had the CPU that it waited for.
    pub behind: Tally<Serial, 16>,
    longest: u64,
}

/// Bounds each step's `via`.
const LONGEST_VIA: usize = 16;

struct Walk<'a, B> {
    segments: &'a Segments<B>,
    cursors: HashMap<Serial, Cursor>,
    /// Each thread that is being explained, and the time back to which it is.
    stack: Vec<(Serial, Time)>,
    on_stack: HashSet<Serial>,
    /// All later time has been explained.
    now: Time,
    /// When the walk last went back to a thread on the stack.
    resumed_at: Option<Time>,
    steps: HashMap<(Serial, Doing), Step>,
}

/// Largest first. They add up to the subject's window.
pub fn critical_path<B: AsRef<[u8]>>(segments: &Segments<B>, subject: Subject) -> Vec<Step> {
    let (cursors, on_stack, steps) = Default::default();
    let mut walk = Walk {
        segments,
        cursors,
        stack: Vec::new(),
        on_stack,
        now: subject.to,
        resumed_at: None,
        steps,
    };
    walk.enter(subject.thread, subject.from);
    while let Some(&(thread, floor)) = walk.stack.last() {
        if walk.now <= floor {
            walk.stack.pop();
            walk.on_stack.remove(&thread);
        } else {
            walk.step(thread, floor);
        }
    }
    let mut steps: Vec<_> = walk.steps.into_values().collect();
    steps.sort_by(|a, b| (b.ns, a.thread, &a.doing).cmp(&(a.ns, b.thread, &b.doing)));
    steps
}

impl<B: AsRef<[u8]>> Walk<'_, B> {
    fn enter(&mut self, thread: Serial, floor: Time) {
        self.stack.push((thread, floor));
        self.on_stack.insert(thread);
    }

    /// Puts the time from `from` to now down to `thread`.
    fn charge(&mut self, thread: Serial, doing: Doing, from: Time) {
        let ns = self.now.since(from);
        let new = Step {
            thread,
            doing: doing.clone(),
            ns: 0,
            via: Vec::new(),
            behind: Tally::default(),
            longest: 0,
        };
        let step = self.steps.entry((thread, doing)).or_insert(new);
        step.ns += ns;
        if ns > step.longest {
            let via = self.stack[..self.stack.len() - 1].iter().take(LONGEST_VIA);
            (step.longest, step.via) = (ns, via.map(|entry| entry.0).collect());
        }
        self.now = from;
    }

    /// Goes on with a thread that is being explained already, unless that would go round in a circle.
    fn resume(&mut self, thread: Serial) -> bool {
        let is_progress = self.resumed_at.replace(self.now) != Some(self.now);
        while is_progress && let Some((above, _)) = self.stack.pop_if(|entry| entry.0 != thread) {
            self.on_stack.remove(&above);
        }
        is_progress
    }

    /// When the wait at `cursor`, which began at `from`, really began. Programs often wait with a
    /// timeout and try again; the timer is then not what they were waiting for.
    fn first_try(&self, mut cursor: Cursor, place: Place, mut from: Time, floor: Time) -> Time {
        /// The wait is this many times as long as the pause before the next try.
        const MOSTLY: u64 = 20;
        let mut at = from;
        while matches!(place, Place::Call(call) if call.signature().has(Traits::AWAITS_WORK))
            && at > floor
            && let Some(segment) = self.segments.before(at, &mut cursor)
        {
            at = segment.from;
            match segment.cause {
                Cause::Blocked {
                    place: earlier, by: Some(WakeSource::Interrupt(context)), ..
                } if *earlier == place
                    && Interrupt::of(*context, |_| None) == Interrupt::Timer
                    && from.since(segment.to) <= segment.to.since(segment.from) / MOSTLY =>
                {
                    from = at;
                }
                Cause::Blocked { .. } | Cause::Unknown => break,
                Cause::Running(_) | Cause::Runnable(_) => {}
            }
        }
        from.max(floor)
    }

    fn step(&mut self, thread: Serial, floor: Time) {
        let segments = self.segments;
        let cursor = self.cursors.entry(thread).or_insert_with(|| segments.end_of(thread));
        let (segment, cursor) = (segments.before(self.now, cursor), *cursor);
        let Some(segment) = segment else {
            // Before a thread's birth, the path is its creator's.
            let creator = segments.lives.get(&thread).and_then(|life| life.creator);
            return match creator.filter(|creator| segments.lives.contains_key(creator)) {
                Some(creator) if !self.on_stack.contains(&creator) => self.enter(creator, floor),
                Some(creator) if self.resume(creator) => {}
                _ => self.charge(thread, Doing::Unknown, floor),
            };
        };
        if segment.to < self.now {
            return self.charge(thread, Doing::Unknown, segment.to.max(floor));
        }
        let mut from = segment.from.max(floor);
        let doing = match segment.cause {
            Cause::Running(_) => Doing::Running,
            Cause::Runnable(Behind::Quota) => Doing::Throttled,
            Cause::Runnable(_) => Doing::Runnable,
            Cause::Unknown => Doing::Unknown,
            Cause::Blocked { sleep, place, object, by } => {
                let end = match (segment.waker, by) {
                    _ if *sleep == Sleep::Io => End::Io,
                    (None, Some(WakeSource::Interrupt(context))) => End::Interrupt(*context),
                    (None, _) => End::NeverWoken,
                    (Some((waker, _)), _) if !segments.lives.contains_key(&waker) => {
                        End::Untraced(waker)
                    }
                    (Some((_, at)), _) if at < self.now => {
                        from = from.max(at);
                        End::Waking
                    }
                    (Some((waker, _)), _) if self.on_stack.contains(&waker) => {
                        if self.resume(waker) {
                            return;
                        }
                        End::Cycle(waker)
                    }
                    (Some((waker, _)), _) => {
                        return self
                            .enter(waker, self.first_try(cursor, *place, segment.from, floor));
                    }
                };
                let (place, object) = if end == End::Waking {
                    (Place::Unknown, None)
                } else {
                    (*place, object.clone())
                };
                Doing::Blocked { place, object, end }
            }
        };
        let (ns, rival) =
            (self.now.since(from), segment.waker.filter(|_| doing == Doing::Runnable));
        self.charge(thread, doing, from);
        if let Some(((rival, _), step)) = rival.zip(self.steps.get_mut(&(thread, Doing::Runnable)))
        {
            step.behind.add(rival, ns);
        }
    }
}
