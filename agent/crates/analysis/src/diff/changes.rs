//! The change in each cause, and its words.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use ktrail_trace::Name;

use super::{Change, Work, matching::pair, work::Measured};
use crate::{
    flame::Flame,
    units::{count, counted, duration},
    why::{
        CauseSum, FindingKind,
        diagnosis::{call_chain, optional},
    },
};

/// The smaller changes are added up beyond this many.
const MAX_CHANGES: usize = 100;
/// Counts that differ by less than this share are the same, so each wait has changed instead.
const SAME_COUNT: f64 = 0.1;
const MAX_FUNCTIONS: usize = 4;

/// One cause in both runs. A side has several sums if their names are of one pattern.
struct Pair<'a> {
    sums: [Vec<&'a CauseSum>; 2],
    sides: &'a [Measured<'a>; 2],
    /// For one unit of the work.
    ns: [u64; 2],
}

/// The largest first. Their differences add up to that of the whole.
pub fn changes(work: Work, sides: &[Measured; 2]) -> (Vec<Change>, Flame) {
    let pairs = pair(sides.map(|side| side.causes), |it| &it.identity).into_iter().map(|sums| {
        let ns = [0, 1].map(|at| sides[at].each(sums[at].iter().map(|sum| sum.ns).sum()));
        Pair { sums, sides, ns }
    });
    let mut pairs = Vec::from_iter(pairs.filter(|pair| pair.ns != [0, 0]));
    pairs.sort_by_key(|pair| Reverse(pair.ns[0].abs_diff(pair.ns[1])));
    let mut flame = Flame::default();
    pairs.iter().for_each(|pair| pair.add_stacks(&mut flame));
    let rest = pairs.split_off(pairs.len().min(MAX_CHANGES));
    let [before_ns, after_ns] = [0, 1].map(|at| rest.iter().map(|pair| pair.ns[at]).sum());
    let text = counted(rest.len() as u64, "smaller change");
    let rest = (!rest.is_empty()).then_some(Change { kind: None, text, before_ns, after_ns });
    (pairs.iter().filter_map(|pair| pair.change(work)).chain(rest).collect(), flame)
}

