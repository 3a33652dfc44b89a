//! How much slower or faster a run's work became, and why.
//!
//! Each trace is first reduced to a [`Survey`]. `work` chooses what the two are compared by,
//! `matching` finds each cause in both, and `changes` puts its difference into words.

mod changes;
mod matching;
#[cfg(test)]
mod tests;
mod work;

use std::fmt;

use ktrail_trace::{Feature, Integrity, Meta, Name};
use serde::Serialize;
use work::{Measured, Noise};

use crate::{
    flame::Flame,
    units::{counted, difference, duration, whole_percent},
    why::{FindingKind, Latency, Survey, Timeline, diagnosis::ending_words},
};

/// What the two runs are called in messages.
pub const SIDES: [&str; 2] = ["BEFORE", "AFTER"];
/// The answer has the changes that make this share of the difference, and at most three.
const NOTABLE: f64 = 0.1;

#[derive(Debug, Serialize)]
pub struct Diff {
    pub verdict: Verdict,
    /// The first paragraph, a sentence each.
    pub answer: Vec<String>,
    pub work: Work,
    /// The time of one unit of the work.
    pub before_ns: u64,
    pub after_ns: u64,
    /// Two runs of the same work may differ by this much.
    pub noise_ns: u64,
    /// How much more of AFTER than of BEFORE went to the hypervisor and to ktrail itself.
    pub intrusion_ns: u64,
    /// The largest first. Their times add up to `before_ns` and `after_ns`.
    pub changes: Vec<Change>,
    /// How the recordings themselves differ, a sentence each.
    pub differences: Vec<String>,
    /// Of both traces together.
    pub complete: bool,
    pub lost: Option<u64>,
    pub unreported_switches: u64,
    pub before: Run,
    pub after: Run,
    /// The same changes by stack. The weights are before and after.
    #[serde(skip)]
    pub flame: Flame,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Slower,
    Faster,
    /// The difference is within the noise.
    Same,
}

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// A command's life.
    Command,
    /// The mean request to one address.
    Requests,
    /// The time in each second that threads worked or were held up.
    BusyThreads,
}

#[derive(Debug, Serialize)]
pub struct Change {
    /// None for time that is not explained.
    pub kind: Option<FindingKind>,
    pub text: String,
    pub before_ns: u64,
    pub after_ns: u64,
}

#[derive(Debug, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub integrity: Integrity,
    pub duration_ns: u64,
    /// The recording ended before its command did.
    pub is_cut: bool,
    #[serde(flatten)]
    pub requests: Option<Requests>,
    #[serde(skip)]
    pub meta: Meta,
    /// The name of the process that used the most CPU time.
    pub program: Option<Name>,
    /// The command's critical path, or those of a slow request and a typical one.
    #[serde(skip)]
    pub timelines: Vec<Timeline>,
}

#[derive(Debug, Serialize)]
pub struct Requests {
    pub address: Name,
    pub requests: u64,
    pub p50_ns: u64,
    pub p99_ns: u64,
    /// Beyond those in progress at the end.
    pub unanswered: u64,
    #[serde(skip)]
    pub latency: Latency,
}

/// Why two traces have no work in common. Each has the index of a run in [`SIDES`].
#[derive(Debug)]
pub enum Incomparable {
    NoScheduler(usize),
    OnlyOneServes(usize),
    OnlyOneIsCommand(usize),
}

impl fmt::Display for Incomparable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (side, what) = match *self {
            Self::NoScheduler(side) => {
                return write!(
                    f,
                    "{} has no scheduler events; record both with `ktrail why -o`",
                    SIDES[side]
                );
            }
            Self::OnlyOneServes(side) => (side, "has requests"),
            Self::OnlyOneIsCommand(side) => (side, "has a command from start to end"),
        };
        write!(
            f,
            "{} {what} and {} has none, so they have no work in common",
            SIDES[side],
            SIDES[1 - side]
        )
    }
}

impl std::error::Error for Incomparable {}

