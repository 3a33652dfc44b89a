//! Adds up the rows of several threads.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_trace::{Identity, Name, Serial, Syscall};

use super::{Age, History, Row, Stats};

/// Whose calls share a row. Each syscall always has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    Thread,
    Process,
    Cgroup,
    Syscall,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupKey([Serial; 2], Option<Name>, pub Syscall);

pub struct Group {
    pub key: GroupKey,
    /// A member: for a process, its main thread if that has a row.
    pub who: Arc<Identity>,
    pub interval: Stats,
    pub overall: Arc<History>,
    /// Of the oldest call in progress.
    pub age: Option<Age>,
}

/// Groups those of `rows` that `keep` accepts, in the order of their keys.
pub fn group(rows: &[Row], by: Grouping, keep: impl Fn(&Row) -> bool) -> Vec<Group> {
    let leaders =
        rows.iter().filter(|row| by == Grouping::Process && row.who.label.tid == row.who.label.pid);
    let leaders: HashMap<_, _> = leaders.map(|row| (row.who.process, &row.who)).collect();
    let key = |row: &Row| match by {
        Grouping::Thread => GroupKey([row.who.serial, row.who.process], None, row.syscall),
        Grouping::Process => GroupKey([row.who.process; 2], None, row.syscall),
        Grouping::Cgroup => GroupKey([Serial(0); 2], row.who.label.cgroup.clone(), row.syscall),
        Grouping::Syscall => GroupKey([Serial(0); 2], None, row.syscall),
    };
    let mut kept: Vec<_> = rows.iter().filter(|row| keep(row)).map(|row| (key(row), row)).collect();
    kept.sort_by(|a, b| a.0.cmp(&b.0));
    let mut groups: Vec<Group> = Vec::new();
    for (key, row) in kept {
        match groups.last_mut() {
            Some(group) if group.key == key => {
                group.interval.merge(&row.interval);
                Arc::make_mut(&mut group.overall).merge(&row.overall);
                group.age = group.age.max(row.age);
            }
            _ => groups.push(Group {
                key,
                who: Arc::clone(leaders.get(&row.who.process).unwrap_or(&&row.who)),
                interval: row.interval.clone(),
                overall: row.overall.clone(),
                age: row.age,
            }),
        }
    }
    groups
}
