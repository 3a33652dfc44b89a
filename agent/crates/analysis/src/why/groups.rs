//! Adds up causes and steps into the few parts that a person can take in.

use std::{cmp::Reverse, collections::BTreeMap};

use ktrail_trace::{LockKind, Name, Sleep};

use super::{
    Actors, CauseGroup, CauseRow, LargestPart, Members, Party, PartyGroup, PathEnd, PathGroup,
    PathRow, Place, ProcessPart, ProgramTime, Relation, State, Wait,
};
use crate::directory::{Directory, Who};

struct Group<K, T> {
    key: K,
    /// In the order in which they were given.
    items: Vec<T>,
    ns: u64,
}

/// The groups of `items` that share a key, largest first.
fn ranked<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
    ns: impl Fn(&T) -> u64,
) -> Vec<Group<K, T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    let total = |(key, items): (K, Vec<T>)| Group { key, ns: items.iter().map(&ns).sum(), items };
    let mut groups: Vec<_> = groups.into_iter().map(total).collect();
    groups.sort_by_key(|group| Reverse(group.ns));
    groups
}

impl Wait {
    /// Without the details that tell a reader nothing more, so that like waits share a group.
    fn outline(&self) -> Self {
        if self.sleep == Some(Sleep::Stopped) {
            return Self { sleep: self.sleep, ..Self::default() };
        }
        let mut wait = Self { holder: None, ..self.clone() };
        if wait.place == Place::User || wait.lock.is_some() && wait.place != Place::PageFault {
            wait.place = Place::Unknown;
        }
        // Each thread that is joined has its own futex, whose address means nothing.
        if let Some(lock) = wait.lock.as_mut().filter(|lock| lock.kind == LockKind::Join) {
            lock.name = Name::default();
        }
        wait
    }
}

impl<E> State<E> {
    /// Without its rival, and with the outline of its wait.
    fn outline<F>(&self, outline_end: impl FnOnce(&Wait, &E) -> F) -> State<F> {
        match self {
            Self::Running { place } => State::Running { place: *place },
            Self::Runnable { .. } => State::Runnable { behind: Party::Unknown },
            Self::Throttled { cgroup, quota_cgroup } => {
                State::Throttled { cgroup: cgroup.clone(), quota_cgroup: quota_cgroup.clone() }
            }
            Self::Blocked { wait, end } => {
                State::Blocked { wait: wait.outline(), end: outline_end(wait, end) }
            }
            Self::Unknown { after_loss } => State::Unknown { after_loss: *after_loss },
        }
    }
}

impl CauseRow {
    fn outline(&self) -> State<Relation> {
        self.state.outline(|wait, waker| match (&wait.holder, waker) {
            (Some(_), _) => Relation::HeldBy,
            (None, Some(_)) => Relation::WokenBy,
            (None, None) => Relation::NotWoken,
        })
    }

    /// The rival, the holder, or else the waker.
    fn other(&self) -> Option<Party> {
        match &self.state {
            State::Runnable { behind } => Some(behind.clone()),
            State::Blocked { wait, end } => wait.holder.clone().map(Party::Thread).or(end.clone()),
            State::Running { .. } | State::Throttled { .. } | State::Unknown { .. } => None,
        }
    }
}

impl PathRow {
    fn outline(&self) -> State<PathEnd> {
        self.state.outline(|_, end| end.clone())
    }
}

pub fn cause_groups(causes: &[CauseRow], directory: &Directory) -> Vec<CauseGroup> {
    let groups = ranked(causes, |cause| cause.outline(), |cause| cause.ns).into_iter();
    let group = |Group { key, items, ns }: Group<_, &CauseRow>| CauseGroup {
        state: key,
        ns,
        others: party_groups(&items, directory),
    };
    groups.map(group).collect()
}

/// Threads share a group with the others of their program.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    Program(String),
    Alone(Party),
}