impl Run {
    fn new(survey: &Survey, Measured { life, served, .. }: Measured) -> Self {
        let requests = served.map(|served| {
            let times = &served.latency.times;
            let [p50_ns, p99_ns] = [50, 99].map(|percent| times.percentile(percent).unwrap_or(0));
            let (address, latency) = (served.identity.name.clone(), served.latency.clone());
            Requests {
                address,
                requests: times.len,
                p50_ns,
                p99_ns,
                unanswered: served.unanswered,
                latency,
            }
        });
        Self {
            integrity: survey.integrity,
            duration_ns: survey.duration_ns,
            is_cut: life.is_some_and(|life| life.is_cut),
            requests,
            meta: survey.meta.clone(),
            program: survey.programs.first().cloned(),
            timelines: life
                .map(|it| &it.timeline)
                .into_iter()
                .chain(served.into_iter().flat_map(|it| &it.timelines))
                .cloned()
                .collect(),
        }
    }

    /// Why a comparison with it proves nothing, to follow its name.
    pub fn flaw(&self) -> Option<String> {
        match self.integrity.lost() {
            _ if !self.integrity.complete => Some("is cut short or damaged".into()),
            Some(lost @ 1..) => Some(format!("lost {}", counted(lost, "event"))),
            _ => self.is_cut.then(|| "ends before its command does".into()),
        }
    }
}

impl Diff {
    pub fn runs(&self) -> [&Run; 2] {
        [&self.before, &self.after]
    }

    /// Whether AFTER is slower by more than `share` of BEFORE and by more than the noise, without
    /// the intrusions.
    pub fn is_slower_by(&self, share: f64) -> bool {
        let own_ns = self.after_ns.saturating_sub(self.before_ns).saturating_sub(self.intrusion_ns);
        self.verdict == Verdict::Slower && own_ns as f64 > self.before_ns as f64 * share
    }

    fn opening(&self, program: Option<&Name>) -> String {
        let (before, after) = (self.before_ns, self.after_ns);
        let [then, now] = [before, after].map(duration);
        let by = match after.max(before) as f64 / after.min(before).max(1) as f64 {
            _ if self.verdict == Verdict::Same => {
                format!("within the noise of {}", duration(self.noise_ns))
            }
            times @ 2.0.. if after > before && before > 0 => {
                format!("{times:.*} times as long", usize::from(times < 10.0))
            }
            _ if before == 0 => "up from nothing".into(),
            _ => {
                let more = if after > before { "more" } else { "less" };
                format!("{} {more}", whole_percent(after.abs_diff(before), before))
            }
        };
        let lead = match self.verdict {
            Verdict::Slower => "Slower",
            Verdict::Faster => "Faster",
            Verdict::Same => "No clear change",
        };
        let what = match (&self.after.requests, program) {
            (Some(it), _) => format!("the mean request to {} took", it.address),
            (None, Some(program)) if self.after.is_cut => format!("{program} took over"),
            (None, Some(program)) => format!("{program} took"),
            (None, None) => "in each second, threads worked or were held up for".into(),
        };
        format!("{lead}: {what} {now} against {then} ({}, {by}).", difference(before, after))
    }

