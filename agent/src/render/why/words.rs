//! The states of an explanation as phrases.

use ktrail_analysis::why::{
    CauseGroup, Members, NamedLock, Party, PartyGroup, PathEnd, Place, Relation, StallKind, State,
    Wait,
};
use ktrail_trace::{LockKind, Sleep};

use crate::render::{grid::cut, report::sched, units::whole_percent};

const MAX_NAME_WIDTH: usize = 36;

fn place(place: Place) -> String {
    match place {
        Place::Call(syscall) => format!(" in {syscall}"),
        Place::User => " in user code".into(),
        Place::PageFault => " in a page fault".into(),
        Place::Exiting => " while exiting".into(),
        Place::Unknown => String::new(),
    }
}

fn lock(NamedLock { name, kind }: &NamedLock) -> String {
    match kind {
        LockKind::Join => " in a join".into(),
        LockKind::Gil => " on Python's GIL".into(),
        _ if name.text().starts_with(&format!("{} ", kind.name())) => format!(" on {name}"),
        _ => format!(" on {} {}", kind.name(), cut(&name.text(), MAX_NAME_WIDTH)),
    }
}

fn blocked(sleep: Option<Sleep>, wait: &Wait) -> String {
    let state = match sleep {
        Some(Sleep::Io) => "I/O wait",
        Some(Sleep::Uninterruptible) => "uninterruptible wait",
        Some(Sleep::Stopped) => return "stopped by a signal or a debugger".into(),
        Some(Sleep::Idle) => "idle",
        Some(Sleep::Unknown) => "unknown kind of sleep",
        Some(Sleep::Interruptible) | None => "blocked",
    };
    let file = wait.file.as_ref().map(|file| format!(" on {}", cut(&file.text(), MAX_NAME_WIDTH)));
    let object = file.or(wait.lock.as_ref().map(lock)).unwrap_or_default();
    format!("{state}{}{object}", place(wait.place))
}

fn state<E>(state: &State<E>, when_blocked: impl FnOnce(&Wait, &E) -> String) -> String {
    match state {
        State::Running { place: at } => format!("on CPU{}", place(*at)),
        State::Runnable { .. } => "waiting for a CPU".into(),
        State::Throttled { cgroup, quota_cgroup } => {
            let owner = sched::quota_owner(quota_cgroup.as_ref(), cgroup.as_ref());
            format!("throttled by the CPU quota of {owner}")
        }
        State::Blocked { wait, end } => when_blocked(wait, end),
        State::Unknown { after_loss: true } => "unknown: a gap in the trace".into(),
        State::Unknown { after_loss: false } => "unknown: the trace does not show".into(),
    }
}

pub fn party(party: &Party) -> String {
    match party {
        Party::Thread(thread) => thread.to_string(),
        Party::Interrupt(interrupt) => interrupt.to_string(),
        Party::IdleCpu => "an idle CPU waking up".into(),
        Party::Hypervisor => "the hypervisor".into(),
        Party::Unknown => "something that the trace lacks".into(),
    }
}

/// Names the one or two who account for most of `ns`.
fn others(others: &[PartyGroup], ns: u64) -> String {
    let name = |group: &PartyGroup| match &group.members {
        Members::One(only) => party(only),
        Members::Mostly(largest) => format!("mostly {}", party(largest)),
        Members::Many { program, count } => format!("{program} ({count} of them)"),
    };
    let Some((first, rest)) = others.split_first() else { return String::new() };
    let rest = match rest {
        _ if rest.is_empty() || first.ns >= ns - ns / 100 => return format!(" {}", name(first)),
        [second] => name(second),
        _ => format!("{} others", rest.len()),
    };
    format!(" {} ({}) and {rest}", name(first), whole_percent(first.ns, ns))
}

/// What the thread did, and who made it wait or woke it.
pub fn cause(group: &CauseGroup) -> String {
    let doing = state(&group.state, |wait, relation| {
        let is_join = wait.lock.as_ref().is_some_and(|lock| lock.kind == LockKind::Join);
        blocked(wait.sleep, wait)
            + match relation {
                Relation::HeldBy if is_join => " of",
                Relation::HeldBy => ", held by",
                Relation::WokenBy => ", woken by",
                Relation::NotWoken => "; the trace has no wake-up",
            }
    });
    let behind = if matches!(group.state, State::Runnable { .. }) { " behind" } else { "" };
    doing + behind + &others(&group.others, group.ns)
}

/// What a thread on the critical path did.
pub fn step(step: &State<PathEnd>) -> String {
    state(step, |wait, end| {
        let waiting = blocked(None, wait);
        match end {
            PathEnd::Io { irq } => format!("waiting for {irq}: {}", blocked(Some(Sleep::Io), wait)),
            PathEnd::Interrupt { irq } => format!("{waiting}, woken by {irq}"),
            PathEnd::Untraced(waker) => {
                format!("{waiting}, woken by {waker}, which was not traced")
            }
            PathEnd::Cycle(holder) if wait.lock.is_some() => {
                format!("{waiting}; a cycle, as {holder} has that and waits for it")
            }
            PathEnd::Cycle(waker) => {
                format!("{waiting}; a cycle, as its waker {waker} waits for it")
            }
            PathEnd::Waking => "being woken".into(),
            PathEnd::NotWoken => format!("{waiting}; the trace has no wake-up"),
        }
    })
}

pub fn stall(kind: StallKind) -> String {
    match kind {
        StallKind::Runnable => "waiting for a CPU".into(),
        StallKind::Blocked { sleep, place } => {
            blocked(Some(sleep), &Wait { place, ..Wait::default() })
        }
        StallKind::Turn => "one turn of its event loop".into(),
    }
}
