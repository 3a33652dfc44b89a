//! The rows and columns of `top`'s tables.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_analysis::{
    files,
    intervals::Frame,
    ledger::{Ledger, Record},
    load::ThreadLoad,
    locks::board::Line,
    profile,
    syscalls::{Group, Grouping, Row, Stats, group},
};
use ktrail_formats::aliases::Aliases;
use ktrail_trace::{Identity, LockKind, Meta, Name, Object, Serial, Syscall, Tid};

use crate::render::table::container;
use crate::render::{
    grid::{Cell, Column, Grid},
    units::rate,
};

/// Which rows are shown, and how they are added up.
#[derive(Clone)]
pub struct View {
    pub by: Grouping,
    /// Words that a row must all contain, in any letter case.
    pub filter: String,
}

impl View {
    fn matches(&self, who: Option<&Identity>, syscall: Option<Syscall>) -> bool {
        if self.filter.is_empty() {
            return true;
        }
        let mut text = syscall.map(|syscall| syscall.to_string()).unwrap_or_default();
        if let Some(Identity { label, exe, .. }) = who {
            text += &format!(" {} {} {}", label.pid, label.tid, label.comm);
            [exe, &label.cgroup].into_iter().flatten().for_each(|path| text += &format!(" {path}"));
            text += &format!(" {}", container(label));
        }
        self.shows(&text)
    }

    fn shows(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        self.filter.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }

    pub fn groups(&self, frame: &Frame, by: Grouping, keep: impl Fn(&Row) -> bool) -> Vec<Group> {
        group(&frame.rows, by, |row| keep(row) && self.matches(Some(&row.who), Some(row.syscall)))
    }
}

fn name(name: Option<&Name>) -> Cell {
    Cell::Text(name.cloned().unwrap_or_default())
}

fn who_columns<R: 'static>(by: Grouping, who: fn(&R) -> &Identity) -> Vec<Column<R>> {
    let comm = |title| Column::text(title, 0, 15, move |row| name(Some(&who(row).label.comm)));
    match by {
        Grouping::Thread => {
            vec![Column::figure("tid", 0, move |row| Cell::Id(who(row).label.tid)), comm("thread")]
        }
        Grouping::Process => {
            vec![Column::figure("pid", 0, move |row| Cell::Id(who(row).label.pid)), comm("process")]
        }
        Grouping::Cgroup => {
            vec![Column::text("cgroup", 0, 24, move |row| name(who(row).label.cgroup.as_ref()))]
        }
        Grouping::Syscall => vec![],
    }
}

/// The last columns: the container if any of `rows` has one, and the executable.
fn origin_columns<R: 'static>(
    by: Grouping,
    who: fn(&R) -> &Identity,
    rows: &[R],
) -> Vec<Column<R>> {
    let has_containers =
        by != Grouping::Syscall && rows.iter().any(|row| who(row).label.container.is_some());
    let containers = has_containers.then(|| {
        Column::text("container", 1, 24, move |row| {
            Cell::Text(Name::new(container(&who(row).label)))
        })
    });
    let executables = matches!(by, Grouping::Thread | Grouping::Process)
        .then(|| Column::text("executable", 9, 20, move |row| name(who(row).exe.as_ref())));
    containers.into_iter().chain(executables).collect()
}

fn stats_columns<R: 'static>(stats: fn(&R) -> &Stats) -> [Column<R>; 8] {
    let bounded = |title, rank, ns: fn(&Stats) -> Option<u64>| {
        Column::figure(title, rank, move |row| {
            Cell::ns(ns(stats(row)), stats(row).is_lower_bound())
        })
    };
    let percentile = |title, rank, percent| {
        Column::figure(title, rank, move |row| {
            Cell::ns(stats(row).timed.percentile(percent), false)
        })
    };
    [
        Column::figure("calls", 0, move |row| Cell::Count(stats(row).calls)),
        Column::figure("errors", 2, move |row| Cell::unless_zero(stats(row).failed(), Cell::Count)),
        bounded("total", 5, |stats| stats.max_ns().map(|_| stats.total_ns())),
        Column::figure("mean", 1, move |row| {
            Cell::ns(stats(row).mean_ns(), stats(row).partial > 0)
        }),
        percentile("p50", 8, 50),
        percentile("p99", 6, 99),
        bounded("max", 4, Stats::max_ns),
        Column::figure("bytes", 7, move |row| {
            Cell::bytes(stats(row).bytes, stats(row).unmeasured > 0)
        }),
    ]
}

