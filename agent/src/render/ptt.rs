//! What `ptt-view` prints.

use std::io::{self, Write};

use ktrail_formats::{
    aliases::Aliases,
    legacy::ptt::{Event, Field, Inner, Record, Stats},
};
use ktrail_trace::{Errno, LockKind, SECOND, Tid};

use super::{
    table::Table,
    units::{count, counted, duration},
};

fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / SECOND, ns % SECOND)
}

pub fn readable(output: &mut impl Write, record: &Record, aliases: &Aliases) -> io::Result<()> {
    let name = |address| aliases.or_address(record.pid, address);
    let who = match record.pid {
        Tid::IDLE => String::new(),
        pid => format!("process {pid}, thread {} ", name(record.thread)),
    };
    let (time, event) = (seconds(record.ns), record.event.name());
    writeln!(output, "{time:>13}  {event:<25}  {who}{}", deed(record, name))
}

fn deed(record: &Record, name: impl Fn(u64) -> String) -> String {
    let value = |field| record.get(field).unwrap_or_default();
    let (object, number) = (name(value(Field::Object)), value(Field::Count));
    let result = value(Field::Result) as i32;
    let by = |words, field| match value(field) {
        0 => String::new(),
        tid => format!(", {words} tid {tid}"),
    };
    let args = || {
        let args = record.values().filter_map(|(field, value)| match field {
            Field::Object | Field::Mutex => (value != 0).then(|| name(value)),
            Field::Count => Some(value.to_string()),
            _ => None,
        });
        args.collect::<Vec<_>>().join(", ")
    };
    let inner = match record.event {
        Event::In(function) => return format!("calls {}({})", function.name(), args()),
        Event::Out(function) => {
            return format!("gets {result} from {}({})", function.name(), args());
        }
        Event::Inner(inner) => inner,
    };
    match inner {
        Inner::Start => "the trace starts".into(),
        Inner::Lost => {
            let (lost, ns) = (counted(value(Field::Lost), "event"), value(Field::LengthNs));
            format!("the recording lost {lost} in {}", duration(ns))
        }
        Inner::ThreadInit => format!("is tid {}", value(Field::Tid)),
        Inner::ThreadDead => format!("ends with wait status {}", value(Field::Status)),
        Inner::Wait | Inner::WaitBarrier => {
            let kind = record.kind().unwrap_or_default().name();
            format!("waits for {kind} {object}{}", by("held by", Field::Holder))
        }
        Inner::Wake | Inner::WakeBarrier => {
            let error = Errno::of(result.into()).map(|errno| format!(": {}", errno.name()));
            let waker = by("woken by", Field::Waker);
            format!("stops waiting for {object}{}{waker}", error.unwrap_or_default())
        }
        Inner::FutexWake if number >= i32::MAX as u64 => format!("wakes all who wait for {object}"),
        Inner::FutexWake => format!("wakes up to {number} who wait for {object}"),
        Inner::MutexRequired => format!("asks for mutex {object}"),
        Inner::MutexTaken => format!("takes mutex {object}"),
        Inner::MutexFree => format!("frees mutex {object}"),
        Inner::MutexDeeper | Inner::MutexShallower => format!("holds mutex {object} {number} deep"),
        Inner::BarrierReached => format!("reaches barrier {object}, with {number} to come"),
        Inner::BarrierPassed => format!("is number {number} to pass barrier {object}"),
    }
}

pub fn stats(output: &mut impl Write, stats: &Stats, aliases: &Aliases) -> io::Result<()> {
    let pids: Vec<_> = stats.processes.iter().map(Tid::to_string).collect();
    writeln!(output, "Processes: {}\nLast event: {} s\n", pids.join(" "), seconds(stats.last_ns))?;
    let mut table = Table::new(["<event", "count"]);
    for (event, &number) in &stats.counts {
        table.row([event.name().into(), count(number)]);
    }
    table.row(["total".into(), count(stats.counts.values().sum())]);
    write!(output, "{}", table.ruled())?;
    for (kind, objects) in &stats.objects {
        writeln!(output, "\n{}: {}", kind.map_or("thread", LockKind::name), objects.len())?;
        for &(pid, address) in objects {
            writeln!(output, "  {} in process {pid}", aliases.or_address(pid, address))?;
        }
    }
    if stats.cut {
        writeln!(output, "\nThe lists of processes and objects stop here; the counts are whole.")?;
    }
    Ok(())
}
