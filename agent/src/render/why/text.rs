//! `why` as text. With few enough rows it fits one screen.

use std::{collections::BTreeMap, fmt::Write};

use ktrail_analysis::why::{Doing, Stall, StallKind, Step, Subject};
use ktrail_trace::Serial;

use super::{Explanation, words::Other};
use crate::render::{clock::Clock, grid::cut, units::duration};

/// Room for a row's phrase, in 80 columns.
const PHRASE_WIDTH: usize = 61;

/// How many of a program's processes are named.
const LARGEST: usize = 3;

/// A key, its items with their times, and their total.
type Ranked<K, T> = (K, Vec<(T, u64)>, u64);

/// The groups of `items`, each with its time, largest first.
fn ranked<T, K: Ord>(items: impl IntoIterator<Item = (K, T, u64)>) -> Vec<Ranked<K, T>> {
    let mut groups: BTreeMap<K, Vec<(T, u64)>> = BTreeMap::new();
    items.into_iter().for_each(|(key, item, ns)| groups.entry(key).or_default().push((item, ns)));
    let total = |(key, items): (K, Vec<(T, u64)>)| {
        let ns = items.iter().map(|item| item.1).sum();
        (key, items, ns)
    };
    let mut groups: Vec<_> = groups.into_iter().map(total).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.2));
    groups
}

/// Tenths of a percent that add up to 1000.
fn shares(parts: &[u64]) -> Vec<u64> {
    let whole = u128::from(parts.iter().sum::<u64>().max(1));
    let mut shares: Vec<_> =
        parts.iter().map(|&ns| (u128::from(ns) * 1000 / whole) as u64).collect();
    let mut by_remainder: Vec<_> = (0..parts.len()).collect();
    by_remainder.sort_by_key(|&at| std::cmp::Reverse(u128::from(parts[at]) * 1000 % whole));
    let short = 1000 - shares.iter().sum::<u64>();
    by_remainder.iter().take(short as usize).for_each(|&at| shares[at] += 1);
    shares
}

fn whole_percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// At most `most` rows, with the rest in the last. Rows under a thousandth count as the rest.
fn write_rows(text: &mut String, mut rows: Vec<(String, u64)>, most: usize) {
    let whole: u64 = rows.iter().map(|row| row.1).sum();
    let notable = rows.iter().take_while(|row| most == usize::MAX || row.1 >= whole / 1000).count();
    let kept = notable.min(most.saturating_sub(1));
    if rows.len() > kept + 1 {
        let rest = rows.split_off(kept);
        rows.push((format!("{} more (see --all)", rest.len()), rest.iter().map(|row| row.1).sum()));
    }
    for ((phrase, ns), share) in
        rows.iter().zip(shares(&rows.iter().map(|row| row.1).collect::<Vec<_>>()))
    {
        _ = writeln!(text, "{:>4}.{}% {:>8}  {phrase}", share / 10, share % 10, duration(*ns));
    }
}

/// Names the one or two who account for most of `ns`.
fn others(others: Vec<(Option<Other>, u64)>, ns: u64) -> String {
    let kinds = ranked(
        others
            .into_iter()
            .filter_map(|(other, ns)| other.map(|other| (other.kind, other.name, ns))),
    );
    let describe = |(kind, members, _): &Ranked<String, String>| match &ranked(
        members.iter().map(|(name, ns)| (name, (), *ns)),
    )[..]
    {
        [only] => only.0.clone(),
        [first, rest @ ..] if first.2 / 9 > rest.iter().map(|other| other.2).sum() => {
            format!("mostly {}", first.0)
        }
        all => format!("{kind} ({} of them)", all.len()),
    };
    match &kinds[..] {
        [] => String::new(),
        [only] => format!(" {}", describe(only)),
        [first, ..] if first.2 >= ns - ns / 100 => format!(" {}", describe(first)),
        [first, second] => format!(
            " {} ({}) and {}",
            describe(first),
            whole_percent(first.2, ns),
            describe(second)
        ),
        [first, rest @ ..] => format!(
            " {} ({}) and {} others",
            describe(first),
            whole_percent(first.2, ns),
            rest.len()
        ),
    }
}