fn syscall_column() -> Column<Group> {
    Column::text("syscall", 0, 15, |group: &Group| Cell::Syscall(group.key.2))
}

fn pair_grid(by: Grouping, rows: Vec<Group>, figures: Vec<Column<Group>>) -> Grid<Group> {
    let mut columns = who_columns(by, |group: &Group| &group.who);
    columns.push(syscall_column());
    columns.extend(figures);
    columns.extend(origin_columns(by, |group: &Group| &group.who, &rows));
    Grid { columns, rows }
}

/// The pairs that were active in the interval, or are in a call.
pub fn pairs(frame: &Frame, view: &View) -> Grid<Group> {
    let mut rows = view.groups(frame, view.by, |row| !row.interval.is_empty() || row.age.is_some());
    rows.sort_by_key(|group| {
        (group.age.is_some_and(|age| age.at_least), std::cmp::Reverse(group.age))
    });
    let age =
        |group: &Group| group.age.map_or(Cell::Blank, |age| Cell::ns(Some(age.ns), age.at_least));
    let figures = stats_columns(|group: &Group| &group.interval)
        .into_iter()
        .chain([Column::figure("age", 3, age)]);
    pair_grid(view.by, rows, figures.collect())
}

/// All pairs since the start.
pub fn summary(frame: &Frame, view: &View) -> Grid<Group> {
    let number = frame.number;
    let mean = move |group: &Group| {
        let intervals = number.saturating_sub(group.overall.first_interval) + 1;
        Cell::Count((group.overall.stats.calls + intervals / 2) / intervals)
    };
    let mut figures = vec![Column::figure("avg/int", 1, mean)];
    // The busiest intervals of several threads need not be the same one.
    if view.by == Grouping::Thread {
        figures.push(Column::figure("max/int", 1, |group: &Group| {
            Cell::Count(group.overall.most_calls)
        }));
    }
    figures.extend(stats_columns(|group: &Group| &group.overall.stats));
    pair_grid(view.by, view.groups(frame, view.by, |_| true), figures)
}

pub fn syscalls(frame: &Frame, view: &View) -> Grid<Group> {
    let calls = Column::figure("calls", 0, |group: &Group| Cell::Count(group.interval.calls));
    let rows = view.groups(frame, Grouping::Syscall, |row| row.interval.calls > 0);
    Grid { columns: vec![calls, syscall_column()], rows }
}

pub fn top_ten(ledger: &Ledger, view: &View) -> Grid<Record> {
    let mut columns = vec![
        Column::figure("calls", 0, |record: &Record| Cell::Count(record.calls)),
        Column::figure("mean", 2, |record: &Record| Cell::ns(record.mean_ns, false)),
        Column::figure("when", 1, |record: &Record| Cell::Count(record.interval)),
    ];
    columns.extend(who_columns(Grouping::Thread, |record: &Record| &record.who));
    columns.push(Column::text("syscall", 0, 12, |record: &Record| Cell::Syscall(record.syscall)));
    let rows = ledger
        .top_ten
        .iter()
        .filter(|record| view.matches(Some(&record.who), Some(record.syscall)));
    let rows = Vec::from_iter(rows.cloned());
    columns.extend(origin_columns(Grouping::Thread, |record: &Record| &record.who, &rows));
    Grid { columns, rows }
}

/// Each line of the file system screen, and the calls that it adds up.
const OPERATIONS: [(&str, &str); 19] = [
    ("read", "read readv"),
    ("write", "write writev"),
    ("pread", "pread64 preadv preadv2"),
    ("pwrite", "pwrite64 pwritev pwritev2"),
    ("sync", "sync syncfs sync_file_range"),
    ("fsync", "fsync fdatasync"),
    ("open", "open openat openat2"),
    ("close", "close close_range"),
    ("creat", "creat"),
    ("unlink", "unlink unlinkat rmdir"),
    ("stat", "stat newfstatat statx stat64 fstatat64"),
    ("fstat", "fstat fstat64"),
    ("lstat", "lstat lstat64"),
    ("access", "access faccessat faccessat2"),
    ("readdir", "getdents64 getdents"),
    ("rename", "rename renameat renameat2"),
    ("mkdir", "mkdir mkdirat"),
    ("copy", "sendfile copy_file_range splice sendfile64"),
    ("io_uring", "io_uring_enter"),
];

pub struct Operation {
    pub name: &'static str,
    members: &'static str,
    pub interval: Stats,
    pub overall: Stats,
}

