//! The screens of `top` that are plain lines of text.

use ktrail_analysis::{ledger::PLOT_LENGTH, syscalls::Stats};

use super::state::{Detail, Screen, Top};
use crate::render::{
    grid::Cell,
    histogram,
    table::Table,
    units::{bytes, count, counted, percent},
};

fn lines(text: impl ToString) -> Vec<String> {
    text.to_string().lines().map(|line| format!(" {line}")).collect()
}

pub fn help(screen: Screen) -> Vec<String> {
    let about = match screen {
        Screen::Kernel => {
            "Above: this interval's commonest syscalls, and the ten busiest intervals that\n\
             any thread has had in one syscall; `when` is that interval's number.\n\
             Below: each thread and syscall in this interval. A call counts when it begins\n\
             and is timed when it ends, with the time that it was blocked. `age` is how\n\
             long a call has been in progress. > marks a lower bound."
        }
        Screen::FileSystem => {
            "File system calls, with the old and new forms of each added up. The rates are\n\
             those of this interval. The rest count from the start, or from c."
        }
        Screen::Summary => {
            "Each thread and syscall since the start, with its mean and its most calls in\n\
             an interval. Pairs that have gone cold may be folded into (other)."
        }
        Screen::Scheduler => {
            "The share of this interval that each thread ran, and that it waited on a run\n\
             queue; how long single waits took; and how often it left a CPU, in all and\n\
             when forced to."
        }
        Screen::Locks => {
            "Each lock that was waited for in this interval: the time of all its waiters, the\n\
             waits that ended, the longest, and how many threads are waiting now."
        }
        Screen::Files => {
            "Each file, socket and pipe whose calls or waits ended in this interval. A sleep\n\
             in epoll or poll counts for the descriptor that ended it."
        }
        Screen::Profile => {
            "The functions that samples found on a CPU in this interval: their share of the\n\
             samples, by themselves and with all that they call, and of one CPU."
        }
        Screen::Plot => {
            "Syscalls a second: a column for each interval, with the latest at the right."
        }
        Screen::Internal => "How the tracing itself is doing: what it skipped, lost and cost.",
    };
    let keys = "\
        k  kernel          f  file system     t  scheduler\n\
        g  plot            s  summary         i  internal counters\n\
        h  hot functions   o  open files      l  locks\n\
        \n\
        Left, Right  sort by another column     R      reverse the order\n\
        Up, Down     select a row               Enter  its latency and errors\n\
        /            filter by typing           Esc    drop the filter\n\
        b            group by thread, process, cgroup or syscall\n\
        \n\
        <  >  halve or double the interval      p  pause\n\
        c     clear the totals and the top ten  ?  this help\n\
        r     start or stop a .ktr recording    q  quit";
    lines(format!("\n{about}\n\n{keys}"))
}

fn figures(label: &str, stats: &Stats) -> [String; 9] {
    let bounded = |ns| Cell::ns(ns, stats.is_lower_bound()).text();
    let percentile = |percent| Cell::ns(stats.timed.percentile(percent), false).text();
    [
        label.into(),
        stats.calls.to_string(),
        stats.failed().to_string(),
        bounded(Some(stats.total_ns())),
        Cell::ns(stats.mean_ns(), stats.partial > 0).text(),
        percentile(50),
        percentile(99),
        bounded(stats.max_ns()),
        Cell::bytes(stats.bytes, stats.unmeasured > 0).text(),
    ]
}

pub fn detail(detail: Option<Detail>, height: usize) -> Vec<String> {
    let (text, timed) = match detail {
        None => return lines("This row has nothing in this interval. Esc goes back."),
        Some(Detail::Waits { title, waits }) => (
            format!(
                "{title}   (Esc goes back)\n\n{} for a CPU in this interval",
                counted(waits.len, "wait")
            ),
            waits,
        ),
        Some(Detail::Calls { title, interval, overall }) => {
            let mut table =
                Table::new(["<", "calls", "errors", "total", "mean", "p50", "p99", "max", "bytes"]);
            table.row(figures("now", &interval));
            table.row(figures("in all", &overall));
            let mut errors = overall.errors;
            errors.sort_by_key(|error| std::cmp::Reverse(error.1));
            let errors: Vec<_> =
                errors.iter().map(|(errno, calls)| format!("{} {calls}", errno.name())).collect();
            let errors: Vec<_> = errors.chunks(4).map(|line| line.join(", ")).collect();
            let errors = if errors.is_empty() { "none".into() } else { errors.join(",\n        ") };
            (
                format!(
                    "{title}   (Esc goes back)\n\n{table}\nErrors: {errors}\n\nLatency, in all"
                ),
                overall.timed,
            )
        }
    };
    let mut page = lines(text);
    page.extend(histogram::lines(&timed.octaves(), height.saturating_sub(page.len())));
    page
}

pub fn internal(top: &Top, (columns, rows): (u16, u16)) -> Vec<String> {
    let (update, ledger) = top.shown();
    let (frame, counters) = (&update.frame, update.frame.counters);
    let sum = |figure: fn(&Stats) -> u64| {
        count(frame.rows.iter().map(|row| figure(&row.overall.stats)).sum())
    };
    let mut table = Table::new(["<counter", "value", "<meaning"]);
    let mut add =
        |name: &str, value: String, meaning: &str| table.row([name.into(), value, meaning.into()]);
    add("Events", count(counters.events), "events read");
    add(
        "Lost",
        count(counters.lost.total()),
        &format!("events, of which {} are calls' entries", count(counters.lost.sys_enter)),
    );
    if let Some(cost) = update.cost {
        let (health, cleared) = (cost.health, top.cleared);
        add("CPU", percent(cost.cpu_ns, frame.ns()), "of one CPU, used by ktrail in this interval");
        add(
            "Memory",
            bytes(cost.memory),
            &format!("beside {} rings of {}", health.rings, bytes(health.ring_size.into())),
        );
        add(
            "Skipped",
            count(health.own_events.saturating_sub(cleared.own_events)),
            "entries and exits of ktrail's own calls",
        );
        add(
            "Slept",
            count(health.rounds.saturating_sub(cleared.rounds)),
            "naps between two passes over the rings",
        );
        add("Out_of_order", count(health.late), "events that came late and were moved");
    }
    add("Found", sum(|stats| stats.timed.len), "exits that met their entry, and so were timed");
    add("No_enter", count(counters.orphan_exits), "exits whose entry is not in the trace");
    add("No_start", sum(|stats| stats.earlier), "calls that were in progress at the start");
    add(
        "Other",
        count(counters.events - counters.syscall_events),
        "scheduler, path and task events",
    );
    add("Pairs", count(frame.rows.len() as u64), "rows of thread and syscall");
    add("Evicted", count(counters.evicted), "cold pairs folded into (other)");
    add("Ticks", count(counters.hand), "pairs that the eviction hand has passed");
    add(
        "Tick",
        count(ledger.plot.len() as u64),
        &format!("intervals kept for the plot, of {PLOT_LENGTH}"),
    );
    if let Some((who, calls)) = &ledger.busiest {
        add(
            "max",
            count(*calls),
            &format!("calls by the busiest thread, {} {}", who.label.comm, who.label.tid),
        );
    }
    add("COLS LINES", format!("{columns} {rows}"), "the size of the terminal");
    lines(table)
}