impl Explanation {
    /// `all` lifts the limits that keep it to one screen.
    pub fn text(&self, all: bool, clock: &Clock) -> String {
        let Some(subject) = self.subject else {
            return "No thread stalled: each was on a CPU, or waiting for work. Choose one with --tid.\n".into();
        };
        let (name, wall) = (self.directory.name(subject.thread), duration(self.wall_ns()));
        let opening = if self.stalls.is_some() {
            format!("The worst stall: {name} for {wall}")
        } else {
            format!("{name} took {wall}")
        };
        let mut text = format!(
            "{opening}, from {} to {}.\n",
            clock.text(subject.from),
            clock.text(subject.to)
        );
        if self.stalls.as_ref().is_some_and(|stalls| stalls[0].kind == StallKind::Turn) {
            text += "That was one turn of its event loop, for which all else had to wait.\n";
        }
        text += &self.verdict();
        let room = |rows| {
            if all {
                usize::MAX
            } else if self.stalls.is_some() {
                4
            } else {
                rows
            }
        };

        text += "\nWhat it was doing\n";
        let causes = self.causes.iter().map(|(cause, sum)| {
            let (phrase, other) = self.cause(subject.thread, cause);
            (phrase, other, sum.ns)
        });
        let causes = ranked(causes)
            .into_iter()
            .map(|(phrase, members, ns)| (phrase + &others(members, ns), ns));
        write_rows(&mut text, causes.collect(), room(5));

        let elsewhere =
            self.path.iter().filter(|step| step.thread != subject.thread).map(|step| step.ns);
        if elsewhere.sum::<u64>() > if all { 0 } else { self.wall_ns() / 100 } {
            text += "\nCritical path: who was holding it up, and how\n";
            write_rows(&mut text, self.path_rows(subject, all), room(6));
        }
        for (index, site) in self.sites.iter().enumerate() {
            let functions: Vec<_> = site.functions.iter().map(|name| name.text()).collect();
            let (who, verb) =
                (self.directory.name(site.thread), if site.is_waiting { "waited" } else { "ran" });
            let line = format!("{who} {verb} {} in {}", duration(site.ns), functions.join(" < "));
            _ = writeln!(
                text,
                "{}{}",
                if index == 0 { "\n" } else { "" },
                cut(&line, if all { usize::MAX } else { 160 })
            );
        }
        if self.outlived {
            text +=
                "\nThe command went on after this thread ended; `report sched` lists the others.\n";
        }
        if let Some(stalls) = &self.stalls {
            self.write_stalls(&mut text, &stalls[1..], clock);
        }
        text
    }

    /// The largest part of the path, with all the threads of one program taken together.
    fn verdict(&self) -> String {
        let kind = |step: &Step| match &step.doing {
            Doing::Blocked { place, end, .. } => {
                Doing::Blocked { place: *place, object: None, end: *end }
            }
            doing => doing.clone(),
        };
        let parts = ranked(
            self.path.iter().map(|step| ((self.program(step.thread), kind(step)), step, step.ns)),
        );
        let Some(((program, kind), steps, ns)) = parts.first() else { return String::new() };
        let largest = steps[0].0;
        let (who, doing, ns) = if largest.ns / 3 > ns - largest.ns {
            (self.directory.name(largest.thread), &largest.doing, largest.ns)
        } else {
            let process = |step: &Step| {
                self.directory.threads.get(&step.thread).map(|entry| entry.who.process)
            };
            let processes = ranked(steps.iter().map(|(step, ns)| (process(step), (), *ns))).len();
            let threads = ranked(steps.iter().map(|(step, ns)| (step.thread, (), *ns))).len();
            let who = if processes > 1 {
                format!("{program} ({processes} processes)")
            } else if threads > 1 {
                format!("{program} ({threads} threads)")
            } else {
                self.directory.name(largest.thread)
            };
            (who, kind, *ns)
        };
        let mut text = format!(
            "{} of that was {who}, {}.\n",
            whole_percent(ns, self.wall_ns()),
            self.doing(largest.thread, doing)
        );
        let rivals = steps.iter().flat_map(|(step, _)| step.behind.ranked());
        if let Some((program, _, ns)) =
            ranked(rivals.map(|(rival, sum)| (self.program(rival), (), sum.ns))).first()
        {
            _ = writeln!(text, "For {} of that wait, {program} had the CPU.", duration(*ns));
        }
        if !largest.via.is_empty() {
            let chain = largest.via.iter().chain([&largest.thread]);
            let short = |&thread: &Serial| {
                self.directory
                    .comm(thread)
                    .filter(|name| !name.is_empty())
                    .map_or_else(|| self.directory.name(thread), ToString::to_string)
            };
            _ = writeln!(
                text,
                "Each waited for the next: {}",
                chain.map(short).collect::<Vec<_>>().join(" > ")
            );
        }
        text
    }