pub fn operations(frame: &Frame, ledger: &Ledger, view: &View) -> Grid<Operation> {
    let latest = group(&frame.rows, Grouping::Syscall, |row| !row.interval.is_empty());
    let operation = |(name, members): (&'static str, &'static str)| {
        let is_member =
            |call: Syscall| members.split(' ').any(|member| call.known_name() == Some(member));
        let (mut interval, mut overall) = (Stats::default(), Stats::default());
        latest
            .iter()
            .filter(|group| is_member(group.key.2))
            .for_each(|group| interval.merge(&group.interval));
        ledger
            .by_syscall
            .iter()
            .filter(|entry| is_member(*entry.0))
            .for_each(|entry| overall.merge(entry.1));
        Operation { name, members, interval, overall }
    };
    let shown =
        OPERATIONS.into_iter().filter(|(name, members)| view.shows(&format!("{name} {members}")));
    let ns = frame.ns();
    let columns = vec![
        Column::text("operation", 0, 9, |row: &Operation| Cell::Text(Name::new(row.name))),
        Column::figure("calls", 0, |row: &Operation| Cell::Count(row.overall.calls)),
        Column::figure("errors", 2, |row: &Operation| {
            Cell::unless_zero(row.overall.failed(), Cell::Count)
        }),
        Column::figure("bytes", 5, |row: &Operation| {
            Cell::unless_zero(row.overall.bytes, Cell::Bytes)
        }),
        Column::figure("mean", 3, |row: &Operation| Cell::ns(row.overall.timed.mean(), false)),
        Column::figure("p99", 6, |row: &Operation| {
            Cell::ns(row.overall.timed.percentile(99), false)
        }),
        Column::figure("calls/s", 0, move |row: &Operation| {
            Cell::Count(rate(row.interval.calls, ns))
        }),
        Column::figure("bytes/s", 1, move |row: &Operation| {
            Cell::unless_zero(rate(row.interval.bytes, ns), Cell::Bytes)
        }),
        Column::text("syscalls", 4, 26, |row: &Operation| Cell::Text(Name::new(row.members))),
    ];
    Grid { columns, rows: shown.map(operation).collect() }
}

/// The files, sockets and pipes whose calls or waits ended in the interval.
pub fn files(frame: &Frame, meta: &Meta, view: &View) -> Grid<files::Row> {
    let figure = |title, rank, cell: fn(&files::Figures) -> Cell| {
        Column::figure(title, rank, move |row: &files::Row| cell(&row.figures))
    };
    let mut columns = vec![figure("time", 0, |it| Cell::ns(Some(it.total_ns), it.is_cut))];
    if meta.features.sched {
        columns.push(figure("blocked", 3, |it| Cell::unless_zero(it.blocked_ns, Cell::Ns)));
    }
    if meta.features.syscalls {
        columns.push(figure("calls", 1, |it| Cell::Count(it.calls)));
        columns.push(figure("errors", 2, |it| Cell::unless_zero(it.errors, Cell::Count)));
    }
    if meta.features.syscalls || meta.features.sockets {
        columns.push(figure("read", 2, |it| Cell::bytes(it.read_bytes, it.lacks_bytes)));
        columns.push(figure("written", 2, |it| Cell::bytes(it.written_bytes, it.lacks_bytes)));
    }
    columns.push(Column::text("file", 0, 36, |row: &files::Row| Cell::Text(row.file.clone())));
    let rows = frame.files.iter().filter(|row| view.shows(&row.file.text()));
    Grid { columns, rows: rows.cloned().collect() }
}