fn party_groups(causes: &[&CauseRow], directory: &Directory) -> Vec<PartyGroup> {
    let parties = ranked(causes, |cause| cause.other(), |cause| cause.ns).into_iter();
    let parties = parties.filter_map(|group| Some((group.key?, group.ns)));
    let family = |(party, _): &(Party, u64)| match party {
        Party::Thread(thread) => Family::Program(directory.program_name(thread)),
        party => Family::Alone(party.clone()),
    };
    let group = |Group { key, items, ns }: Group<Family, (Party, u64)>| {
        let (largest, largest_ns) = items[0].clone();
        let members = match key {
            _ if items.len() == 1 => Members::One(largest),
            Family::Program(program) if largest_ns / 9 <= ns - largest_ns => {
                Members::Many { program, count: items.len() }
            }
            _ => Members::Mostly(largest),
        };
        PartyGroup { members, ns }
    };
    ranked(parties, family, |party| party.1).into_iter().map(group).collect()
}

/// `path` is largest first.
pub fn largest_part(path: &[PathRow], directory: &Directory) -> Option<LargestPart> {
    let on_any_object = |step: &PathRow| match &step.state {
        State::Blocked { wait, end } => State::Blocked {
            wait: Wait { place: wait.place, ..Wait::default() }.outline(),
            end: end.clone(),
        },
        _ => step.outline(),
    };
    let key = |step: &&PathRow| (directory.program_name(&step.thread), on_any_object(step));
    let Group { key: (program, state), items: steps, ns } =
        ranked(path, key, |step| step.ns).into_iter().next()?;
    let largest = steps[0];
    let rivals = steps.iter().flat_map(|step| &step.rivals);
    let rivals = ranked(rivals, |rival| directory.program_name(&rival.thread), |rival| rival.ns);
    let rival = rivals.into_iter().next().map(|it| ProgramTime { program: it.key, ns: it.ns });
    let mut chain = largest.via.clone();
    chain.extend((!largest.via.is_empty()).then(|| largest.thread.clone()));

    let alone = Actors::Thread(largest.thread.clone());
    // A step with three quarters of the time stands for the whole, and can name its file or lock.
    if largest.ns / 3 > ns - largest.ns {
        let (state, ns) = (largest.outline(), largest.ns);
        return Some(LargestPart { who: alone, state, ns, rival, chain });
    }
    let processes = ranked(&steps, |step| step.thread.process, |step| step.ns).len();
    let threads = ranked(&steps, |step| step.thread.serial, |step| step.ns).len();
    let who = match (processes, threads) {
        (2.., _) => Actors::Processes { program, count: processes },
        (_, 2..) => Actors::Threads { program, count: threads },
        _ => alone,
    };
    Some(LargestPart { who, state, ns, rival, chain })
}

pub fn path_groups(path: &[PathRow], subject: &Who, directory: &Directory) -> Vec<PathGroup> {
    let command = |thread: &Who| thread.program().map(|program| program.brief());
    let subjects_command = command(subject);
    let part = |Group { key, items, ns }: Group<_, &PathRow>| {
        let (process, first) = (directory.thread(key), &items[0].thread);
        let command = command(&process)
            .filter(|line| !line.is_empty() && Some(line) != subjects_command.as_ref());
        let is_one = items.iter().all(|step| step.thread == *first);
        ProcessPart { thread: if is_one { first.clone() } else { process }, command, ns }
    };
    let key = |step: &&PathRow| {
        let own_thread = (step.thread.process == subject.process).then_some(step.thread.serial);
        (own_thread, directory.program_name(&step.thread), step.outline())
    };
    let groups = ranked(path, key, |step| step.ns).into_iter();
    groups
        .map(|Group { key: (_, program, state), items, ns }| {
            let processes = ranked(items, |step| step.thread.process, |step| step.ns);
            PathGroup { program, state, ns, processes: processes.into_iter().map(part).collect() }
        })
        .collect()
}
