//! `report profile`.

use std::{collections::BTreeMap, fmt::Write};

use ktrail_analysis::profile::{By, Profile, Row};
use ktrail_trace::{Integrity, Name, Object, Symbols};
use serde::Serialize;
use serde_json::json;

use super::Rows;
use crate::render::{
    grid::cut,
    table::Table,
    units::{counted, duration, percent},
};

const WIDEST_NAME: usize = 100;
/// A caller tree leaves out what has less than this part of the whole.
const LEAST_BRANCH: u64 = 100;
const DEEPEST_BRANCH: usize = 40;

#[derive(Clone, Copy)]
pub struct Report<'a> {
    pub profile: &'a Profile,
    pub symbols: &'a Symbols,
    pub integrity: Integrity,
}

#[derive(Default)]
struct Branch {
    ns: u64,
    callers: BTreeMap<Name, Branch>,
}

impl Report<'_> {
    /// How much was measured, and how much of that is cut or unnamed.
    pub fn heading(&self) -> String {
        let quality = self.profile.quality(self.symbols);
        let share = |ns| percent(ns, quality.total_ns);
        format!(
            "{}, for {} of {} time. {} of stacks are cut short, and {} are in unnamed code.",
            counted(self.profile.samples(quality.total_ns), "sample"),
            duration(quality.total_ns),
            if self.profile.wall { "threads' wall-clock" } else { "CPU" },
            share(quality.cut_ns),
            share(quality.unnamed_ns),
        )
    }

    pub fn text(&self, by: By, most: usize) -> String {
        let (rows, whole) =
            (self.profile.rows(self.symbols, by), self.profile.quality(self.symbols).total_ns);
        let waiting = self.profile.wall.then_some("waiting");
        let names: &[_] = if by == By::Module { &["<module"] } else { &["<module", "<function"] };
        let mut table = Table::new(
            ["self", "total"]
                .into_iter()
                .chain(waiting)
                .chain(["samples"])
                .chain(names.iter().copied()),
        );
        // A caller that does little itself is shown if it matters in total.
        let mut totals: Vec<_> = rows.iter().map(|row| row.total.ns()).collect();
        totals.sort_unstable();
        let notable = totals.iter().rev().nth(most / 2).copied().unwrap_or(0).max(whole / 20);
        let shown = rows.iter().enumerate().filter(|(rank, row)| {
            *rank < most && row.own.ns() > 0 || row.total.ns() > notable || most >= rows.len()
        });
        let mut left = rows.len();
        for (_, row) in shown {
            let module =
                Object { path: row.module.clone(), ..Object::default() }.file_name().to_string();
            let place = if row.line == 0 {
                String::new()
            } else {
                format!("  {}:{}", cut(&row.file.text(), 40), row.line)
            };
            let names = if by == By::Module {
                vec![row.module.to_string()]
            } else {
                vec![cut(&module, 24), cut(&row.function.text(), WIDEST_NAME) + &place]
            };
            let shares = [row.own.ns(), row.total.ns()]
                .into_iter()
                .chain(waiting.map(|_| row.total.off_cpu_ns));
            table.row(
                shares
                    .map(|ns| percent(ns, whole))
                    .chain([self.profile.samples(row.own.ns()).to_string()])
                    .chain(names),
            );
            left -= 1;
        }
        let more = if left > 0 { format!("and {left} more (see --top)\n") } else { String::new() };
        format!("{}\n\n{table}{more}", self.heading())
    }

    /// Each function in which time was spent, and under it those that called it.
    pub fn tree(&self) -> String {
        let mut root = Branch::default();
        for entry in self.profile.entries() {
            let cut = self.symbols.is_cut(entry.stack).then(|| Name::new("[cut]"));
            let mut branch = &mut root;
            branch.ns = branch.ns.saturating_add(entry.weight.ns());
            for function in self
                .symbols
                .levels(entry.stack)
                .map(|level| level.frame.function)
                .chain(cut)
                .take(DEEPEST_BRANCH)
            {
                branch = branch.callers.entry(function).or_default();
                branch.ns = branch.ns.saturating_add(entry.weight.ns());
            }
        }
        let mut text = self.heading() + "\n\n";
        write_callers(&mut text, &root, root.ns, 0, true);
        text
    }

    pub fn json(&self, by: By) -> impl Serialize {
        let (quality, samples) =
            (self.profile.quality(self.symbols), |ns| self.profile.samples(ns));
        let row = move |row: Row| {
            json!({
                "function": row.function,
                "module": row.module,
                "file": (row.line != 0).then_some(&row.file),
                "line": (row.line != 0).then_some(row.line),
                "self": samples(row.own.ns()),
                "total": samples(row.total.ns()),
                "self_ns": row.own.ns(),
                "total_ns": row.total.ns(),
                "waiting_ns": row.total.off_cpu_ns,
            })
        };
        let more = json!({
            "samples": samples(quality.total_ns),
            "period_ns": self.profile.period_ns,
            "wall": self.profile.wall,
            "cut": samples(quality.cut_ns),
            "unnamed": samples(quality.unnamed_ns),
        });
        Rows::new(self.integrity, more, move || {
            self.profile.rows(self.symbols, by).into_iter().map(row)
        })
    }
}

/// A chain with no fork is not indented further.
fn write_callers(text: &mut String, branch: &Branch, whole: u64, depth: usize, is_root: bool) {
    let mut callers: Vec<_> =
        branch.callers.iter().filter(|caller| caller.1.ns >= whole / LEAST_BRANCH).collect();
    callers.sort_by_key(|caller| std::cmp::Reverse(caller.1.ns));
    for (function, caller) in callers {
        let goes_on = !is_root && depth > 0 && caller.ns == branch.ns;
        let (depth, share) = if goes_on {
            (depth, String::new())
        } else {
            (depth + usize::from(!is_root), percent(caller.ns, whole))
        };
        let arrow = if is_root { "" } else { "< " };
        _ = writeln!(
            text,
            "{share:>6}  {}{arrow}{}",
            "  ".repeat(depth),
            cut(&function.text(), WIDEST_NAME)
        );
        write_callers(text, caller, whole, depth, false);
    }
}