    fn answer(&self, program: Option<&Name>, stall_ns: u64) -> Vec<String> {
        let mut answer = vec![self.opening(program)];
        if let (Some(before), Some(after)) = (&self.before.requests, &self.after.requests) {
            let [a, b, c, d] =
                [before.p50_ns, after.p50_ns, before.p99_ns, after.p99_ns].map(duration);
            answer.push(format!("The median went from {a} to {b}, and p99 from {c} to {d}."));
            if before.unanswered + after.unanswered > 0 {
                let now = counted(after.unanswered, "request");
                answer.push(format!("{now} had no answer, against {}.", before.unanswered));
            }
        }
        let gap = self.after_ns.abs_diff(self.before_ns);
        let (least, is_notable) = (gap as f64 * NOTABLE, gap > self.noise_ns - stall_ns);
        let notable = self
            .changes
            .iter()
            .take(3)
            .filter(|it| is_notable && it.after_ns.abs_diff(it.before_ns) as f64 >= least);
        answer.extend(
            notable.map(|it| format!("{}: {}.", difference(it.before_ns, it.after_ns), it.text)),
        );
        if is_notable && self.verdict == Verdict::Same {
            let side = SIDES[usize::from(self.after_ns > self.before_ns)];
            answer.push(format!(
                "That rests on one slow stretch of {side}; record for longer to see whether it recurs."
            ));
        }
        if self.work == Work::BusyThreads {
            answer.push("Neither trace has requests or a whole command, so more time may be more work done.".into());
        }
        let flaws = SIDES.iter().zip(self.runs()).filter_map(|(side, run)| {
            Some(format!("{side} {}, so this may be wrong.", run.flaw()?))
        });
        answer.extend(self.differences.iter().cloned().chain(flaws));
        answer
    }
}

pub fn compare(runs: [&Survey; 2]) -> Result<Diff, Incomparable> {
    let (work, sides) = work::choose(runs)?;
    let (changes, flame) = changes::changes(work, &sides);
    let before_ns: u64 = changes.iter().map(|change| change.before_ns).sum();
    let after_ns: u64 = changes.iter().map(|change| change.after_ns).sum();
    let Noise { ns: noise_ns, stall_ns } = work::noise(work, &sides);
    let [intruded_before, intruded_after] = sides.map(|side| side.ns(|it| it.is_intrusion));
    let [first, second] = runs.map(|run| run.integrity);
    let mut diff = Diff {
        verdict: match after_ns > before_ns {
            _ if after_ns.abs_diff(before_ns) <= noise_ns => Verdict::Same,
            true => Verdict::Slower,
            false => Verdict::Faster,
        },
        answer: Vec::new(),
        work,
        before_ns,
        after_ns,
        noise_ns,
        intrusion_ns: intruded_after.saturating_sub(intruded_before),
        changes,
        differences: differences(runs, &sides),
        complete: first.complete && second.complete,
        lost: first.lost().zip(second.lost()).map(|(a, b)| a.saturating_add(b)),
        unreported_switches: first.unreported.switches.saturating_add(second.unreported.switches),
        before: Run::new(runs[0], sides[0]),
        after: Run::new(runs[1], sides[1]),
        flame,
    };
    diff.answer = diff.answer(sides[1].life.map(|life| &life.program), stall_ns);
    Ok(diff)
}

/// What differs besides the time, and may be the reason for a change.
fn differences(runs: [&Survey; 2], sides: &[Measured; 2]) -> Vec<String> {
    let mut sentences = Vec::new();
    let stranger =
        |at: usize| runs[at].programs.first().filter(|it| !runs[1 - at].programs.contains(it));
    if let (Some(before), Some(after)) = (stranger(0), stranger(1)) {
        sentences.push(format!(
            "These are different programs: BEFORE ran {before}, and AFTER ran {after}."
        ));
    }
    let only = |at: usize| {
        let others = Vec::from_iter(runs[1 - at].meta.features.iter());
        let own = runs[at].meta.features.iter().filter(|it| !others.contains(it));
        let names = Vec::from_iter(own.map(Feature::name)).join(", ");
        (!names.is_empty()).then(|| format!("only {} has {names}", SIDES[at]))
    };
    if let Some(list) = [0, 1].into_iter().filter_map(only).reduce(|a, b| format!("{a}, and {b}")) {
        sentences.push(format!(
            "They recorded different events, which changes both the cost and the names: {list}."
        ));
    }
    let ending = |at: usize| sides[at].life?.ending.map(ending_words);
    if let Some((before, after)) = ending(0).zip(ending(1)).filter(|(a, b)| a != b) {
        sentences.push(format!("The command {before} in BEFORE, and {after} in AFTER."));
    }
    sentences
}
