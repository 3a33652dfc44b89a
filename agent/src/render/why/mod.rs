//! `why` as text: the answer and its evidence, and then one thread's time in detail.

pub mod diagnosis;
mod words;

use std::fmt::Write;

use ktrail_analysis::{
    directory::Who,
    why::{
        Actors, Explanation, LargestPart, PathGroup, ProcessPart, StackState, StallKind, StallRow,
    },
};
pub use words::party;

use super::{
    clock::Clock,
    grid::cut,
    trigger,
    units::{duration, whole_percent},
};

/// Room for a row's phrase, in 80 columns.
const PHRASE_WIDTH: usize = 61;

/// How many of a program's processes are named.
const MAX_PROCESSES: usize = 3;

struct Line {
    phrase: String,
    ns: u64,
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

/// At most `max` lines, with the rest in the last. Lines under a thousandth count as the rest.
fn write_lines(text: &mut String, mut lines: Vec<Line>, max: usize) {
    let whole: u64 = lines.iter().map(|line| line.ns).sum();
    let notable = lines.iter().take_while(|line| max == usize::MAX || line.ns >= whole / 1000);
    let kept = notable.count().min(max.saturating_sub(1));
    if lines.len() > kept + 1 {
        let rest = lines.split_off(kept);
        let ns = rest.iter().map(|line| line.ns).sum();
        lines.push(Line { phrase: format!("{} more (see --all)", rest.len()), ns });
    }
    let shares = shares(&lines.iter().map(|line| line.ns).collect::<Vec<_>>());
    for (Line { phrase, ns }, share) in lines.iter().zip(shares) {
        _ = writeln!(text, "{:>4}.{}% {:>8}  {phrase}", share / 10, share % 10, duration(*ns));
    }
}

/// `all` lifts the limits that keep it to one screen.
pub fn text(why: &Explanation, all: bool, clock: &Clock) -> String {
    let mut text = String::new();
    if let Some(trigger) = &why.trigger {
        _ = writeln!(text, "Trigger: {}.", trigger::describe(trigger, clock));
    }
    diagnosis::write(&mut text, &why.diagnosis, all, clock);
    if !why.diagnosis.recorded.events.sched {
        return text;
    }
    text.push('\n');
    let Some(window) = why.window else {
        return text
            + "No thread stalled: each was on a CPU, or waiting for work. Choose one with --tid.\n";
    };
    let stalls = why.stalls.as_deref().and_then(<[_]>::split_first);
    let (thread, wall) = (&why.thread, duration(why.wall_ns));
    _ = match stalls {
        Some(_) => write!(text, "The worst stall: {thread} for {wall}"),
        None if why.diagnosis.is_end_lost => write!(text, "{thread} took at least {wall}"),
        None => write!(text, "{thread} took {wall}"),
    };
    _ = writeln!(text, ", from {} to {}.", clock.text(window.from), clock.text(window.to));
    if stalls.is_some_and(|(worst, _)| worst.kind == StallKind::Turn) {
        text += "That was one turn of its event loop, for which all else had to wait.\n";
    }
    if let Some(part) = &why.largest_part {
        write_largest_part(&mut text, part, why.wall_ns);
    }
    let limit = |limit| if all { usize::MAX } else { limit };
    let room = |lines| limit(if stalls.is_some() { 4 } else { lines });

    text += "\nWhat it was doing\n";
    let causes = why.cause_groups.iter().map(|it| Line { phrase: words::cause(it), ns: it.ns });
    write_lines(&mut text, causes.collect(), room(5));

    if why.elsewhere_ns > if all { 0 } else { why.wall_ns / 100 } {
        text += "\nCritical path: who was holding it up, and how\n";
        let lines = why.path_groups.iter().enumerate().map(|(rank, group)| {
            path_line(group, limit(if rank == 0 { MAX_PROCESSES } else { 0 }), all)
        });
        write_lines(&mut text, lines.collect(), room(6));
    }
    if !why.stacks.is_empty() {
        text.push('\n');
    }
    for stack in &why.stacks {
        let functions: Vec<_> = stack.functions.iter().map(|name| name.text()).collect();
        let verb = if stack.state == StackState::Blocked { "waited" } else { "ran" };
        let line =
            format!("{} {verb} {} in {}", stack.thread, duration(stack.ns), functions.join(" < "));
        _ = writeln!(text, "{}", cut(&line, limit(160)));
    }
    if why.outlived {
        text += "\nThe command went on after this thread ended; `report sched` lists the others.\n";
    }
    if let Some((_, others)) = stalls {
        write_stalls(&mut text, others, clock);
        if !why.judges_sleeps {
            text += "Without syscalls in the trace, an interruptible sleep is never taken for a stall.\n";
        }
    }
    text
}

fn write_largest_part(text: &mut String, part: &LargestPart, wall_ns: u64) {
    let who = match &part.who {
        Actors::Thread(thread) => thread.to_string(),
        Actors::Threads { program, count } => format!("{program} ({count} threads)"),
        Actors::Processes { program, count } => format!("{program} ({count} processes)"),
    };
    let share = whole_percent(part.ns, wall_ns);
    _ = writeln!(text, "{share} of that was {who}, {}.", words::step(&part.state));
    if let Some(rival) = &part.rival {
        _ = writeln!(
            text,
            "For {} of that wait, {} had the CPU.",
            duration(rival.ns),
            rival.program
        );
    }
    if !part.chain.is_empty() {
        let short = |thread: &Who| match &thread.label.comm {
            comm if comm.is_empty() => thread.to_string(),
            comm => comm.to_string(),
        };
        let chain: Vec<_> = part.chain.iter().map(short).collect();
        _ = writeln!(text, "Each waited for the next: {}", chain.join(" > "));
    }
}

/// A group of several processes is followed by the `max_processes` largest.
fn path_line(group: &PathGroup, max_processes: usize, all: bool) -> Line {
    let with_command = |phrase: String, part: &ProcessPart| {
        let room = if all { usize::MAX } else { PHRASE_WIDTH.saturating_sub(phrase.len() + 3) };
        match part.command.as_ref().filter(|_| room >= 12) {
            Some(command) => format!("{phrase} [{}]", cut(command, room)),
            None => phrase,
        }
    };
    let (doing, ns) = (words::step(&group.state), group.ns);
    if let [only] = &group.processes[..] {
        return Line { phrase: with_command(format!("{}: {doing}", only.thread), only), ns };
    }
    let mut phrase = format!("{} ({} processes): {doing}", group.program, group.processes.len());
    for part in group.processes.iter().take(max_processes) {
        let line = with_command(format!("{:>8}  {}", duration(part.ns), part.thread), part);
        _ = write!(phrase, "\n{:18}{line}", "");
    }
    Line { phrase, ns }
}

fn write_stalls(text: &mut String, stalls: &[StallRow], clock: &Clock) {
    if !stalls.is_empty() {
        *text += "\nOther threads' worst stalls (--worst --tid ID explains one)\n";
    }
    for StallRow { thread, kind, from, ns } in stalls {
        let (at, doing) = (clock.text(*from), words::stall(*kind));
        _ = writeln!(text, "{:>16}  {thread} at {at}: {doing}", duration(*ns));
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