/// The threads, processes or cgroups that used or waited for a CPU in the interval.
pub fn scheduler(frame: &Frame, meta: &Meta, view: &View) -> Grid<ThreadLoad> {
    let by = if view.by == Grouping::Syscall { Grouping::Thread } else { view.by };
    let mut groups: HashMap<(Serial, Option<&Name>), ThreadLoad> = HashMap::default();
    for thread in frame.threads.iter().filter(|thread| view.matches(Some(&thread.who), None)) {
        let key = match by {
            Grouping::Process => (thread.who.process, None),
            Grouping::Cgroup => (Serial(0), thread.who.label.cgroup.as_ref()),
            _ => (thread.who.serial, None),
        };
        let merge = |group: &mut ThreadLoad| {
            group.figures.merge(&thread.figures);
            if thread.who.serial < group.who.serial {
                group.who = Arc::clone(&thread.who);
            }
        };
        groups.entry(key).and_modify(merge).or_insert_with(|| thread.clone());
    }
    let mut rows: Vec<_> = groups.into_values().collect();
    for row in rows
        .iter_mut()
        .filter(|row| by == Grouping::Process && row.who.label.tid != row.who.label.pid)
    {
        if let Some(exe) = row.who.exe.clone() {
            Arc::make_mut(&mut row.who).label.comm =
                Object { path: exe, ..Object::default() }.file_name();
        }
    }
    rows.sort_by_key(|row| row.who.serial);
    let ns = frame.ns();
    let wait = |title, rank, percent| {
        Column::figure(title, rank, move |row: &ThreadLoad| {
            Cell::ns(row.figures.waits.percentile(percent), false)
        })
    };
    let mut columns = who_columns(by, |row: &ThreadLoad| &row.who);
    columns.extend([
        Column::figure("CPU %", 0, move |row: &ThreadLoad| Cell::share(row.figures.running_ns, ns)),
        Column::figure("wait %", 1, move |row: &ThreadLoad| {
            Cell::share(row.figures.runnable_ns, ns)
        }),
        wait("wait p50", 6, 50),
        wait("wait p99", 2, 99),
        wait("wait max", 3, 100),
        Column::figure("switches", 1, |row: &ThreadLoad| {
            Cell::Count(row.figures.voluntary + row.figures.forced)
        }),
        Column::figure("forced", 4, |row: &ThreadLoad| Cell::Count(row.figures.forced)),
    ]);
    let migrations = |row: &ThreadLoad| Cell::Count(row.figures.migrations);
    columns.extend((!meta.plain_kmon).then(|| Column::figure("migrations", 7, migrations)));
    columns.extend(origin_columns(by, |row: &ThreadLoad| &row.who, &rows));
    Grid { columns, rows }
}

/// The functions that samples found on a CPU in the interval.
pub fn functions(frame: &Frame, view: &View) -> Grid<profile::Row> {
    let ((rows, all), ns) = (&frame.functions, frame.ns());
    let matches = |row: &&profile::Row| view.shows(&format!("{} {}", row.function, row.module));
    let (all, module) = (*all, |row: &profile::Row| {
        Object { path: row.module.clone(), ..Object::default() }.file_name()
    });
    let columns = vec![
        Column::figure("self %", 0, move |row: &profile::Row| Cell::share(row.own.ns(), all)),
        Column::figure("total %", 0, move |row: &profile::Row| Cell::share(row.total.ns(), all)),
        Column::figure("CPU %", 2, move |row: &profile::Row| Cell::share(row.own.ns(), ns)),
        Column::text("module", 1, 14, move |row: &profile::Row| Cell::Text(module(row))),
        Column::text("function", 0, 36, |row: &profile::Row| Cell::Text(row.function.clone())),
    ];
    Grid { columns, rows: rows.iter().filter(matches).cloned().collect() }
}

/// The locks that were waited for in the interval. Waiting that may be idleness has a column of its own.
pub fn locks(frame: &Frame, view: &View) -> Grid<Line> {
    let name = |line: &Line| {
        if line.pid == Tid(0) {
            Name::new("(other)")
        } else {
            Aliases::default().name(line.pid, &line.lock)
        }
    };
    let matches = |line: &&Line| {
        view.shows(&format!(
            "{} {} {} {}",
            line.pid,
            line.lock.kind.name(),
            name(line),
            line.blamed
        ))
    };
    let time = |title, rank, shows_idle: bool| {
        Column::figure(title, rank, move |line: &Line| {
            Cell::ns(
                Some(line.ns).filter(|_| {
                    matches!(line.lock.kind, LockKind::Cond | LockKind::Join) == shows_idle
                }),
                false,
            )
        })
    };
    let kind = |line: &Line| if line.is_deadlocked { "DEADLOCK" } else { line.lock.kind.name() };
    let columns = vec![
        time("waited", 0, false),
        time("idle", 2, true),
        Column::figure("waits", 0, |line: &Line| Cell::Count(line.waits)),
        Column::figure("longest", 3, |line: &Line| Cell::ns(Some(line.max_ns), false)),
        Column::figure("now", 1, |line: &Line| Cell::unless_zero(line.waiting, Cell::Count)),
        Column::figure("pid", 4, |line: &Line| Cell::Id(line.pid)),
        Column::text("kind", 0, 9, move |line: &Line| Cell::Text(Name::new(kind(line)))),
        Column::text("lock", 0, 18, move |line: &Line| Cell::Text(name(line))),
        Column::text("mostly", 1, 22, |line: &Line| Cell::Text(line.blamed.clone())),
    ];
    Grid { columns, rows: frame.locks.iter().filter(matches).cloned().collect() }
}
