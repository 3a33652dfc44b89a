//! One thread's critical path, added up by thread and state. It ends where a thread is running,
//! waits for a CPU, or waits for no traced thread.

use foldhash::HashMap;
use ktrail_trace::{Behind, Serial, Sleep, WakeContext, WakeSource};

use super::{
    Awaited, Cause, Place, Segments, Subject,
    walk::{Stretch, Walk},
};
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

/// Largest first. They add up to the subject's window.
pub fn critical_path<B: AsRef<[u8]>>(segments: &Segments<B>, subject: Subject) -> Vec<Step> {
    let (mut walk, mut steps) = (Walk::new(segments, subject), HashMap::default());
    while let Some(mut stretch) = walk.stretch() {
        let Some(doing) = doing(segments, &mut walk, &mut stretch) else { continue };
        let (thread, ns) = (stretch.thread, walk.now.since(stretch.from));
        let step = steps.entry((thread, doing)).or_insert_with_key(|(_, doing)| Step {
            thread,
            doing: doing.clone(),
            ns: 0,
            via: Vec::new(),
            behind: Tally::default(),
            longest: 0,
        });
        step.ns += ns;
        if ns > step.longest {
            let via = walk.chain[..walk.chain.len() - 1].iter().take(LONGEST_VIA);
            (step.longest, step.via) = (ns, via.map(|link| link.thread).collect());
        }
        if let (Doing::Runnable, Some((rival, _))) =
            (&step.doing, stretch.segment.and_then(|it| it.waker))
        {
            step.behind.add(rival, ns);
        }
        walk.now = stretch.from;
    }
    let mut steps: Vec<Step> = steps.into_values().collect();
    steps.sort_by(|a, b| (b.ns, a.thread, &a.doing).cmp(&(a.ns, b.thread, &b.doing)));
    steps
}

/// What the stretch is put down to, which may shorten it. None if the walk has gone on to its waker.
fn doing<'a, B: AsRef<[u8]>>(
    segments: &Segments<B>,
    walk: &mut Walk<'a, B>,
    stretch: &mut Stretch<'a>,
) -> Option<Doing> {
    let Some(segment) = stretch.segment else { return Some(Doing::Unknown) };
    let (sleep, place, object, by) = match segment.cause {
        Cause::Running(_) => return Some(Doing::Running),
        Cause::Runnable(Behind::Quota) => return Some(Doing::Throttled),
        Cause::Runnable(_) => return Some(Doing::Runnable),
        Cause::Unknown => return Some(Doing::Unknown),
        Cause::Blocked { sleep, place, object, by } => (*sleep, *place, object, *by),
    };
    let end = match (segment.waker, by) {
        _ if sleep == Sleep::Io => End::Io,
        (None, Some(WakeSource::Interrupt(context))) => End::Interrupt(context),
        (None, _) => End::NeverWoken,
        (Some((waker, _)), _) if !segments.lives.contains_key(&waker) => End::Untraced(waker),
        (Some((_, at)), _) if at < walk.now => {
            stretch.from = stretch.from.max(at);
            return Some(Doing::Blocked { place: Place::Unknown, object: None, end: End::Waking });
        }
        (Some((waker, _)), _) if walk.follow(segment, waker) => return None,
        (Some((waker, _)), _) => End::Cycle(waker),
    };
    Some(Doing::Blocked { place, object: object.clone(), end })
}