impl Pair<'_> {
    /// The run in which the cause took longer.
    fn longer(&self) -> usize {
        usize::from(self.ns[1] >= self.ns[0])
    }

    /// The sum whose words stand for all.
    fn main(&self) -> Option<&CauseSum> {
        self.sums[self.longer()].iter().copied().max_by_key(|sum| sum.ns)
    }

    fn change(&self, work: Work) -> Option<Change> {
        let (main, alike) = (self.main()?, &self.sums[self.longer()]);
        let is_one_of_many = main.ns < alike.iter().map(|sum| sum.ns).sum::<u64>() / 10 * 9;
        let more =
            is_one_of_many.then(|| format!("{} more like it", count(alike.len() as u64 - 1)));
        let text = [
            main.text.clone(),
            optional(", and ", more),
            optional(", in ", call_chain(&self.functions())),
            optional(": ", self.figures(work)),
            optional("; ", main.holding.as_ref()),
        ];
        let [before_ns, after_ns] = self.ns;
        Some(Change { kind: main.kind, text: text.concat(), before_ns, after_ns })
    }

    /// `1,500 more syncs (1,510 against 10)`, or how long each has become.
    fn figures(&self, work: Work) -> Option<String> {
        let noun = self.main()?.tallied?.noun;
        let total = |at: usize| {
            let tallies = self.sums[at].iter().map(|it| it.tallied.filter(|it| it.noun == noun));
            let total: u64 = tallies.map(|it| Some(it?.count)).sum::<Option<_>>()?;
            Some(total as f64 / self.sides[at].units)
        };
        let (before, after) = (total(0)?, total(1)?);
        let number = |value: f64| match value {
            _ if work == Work::Command || value >= 100.0 || value == 0.0 => {
                count(value.round() as u64)
            }
            ..0.1 => format!("{value:.*}", (1.0 - value.log10().floor()) as usize),
            _ => format!("{value:.1}"),
        };
        let per = match work {
            Work::Command => "",
            Work::Requests => " a request",
            Work::BusyThreads => " a second",
        };
        let nouns = |shown: &str| {
            let sample = counted(if shown == "1" { 1 } else { 2 }, noun);
            format!("{}{per}", &sample[2..])
        };
        if before == 0.0 && after > 0.0 && work != Work::Command {
            return Some(format!("{} {}, against none", number(after), nouns(&number(after))));
        }
        if (after - before).abs() > before.max(after) * SAME_COUNT {
            let (change, more) =
                (number((after - before).abs()), if after > before { "more" } else { "fewer" });
            let both = (before.min(after) > 0.0)
                .then(|| format!("({} against {})", number(after), number(before)));
            return Some(format!("{change} {more} {}{}", nouns(&change), optional(" ", both)));
        }
        let each = |at: usize, times: f64| duration((self.ns[at] as f64 / times) as u64);
        let times = number(after);
        (before.min(after) > 0.0).then(|| {
            format!("{times} {}, of {} against {}", nouns(&times), each(1, after), each(0, before))
        })
    }

    /// The innermost function that has half of the change, and its callers.
    fn functions(&self) -> Vec<Name> {
        let longer = self.longer();
        let stacks = |at: usize| self.sums[at].iter().flat_map(|sum| &sum.stacks);
        let mut changes: HashMap<&Name, f64> = HashMap::default();
        for (at, sign) in [(longer, 1.0), (1 - longer, -1.0)] {
            for (functions, ns) in stacks(at) {
                for function in HashSet::from_iter(functions) {
                    *changes.entry(function).or_default() +=
                        sign * *ns as f64 / self.sides[at].units;
                }
            }
        }
        let half = self.ns[0].abs_diff(self.ns[1]) as f64 / 2.0;
        let tails = stacks(longer).filter_map(|(functions, ns)| {
            Some((&functions[functions.iter().position(|it| changes[it] > half)?..], *ns))
        });
        let mut chains: HashMap<&[Name], u64> = HashMap::default();
        tails.for_each(|(tail, ns)| *chains.entry(tail).or_default() += ns);
        // A caller has at least the change of its callee, so the deepest chain is the one that tells.
        let is_large = |ns: u64| ns as f64 / self.sides[longer].units >= half / 2.0;
        let best = chains
            .into_iter()
            .max_by_key(|&(chain, ns)| (is_large(ns).then_some(chain.len()), ns, chain));
        let is_runtimes = matches!(
            self.main().and_then(|it| it.kind),
            Some(FindingKind::Gc | FindingKind::Runtime)
        );
        let chain = best.filter(|_| !is_runtimes).map_or(&[][..], |best| best.0);
        let main = chain.iter().position(|name| name.bytes() == b"main");
        chain
            .iter()
            .take(main.map_or(usize::MAX, |at| at + 1).min(MAX_FUNCTIONS))
            .cloned()
            .collect()
    }

    /// Each stack begins with the kind of cause, and the cause's name.
    fn add_stacks(&self, flame: &mut Flame) {
        let Some(main) = self.main() else { return };
        let kind = Name::new(FindingKind::words_of(main.kind));
        let root = [&kind, &main.identity.name].into_iter().filter(|name| !name.is_empty());
        for (at, sums) in self.sums.iter().enumerate() {
            let weights = |ns| [0, 1].map(|side| if side == at { ns } else { 0 });
            let mut left = self.ns[at];
            for (functions, ns) in sums.iter().flat_map(|sum| &sum.stacks) {
                let ns = self.sides[at].each(*ns).min(left);
                flame.add(root.clone().chain(functions.iter().rev()), weights(ns));
                left -= ns;
            }
            flame.add(root.clone(), weights(left));
        }
    }
}