    /// A row for each thread of the subject's own process, and for each other program. The largest
    /// program's row is followed by its largest processes.
    fn path_rows(&self, subject: Subject, all: bool) -> Vec<(String, u64)> {
        let entry = |thread| self.directory.threads.get(&thread);
        let process = |thread| entry(thread).map_or(thread, |entry| entry.who.process);
        let own =
            |thread| Some(thread).filter(|&thread| process(thread) == process(subject.thread));
        let command = |thread| entry(thread)?.program.as_ref().map(|program| program.brief());
        let with_command = |phrase: String, thread| {
            let room = if all { usize::MAX } else { PHRASE_WIDTH.saturating_sub(phrase.len() + 3) };
            match command(thread).filter(|line| {
                room >= 12 && !line.is_empty() && Some(line) != command(subject.thread).as_ref()
            }) {
                Some(line) => format!("{phrase} [{}]", cut(&line, room)),
                None => phrase,
            }
        };
        let key = |step: &Step| {
            (own(step.thread), self.program(step.thread), self.doing(step.thread, &step.doing))
        };
        let programs = ranked(self.path.iter().map(|step| (key(step), step.thread, step.ns)));
        let row = |(rank, ((_, program, doing), threads, ns)): (
            usize,
            Ranked<(_, String, String), Serial>,
        )| {
            let processes =
                ranked(threads.iter().map(|&(thread, ns)| (process(thread), thread, ns)));
            let name = |(process, threads, _): &Ranked<Serial, Serial>| {
                let is_one = threads.iter().all(|thread| thread.0 == threads[0].0);
                self.directory.name(if is_one { threads[0].0 } else { *process })
            };
            if let [only] = &processes[..] {
                return (with_command(format!("{}: {doing}", name(only)), only.0), ns);
            }
            let mut text = format!("{program} ({} processes): {doing}", processes.len());
            for part in processes.iter().take(if all {
                usize::MAX
            } else if rank == 0 {
                LARGEST
            } else {
                0
            }) {
                text += &format!(
                    "\n{:18}{}",
                    "",
                    with_command(format!("{:>8}  {}", duration(part.2), name(part)), part.0)
                );
            }
            (text, ns)
        };
        programs.into_iter().enumerate().map(row).collect()
    }

    fn write_stalls(&self, text: &mut String, stalls: &[Stall], clock: &Clock) {
        if !stalls.is_empty() {
            *text += "\nOther threads' worst stalls (--worst --tid ID explains one)\n";
        }
        for stall in stalls {
            let doing = match stall.kind {
                StallKind::Runnable => "waiting for a CPU".into(),
                StallKind::Blocked(sleep, place) => self.blocked(sleep, place, None),
                StallKind::Turn => "one turn of its event loop".into(),
            };
            let (who, at) =
                (self.directory.name(stall.subject.thread), clock.text(stall.subject.from));
            _ = writeln!(text, "{:>16}  {who} at {at}: {doing}", duration(stall.ns()));
        }
        if !self.meta.features.syscalls && !self.meta.features.locks {
            *text += "Without syscalls in the trace, an interruptible sleep is never taken for a stall.\n";
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn shares_add_up_to_a_hundred_percent() {
        assert_eq!(super::shares(&[1, 1, 1]), [334, 333, 333]);
        assert_eq!(super::shares(&[u64::MAX - 1, 1]), [1000, 0]);
    }
}
