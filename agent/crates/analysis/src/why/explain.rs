//! Runs the passes of `why`, and puts their findings together.

use std::{
    cmp::Reverse,
    io::{self, Write},
    panic, thread,
};

use ktrail_trace::{MILLISECOND, Meta, Reach, Scope, Selection, Time, Tracker};

use super::{
    Causes, Diagnosis, Doing, End, Explanation, Journal, Segments, Sites, Stalls, Step, Subject,
    Survey, Window, critical_path,
    diagnosis::{Facts, Focus, Observers},
    groups,
    naming::Namer,
};
use crate::{
    Replay, Replayed, Rewind,
    directory::{Directory, LockNamer, Who},
};

/// Where the journal of all threads' states is kept, since it can be larger than memory.
pub trait Spill: Write {
    type Bytes: AsRef<[u8]> + Sync;

    /// Gives back what was written.
    fn into_bytes(self) -> io::Result<Self::Bytes>;
}

impl Spill for Vec<u8> {
    type Bytes = Self;

    fn into_bytes(self) -> io::Result<Self> {
        Ok(self)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// Explain the worst stall of the chosen threads, even if one thread is the obvious subject.
    pub worst: bool,
    /// Give the diagnosis its timelines.
    pub timelines: bool,
}

/// Explains the chosen thread, or the worst stall. None if the selection has no traced thread.
pub fn explain<T: Rewind, S: Spill>(
    trace: &mut T,
    new_spill: impl Fn() -> io::Result<S>,
    options: Options,
    name_lock: LockNamer,
) -> Result<Option<Explanation>, <T::Trace as Replay>::Error> {
    let opened = trace.first_pass();
    let (meta, mut selection) = (opened.meta().clone(), opened.selection().clone());
    if !options.worst && !selection.names_threads() {
        open_at_trigger(&mut selection, &meta);
        trace.select(selection.clone());
    }
    let is_command = matches!(meta.target, Scope::Command { .. });
    let mut stalls = (options.worst || selection.tids.is_empty() && !is_command)
        .then(|| Stalls::new(&meta, selection.clone()));
    // A stall is judged by its thread's whole life.
    let reach = if stalls.is_some() { Reach::Whole } else { Reach::Waits };
    let window = (selection.from, selection.to);
    let (mut journal, mut directory) = (Journal::new(new_spill()?, window), Directory::default());
    let mut gathering = Observers::new(&selection, meta.start);
    let Replayed { tracker, integrity } = trace.first_pass().feed(
        reach,
        &mut (),
        &mut ((&mut stalls, gathering.all()), (&mut journal, &mut directory)),
    )?;
    let mut segments = journal.finish(Spill::into_bytes)?;
    gathering.check_length(&segments)?;

    let Some(chosen) = choose(&segments, &directory, &selection) else { return Ok(None) };
    let stalls = stalls.map(|stalls| stalls.worst);
    let subject =
        stalls.as_ref().map_or(Some(chosen), |stalls| stalls.first().map(|stall| stall.subject));
    let has_window = window != (Time(0), Time::MAX);
    if let Some(subject) = subject.filter(|_| has_window)
        && critical_path(&segments, subject).iter().any(|step| is_cut_off(step, &tracker))
    {
        let mut journal = Journal::new(new_spill()?, window);
        trace.feed_again(window, Reach::Rest, &mut (&mut journal, &mut directory))?;
        segments = journal.finish(Spill::into_bytes)?;
    }
    let focus = match subject {
        Some(subject) if options.worst || has_window && !selection.tids.is_empty() => {
            Focus::Stretch(subject)
        }
        Some(subject) if stalls.is_none() => Focus::Life(subject),
        _ => Focus::All,
    };
    let diagnose = || {
        let facts = Facts::new(gathering, &segments, &directory, &tracker, &selection, name_lock);
        let case = facts.case(focus);
        let timelines = if options.timelines { facts.timelines(&case) } else { Vec::new() };
        Diagnosis { timelines, ..facts.diagnose(&case, &integrity) }
    };
    let mut follow = |subject: Subject| {
        let steps = critical_path(&segments, subject);
        let mut observers = (Causes::new(subject), Sites::new(subject, steps.first()));
        // After damage, a thread's serial depends on where the reader started.
        let (window, reach) = if integrity.complete {
            ((subject.from, subject.to), Reach::Waits)
        } else {
            (window, reach)
        };
        trace.feed_again(window, reach, &mut observers).map(|()| (steps, observers))
    };
    let (diagnosis, followed) = thread::scope(|threads| {
        let diagnosing = thread::Builder::new().spawn_scoped(threads, diagnose)?;
        let followed = subject.map(&mut follow).transpose();
        io::Result::Ok((diagnosing.join().unwrap_or_else(|it| panic::resume_unwind(it)), followed))
    })?;
    let thread = subject.map_or_else(Who::default, |subject| directory.thread(subject.thread));
    let has_loss = integrity.lost() > Some(0);
    let namer = Namer { meta: &meta, directory: &directory, name_lock, has_loss };

    let (mut causes, mut path, mut stacks) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((steps, observers)) = followed? {
        let ranked = observers.0.ranked().into_iter();
        causes.extend(ranked.map(|(cause, sum)| namer.cause(&thread, cause, sum.ns)));
        path.extend(steps.into_iter().map(|step| namer.step(step)));
        stacks = observers.1.commonest(&tracker.symbols, &directory);
    }
    let is_default = stalls.is_none() && !selection.names_threads();
    Ok(Some(Explanation {
        diagnosis,
        integrity,
        window: subject.map(|Subject { from, to, .. }| Window { from, to }),
        wall_ns: causes.iter().map(|cause| cause.ns).sum(),
        largest_part: groups::largest_part(&path, &directory),
        cause_groups: groups::cause_groups(&causes, &directory),
        path_groups: groups::path_groups(&path, &thread, &directory),
        elsewhere_ns: path.iter().filter(|step| step.thread != thread).map(|step| step.ns).sum(),
        thread,
        causes,
        critical_path: path,
        stacks,
        stalls: stalls.map(|stalls| stalls.into_iter().map(|stall| namer.stall(stall)).collect()),
        trigger: meta.trigger.clone(),
        outlived: is_default && ended_early(chosen, &selection, &tracker),
        judges_sleeps: meta.features.syscalls || meta.features.has_futex_waits(),
    }))
}

/// Adds up all the work of a trace by cause, in one pass. None if the selection has no traced thread.
pub fn survey<T: Replay, S: Spill>(
    trace: &mut T,
    spill: S,
    name_lock: LockNamer,
) -> Result<Option<Survey>, T::Error> {
    let (start, selection) = (trace.meta().start, trace.selection().clone());
    let mut journal = Journal::new(spill, (selection.from, selection.to));
    let (mut gathering, mut directory) = (Observers::new(&selection, start), Directory::default());
    let Replayed { tracker, integrity } = trace.feed(
        Reach::Waits,
        &mut (),
        &mut (gathering.all(), (&mut journal, &mut directory)),
    )?;
    let segments = journal.finish(Spill::into_bytes)?;
    gathering.check_length(&segments)?;
    let Some(chosen) = choose(&segments, &directory, &selection) else { return Ok(None) };
    let has_life =
        matches!(tracker.meta.target, Scope::Command { .. }) || !selection.tids.is_empty();
    let facts = Facts::new(gathering, &segments, &directory, &tracker, &selection, name_lock);
    Ok(Some(facts.survey(if has_life { Focus::Life(chosen) } else { Focus::All }, integrity)))
}

/// Whether the path stops at a waker that was born after the window. It goes on through that
/// thread's creators, which only the rest of the trace tells.
fn is_cut_off(step: &Step, tracker: &Tracker) -> bool {
    matches!(step.doing, Doing::Blocked { end: End::Untraced(waker), .. } if tracker.is_unfollowed(waker))
}

/// Chooses the thread that fired a snapshot, and its wait unless the user has given a time.
fn open_at_trigger(selection: &mut Selection, meta: &Meta) {
    let Some(delay) = meta.trigger.as_ref().and_then(|trigger| trigger.delay.as_ref()) else {
        return;
    };
    selection.tids = vec![delay.tid];
    if (selection.from, selection.to) == (Time(0), Time::MAX) && delay.to > meta.start {
        (selection.from, selection.to) = (delay.from.max(meta.start), delay.to);
    }
}

/// With no filter the first thread, which is the command's. Otherwise the longest-lived of those
/// that match, and a main thread before any other.
fn choose<B>(
    segments: &Segments<B>,
    directory: &Directory,
    selection: &Selection,
) -> Option<Subject> {
    let candidates = segments.lives.iter().filter_map(|(&thread, life)| {
        let label = &directory.thread(thread).label;
        let (from, to) = selection.clip(life.from, life.to).filter(|_| selection.label(label))?;
        let merit = (label.tid == label.pid, to.since(from));
        Some((selection.names_threads().then_some(merit), Subject { thread, from, to }))
    });
    Some(candidates.max_by_key(|(merit, subject)| (*merit, Reverse(subject.thread)))?.1)
}

/// Whether a notable part of the chosen time comes after the subject's end.
fn ended_early(subject: Subject, selection: &Selection, tracker: &Tracker) -> bool {
    subject.to.since(subject.from) < selection.length(tracker) / 10 * 9
        && tracker.now.min(selection.to).since(subject.to) > 20 * MILLISECOND
}
