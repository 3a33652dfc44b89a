//! The tree of traced processes.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{
    Event, Flow, Kind, Observer, PerThread, Program, Selection, Serial, Span, Thread, ThreadLabel,
    Tid, Time, Tracker,
};

pub struct Process {
    /// Of its main thread.
    pub label: ThreadLabel,
    pub ppid: Tid,
    /// The last that it ran.
    pub program: Option<Arc<Program>>,
    pub from: Time,
    pub to: Time,
    /// False if it was there before the trace.
    pub saw_start: bool,
    /// Its wait status, if it exited.
    pub status: Option<u32>,
    pub threads: u64,
    pub cpu_ns: u64,
    /// With all its descendants.
    pub tree_cpu_ns: u64,
    /// A gap may hide some of its CPU time.
    pub is_in_gap: bool,
    pub depth: usize,
    last_exit: Time,
    selected: bool,
}

/// A process's whole life is kept if any part of it is selected, so this applies the selection.
pub struct Processes {
    /// When each thread was first seen, and its CPU time.
    live: PerThread<(Time, u64)>,
    processes: HashMap<Serial, Process>,
    /// The times in which scheduler events were lost, in order and with no overlap.
    gaps: Vec<(Time, Time)>,
    selection: Selection,
}

impl Process {
    /// Whether the trace has both its start and its end. Otherwise it lived longer.
    pub fn is_whole(&self) -> bool {
        self.saw_start && self.status.is_some()
    }
}

impl Processes {
    pub fn new(selection: Selection) -> Self {
        Self {
            live: PerThread::default(),
            processes: HashMap::default(),
            gaps: Vec::new(),
            selection,
        }
    }

    /// Each process before its children, and those in order of their start.
    pub fn tree(self) -> Vec<Process> {
        let mut all: Vec<_> = self.processes.into_iter().collect();
        all.sort_by_key(|(serial, process)| (process.from, process.label.pid, *serial));
        let mut all: Vec<_> = all.into_iter().map(|(_, process)| process).collect();
        let mut by_pid: HashMap<Tid, Vec<usize>> = HashMap::default();
        all.iter()
            .enumerate()
            .for_each(|(at, process)| by_pid.entry(process.label.pid).or_default().push(at));
        // An id may have been reused, so the parent is the last to have had it by the child's start.
        let parent = |(at, child): (usize, &Process)| {
            let holders = by_pid.get(&child.ppid)?;
            let started = holders.partition_point(|&holder| all[holder].from <= child.from);
            holders.get(started.checked_sub(1)?).copied().filter(|&parent| parent != at)
        };
        let parents: Vec<_> = all.iter().enumerate().map(parent).collect();
        let mut children = vec![Vec::new(); all.len()];
        parents
            .iter()
            .enumerate()
            .for_each(|(at, parent)| parent.iter().for_each(|&parent| children[parent].push(at)));

        let (mut order, mut placed) = (Vec::new(), vec![false; all.len()]);
        let roots = (0..all.len()).filter(|&at| parents[at].is_none());
        // The second round takes in any cycle, which only a damaged trace has.
        for root in roots.chain(0..all.len()) {
            let mut stack = vec![(root, 0)];
            while let Some((at, depth)) = stack.pop() {
                if !std::mem::replace(&mut placed[at], true) {
                    order.push((at, depth));
                    stack.extend(
                        children[at]
                            .iter()
                            .rev()
                            .map(|&child| (child, depth + usize::from(all[at].selected))),
                    );
                }
            }
        }
        for &(at, depth) in order.iter().rev() {
            all[at].depth = depth;
            all[at].tree_cpu_ns = all[at].tree_cpu_ns.saturating_add(all[at].cpu_ns);
            if let Some(parent) = parents[at] {
                all[parent].tree_cpu_ns =
                    all[parent].tree_cpu_ns.saturating_add(all[at].tree_cpu_ns);
            }
        }
        let mut all: Vec<_> = all.into_iter().map(Some).collect();
        order
            .into_iter()
            .filter_map(|(at, _)| all[at].take())
            .filter(|process| process.selected)
            .collect()
    }
}

impl Observer for Processes {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Kind::Loss(loss) = &event.kind
            && loss.counts.breaks_states()
        {
            match self.gaps.last_mut() {
                Some((_, until)) if *until >= tracker.now => *until = loss.until.max(*until),
                _ => self.gaps.push((tracker.now, loss.until.max(tracker.now))),
            }
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let (_, cpu_ns) = self.live.slot(thread.slot).get_or_insert((span.from, 0));
        if span.is_cpu_time() && self.selection.cpu(span.cpu) {
            *cpu_ns +=
                self.selection.clip(span.from, span.to).map_or(0, |(from, to)| to.since(from));
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, to: Time) -> Flow {
        let Some((from, cpu_ns)) = self.live.take(thread) else { return Ok(()) };
        let process = self.processes.entry(thread.process).or_insert_with(|| Process {
            label: thread.label(),
            ppid: thread.info.ppid,
            program: None,
            from,
            to,
            saw_start: false,
            status: None,
            threads: 0,
            cpu_ns: 0,
            tree_cpu_ns: 0,
            is_in_gap: false,
            depth: 0,
            last_exit: Time(0),
            selected: false,
        });
        if thread.tid == thread.info.pid {
            process.label = thread.label();
        }
        if thread.serial == thread.process {
            // A birth that a gap hides is still timed, by the kernel's start time.
            (process.saw_start, process.ppid) =
                (thread.info.born || from == thread.info.start, thread.info.ppid);
        }
        // The status is that of the last thread to exit, and a thread that lives on is later still.
        let (exited_at, status) =
            thread.exit.map_or((Time::MAX, None), |(at, status)| (at, Some(status)));
        if exited_at >= process.last_exit {
            (process.last_exit, process.status) = (exited_at, status);
        }
        process.program.clone_from(&thread.program);
        (process.from, process.to) = (process.from.min(from), process.to.max(to));
        let next_gap = self.gaps.get(self.gaps.partition_point(|gap| gap.1 < from));
        process.is_in_gap |= next_gap.is_some_and(|gap| gap.0 <= to);
        process.threads += 1;
        process.cpu_ns = process.cpu_ns.saturating_add(cpu_ns);
        process.selected |=
            self.selection.thread(thread) && self.selection.clip(from, to).is_some();
        Ok(())
    }
}
