//! A walk back in time along a critical path. While a thread is blocked, its time is explained by
//! what its waker was doing. The caller decides at each stretch whether to go on to the waker.

use foldhash::{HashMap, HashSet};
use ktrail_trace::{Interrupt, Serial, Time, Traits, WakeSource};

use super::{
    Cause, Place, Segments, Subject,
    journal::{Cursor, Segment},
};

/// A thread that is being explained.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub thread: Serial,
    /// The time back to which it is.
    pub floor: Time,
    /// The wait of the link before, which this thread ended. None for the subject, and for a creator.
    pub ended: Option<Segment<'a>>,
}

/// Part of one thread's segment, up to the walk's present time.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    pub thread: Serial,
    pub from: Time,
    /// None where the journal has a hole.
    pub segment: Option<Segment<'a>>,
}

pub struct Walk<'a, B> {
    segments: &'a Segments<B>,
    cursors: HashMap<Serial, Cursor>,
    /// The subject first. Each waits for the next.
    pub chain: Vec<Link<'a>>,
    on_chain: HashSet<Serial>,
    /// All later time has been explained. The caller moves this back.
    pub now: Time,
    /// When the walk last went back to a thread on the chain.
    resumed_at: Option<Time>,
}

impl<'a, B: AsRef<[u8]>> Walk<'a, B> {
    pub fn new(segments: &'a Segments<B>, subject: Subject) -> Self {
        let (cursors, chain, on_chain) = Default::default();
        let mut walk =
            Self { segments, cursors, chain, on_chain, now: subject.to, resumed_at: None };
        walk.enter(Link { thread: subject.thread, floor: subject.from, ended: None });
        walk
    }

    /// What the last thread of the chain was doing just before now. None once all is explained.
    pub fn stretch(&mut self) -> Option<Stretch<'a>> {
        let segments = self.segments;
        loop {
            let &Link { thread, floor, .. } = self.chain.last()?;
            if self.now <= floor {
                self.chain.pop();
                self.on_chain.remove(&thread);
                continue;
            }
            let cursor = self.cursors.get_mut(&thread)?;
            let hole = |from| Some(Stretch { thread, from, segment: None });
            match segments.before(self.now, cursor) {
                Some(segment) if segment.to < self.now => return hole(segment.to.max(floor)),
                Some(segment) => {
                    let from = segment.from.max(floor);
                    return Some(Stretch { thread, from, segment: Some(segment) });
                }
                None => {}
            }
            // Before a thread's birth, the path is its creator's.
            let creator = segments.lives.get(&thread).and_then(|life| life.creator);
            let creator = creator.filter(|creator| segments.lives.contains_key(creator));
            if !creator.is_some_and(|thread| self.go_to(Link { thread, floor, ended: None })) {
                return hole(floor);
            }
        }
    }

    /// Goes on with the thread that ended `wait`. False if that would go round in a circle.
    pub fn follow(&mut self, wait: Segment<'a>, waker: Serial) -> bool {
        let floor = if self.on_chain.contains(&waker) { wait.from } else { self.first_try(wait) };
        self.go_to(Link { thread: waker, floor, ended: Some(wait) })
    }

    /// Goes on with `link`'s thread, or back to it if it is being explained already. False if that
    /// would go round in a circle.
    pub fn go_to(&mut self, link: Link<'a>) -> bool {
        if !self.on_chain.contains(&link.thread) {
            self.enter(link);
            return true;
        }
        let is_progress = self.resumed_at.replace(self.now) != Some(self.now);
        while is_progress && let Some(above) = self.chain.pop_if(|it| it.thread != link.thread) {
            self.on_chain.remove(&above.thread);
        }
        is_progress
    }

    /// The last thread's segment before `segment`.
    pub fn earlier(&self, segment: Segment) -> Option<Segment<'a>> {
        let mut cursor = *self.cursors.get(&self.chain.last()?.thread)?;
        self.segments.before(segment.from, &mut cursor)
    }

    fn enter(&mut self, link: Link<'a>) {
        let near = self.segments.near(link.thread, self.now);
        self.cursors.entry(link.thread).and_modify(|at| *at = near.min(*at)).or_insert(near);
        self.on_chain.insert(link.thread);
        self.chain.push(link);
    }

    /// When the last thread's `wait` really began. Programs often wait with a timeout and try again;
    /// the timer is then not what they were waiting for.
    fn first_try(&self, wait: Segment) -> Time {
        /// The wait is this many times as long as the pause before the next try.
        const MOSTLY: u64 = 20;
        let (Some(link), mut from) = (self.chain.last(), wait.from) else { return wait.from };
        let &Cause::Blocked { place: place @ Place::Call(call), .. } = wait.cause else {
            return from.max(link.floor);
        };
        let (mut at, mut cursor) = (from, self.cursors[&link.thread]);
        while call.has(Traits::AWAITS_WORK)
            && at > link.floor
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
        from.max(link.floor)
    }
}
