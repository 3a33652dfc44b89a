//! Where sampled time went, by function, line or module.

use std::{cmp::Reverse, collections::BTreeMap};

use ktrail_trace::{Integrity, Name, Reach, Symbols};
use serde::Serialize;

use crate::{
    Replay, Replayed,
    profile::{By, Profile, Quality, Row},
};

/// A caller tree leaves out what has less than one in this many parts of the whole.
const MIN_BRANCH: u64 = 100;
const MAX_DEPTH: usize = 40;

#[derive(Clone, Copy)]
pub struct Options {
    pub by: By,
    /// Whether to make [`Report::callers`].
    pub callers: bool,
}

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    /// The most own time first.
    pub rows: Vec<FunctionRow>,
    #[serde(flatten)]
    pub summary: Summary,
    #[serde(skip)]
    pub by: By,
    /// Each function in which time was spent, and under it those that called it.
    #[serde(skip)]
    pub callers: Option<Vec<Branch>>,
}

/// How much was measured, and how much of that is cut or unnamed.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub samples: u64,
    /// The time that one sample stands for.
    pub period_ns: u64,
    /// Whether waiting counts too.
    pub wall: bool,
    pub cut: u64,
    pub unnamed: u64,
    /// The same counts as times.
    #[serde(skip)]
    pub times: Quality,
}

#[derive(Debug, Serialize)]
pub struct FunctionRow {
    pub function: Name,
    pub module: Name,
    pub file: Option<Name>,
    pub line: Option<u32>,
    #[serde(rename = "self")]
    pub own_samples: u64,
    #[serde(rename = "total")]
    pub total_samples: u64,
    #[serde(rename = "self_ns")]
    pub own_ns: u64,
    /// With all that it called.
    pub total_ns: u64,
    /// The part of the total that was spent off a CPU.
    pub waiting_ns: u64,
}

#[derive(Debug)]
pub struct Branch {
    pub function: Name,
    pub ns: u64,
    /// The most time first.
    pub callers: Vec<Branch>,
}

impl Report {
    /// The `max` rows with the most own time, and the callers that matter in total.
    pub fn top(&self, max: usize) -> Vec<&FunctionRow> {
        let mut totals: Vec<_> = self.rows.iter().map(|row| row.total_ns).collect();
        totals.sort_unstable();
        let notable = totals.iter().rev().nth(max / 2).copied().unwrap_or(0);
        let notable = notable.max(self.summary.times.total_ns / 20);
        let top = self.rows.iter().enumerate().filter(|(rank, row)| {
            *rank < max && row.own_ns > 0 || row.total_ns > notable || max >= self.rows.len()
        });
        top.map(|(_, row)| row).collect()
    }
}

pub fn run<T: Replay>(
    trace: &mut T,
    mut profile: Profile,
    options: Options,
) -> Result<Report, T::Error> {
    let Replayed { tracker, integrity } = trace.feed(Reach::Waits, &mut profile, &mut ())?;
    Ok(Stacks { profile: &profile, symbols: &tracker.symbols, integrity }.report(options))
}

/// A finished profile with its names. A report and the profile formats are made from it.
#[derive(Clone, Copy)]
pub struct Stacks<'a> {
    pub profile: &'a Profile,
    pub symbols: &'a Symbols,
    pub integrity: Integrity,
}

impl Stacks<'_> {
    pub fn summary(&self) -> Summary {
        let times = self.profile.quality(self.symbols);
        Summary {
            samples: self.profile.samples(times.total_ns),
            period_ns: self.profile.period_ns,
            wall: self.profile.wall,
            cut: self.profile.samples(times.cut_ns),
            unnamed: self.profile.samples(times.unnamed_ns),
            times,
        }
    }

    pub fn report(&self, Options { by, callers }: Options) -> Report {
        let row = |row: Row| FunctionRow {
            function: row.function,
            module: row.module,
            file: (row.line != 0).then_some(row.file),
            line: (row.line != 0).then_some(row.line),
            own_samples: self.profile.samples(row.own.ns()),
            total_samples: self.profile.samples(row.total.ns()),
            own_ns: row.own.ns(),
            total_ns: row.total.ns(),
            waiting_ns: row.total.off_cpu_ns,
        };
        Report {
            integrity: self.integrity,
            rows: self.profile.rows(self.symbols, by).into_iter().map(row).collect(),
            summary: self.summary(),
            by,
            callers: callers.then(|| self.callers()),
        }
    }

    fn callers(&self) -> Vec<Branch> {
        let mut root = Node::default();
        for entry in self.profile.entries() {
            let cut = self.symbols.is_cut(entry.stack).then(|| Name::new("[cut]"));
            let functions = self.symbols.levels(entry.stack).map(|level| level.frame.function);
            let mut node = &mut root;
            node.ns = node.ns.saturating_add(entry.weight.ns());
            for function in functions.chain(cut).take(MAX_DEPTH) {
                node = node.callers.entry(function).or_default();
                node.ns = node.ns.saturating_add(entry.weight.ns());
            }
        }
        let min_ns = root.ns / MIN_BRANCH;
        root.into_branches(min_ns)
    }
}

#[derive(Default)]
struct Node {
    ns: u64,
    callers: BTreeMap<Name, Node>,
}

impl Node {
    fn into_branches(self, min_ns: u64) -> Vec<Branch> {
        let branch = |(function, node): (Name, Self)| Branch {
            function,
            ns: node.ns,
            callers: node.into_branches(min_ns),
        };
        let callers = self.callers.into_iter().filter(|(_, node)| node.ns >= min_ns);
        let mut branches: Vec<_> = callers.map(branch).collect();
        branches.sort_by_key(|branch| Reverse(branch.ns));
        branches
    }
}
