//! The sentences of a finding: who did what, for whom it waited, and where in the code.

use ktrail_trace::ProcessLabel;

use super::{
    FindingKind,
    blame::{Amount, Blame, Holder},
    evidence::MAX_PARTS,
    facts::Facts,
    functions::elsewhere,
    parts::{Group, Holding, Part},
    phrases::{Figures, as_sentence, chain, optional},
};
use crate::units::whole_percent;

impl<B: AsRef<[u8]>> Facts<'_, B> {
    /// A part with who did it, where that is not plain from the phrase.
    pub fn part_phrase(&self, Part { blame, amount, .. }: &Part, figures: Figures) -> String {
        let (what, who) = (self.phrase(blame, amount, figures), self.threads_of(amount));
        match blame {
            Blame::Sleep { .. } => {
                format!("{who}{}, {what}", optional(" under ", self.sleeps_for(amount)))
            }
            Blame::Repeat(_) if let Some(parent) = self.sleeps_for(amount) => {
                format!("{parent}, {what}")
            }
            Blame::Compute { .. }
            | Blame::Repeat(_)
            | Blame::Stopped { .. }
            | Blame::Memory { .. } => format!("{who}, {what}"),
            _ if blame.is_io() => format!("{who}, {what}"),
            _ => what,
        }
    }

    /// The parent of the processes that did nothing but sleep, as a script's do.
    fn sleeps_for(&self, amount: &Amount) -> Option<ProcessLabel> {
        let sleeper =
            amount.threads.ranked().first().map(|it| it.0).filter(|&it| self.is_brief(it))?;
        Some(self.process_label(self.parent(sleeper)?))
    }

    pub fn holding_phrase(&self, Holding { holder, blame, amount }: &Holding) -> String {
        let Some(name) = self.holder_name(holder) else {
            return "the trace does not show who held it".into();
        };
        let Holder::Traced(holder) = *holder else {
            return format!("{name} held it, and was not traced");
        };
        let doer = amount.threads.ranked().first().map(|it| it.0).filter(|&it| it != holder);
        let through = optional(
            "waiting for ",
            doer.map(|it| format!("{}, which was ", self.thread_name(it))),
        );
        let site = self.site(amount);
        let place = optional(", in ", chain(&site).filter(|_| site.has_own_code));
        let what = self.phrase(blame, amount, Figures::With);
        format!("{name} held it, and was {through}{what}{place}")
    }

    /// Where in the code a part's time went, with how much of it.
    pub fn site_phrase(&self, part: &Part) -> Option<(String, u64)> {
        let site = self.site(&part.amount);
        let verb = match part.blame {
            Blame::CpuWait { .. } => "that was running in",
            Blame::Spawn { .. }
            | Blame::Serial { .. }
            | Blame::Collect(_)
            | Blame::Parked { runtime: Some(_), .. } => return None,
            Blame::Compute { .. } | Blame::Repeat(_) => "it was in",
            _ => "it waited in",
        };
        let is_running = matches!(part.blame, Blame::Compute { .. } | Blame::CpuWait { .. });
        let functions =
            chain(&site).filter(|_| site.has_own_code || is_running && !site.has_unnamed_code)?;
        Some((format!("{verb} {functions}"), (part.amount.ns as f64 * site.share) as u64))
    }

    /// The other places at which threads wait for a lock, or in a deadlock.
    pub fn further_sites(&self, part: &Part) -> Vec<(String, u64)> {
        let (mut amount, mut sites) = (part.amount.clone(), Vec::new());
        let total = |amount: &Amount| amount.stacks.ranked().iter().map(|it| it.1.ns).sum::<u64>();
        let scale = part.amount.ns as f64 / total(&amount).max(1) as f64;
        let mut site = self.site(&amount);
        while matches!(part.blame, Blame::Lock(_) | Blame::Deadlock(_)) && sites.len() < MAX_PARTS {
            amount.stacks = elsewhere(&self.tracker.symbols, &amount.stacks, &site);
            site = self.site(&amount);
            let ns = (total(&amount) as f64 * scale * site.share) as u64;
            match chain(&site).filter(|_| site.has_own_code && ns >= part.amount.ns / 10) {
                Some(functions) => sites.push((functions, ns)),
                None => break,
            }
        }
        sites
    }

    /// The sentences of a finding.
    pub fn sentences(&self, group: &Group, whole: u64) -> Vec<String> {
        let (part, share) = (&group.parts[0], whole_percent(group.ns, whole));
        let what = self.part_phrase(part, Figures::With);
        let is_all = part.amount.ns >= group.ns / 10 * 9 || group.kind == Some(FindingKind::Spawn);
        let mut sentences = vec![match group.kind {
            Some(FindingKind::CpuWait) if !is_all => {
                let rivals = group.parts.iter().take(2).filter_map(|part| {
                    Some(format!(
                        "{} ({})",
                        self.others(&part.amount)?,
                        whole_percent(part.amount.ns, whole)
                    ))
                });
                let rivals = rivals.reduce(|first, second| format!("{first} and {second}"));
                format!(
                    "{share} of that was waiting for a CPU{}{}.",
                    optional(" that went to ", rivals),
                    self.affinity(&part.amount)
                )
            }
            Some(kind) if !is_all => {
                format!(
                    "{share} of that was {}; {} was {what}.",
                    kind.words(),
                    whole_percent(part.amount.ns, whole)
                )
            }
            Some(FindingKind::Spawn) => format!("{share} of that was {what}."),
            _ => format!("{} of that was {what}.", whole_percent(part.amount.ns, whole)),
        }];
        let queue =
            (part.amount.queued_ns >= part.amount.ns / 3 && part.holders.is_empty()).then(|| {
                format!(
                    "for {} of the time, requests queued behind that",
                    whole_percent(part.amount.queued_ns, whole)
                )
            });
        let holder = part.holders.first().map(|holding| self.holding_phrase(holding));
        let kernel = in_kernel(part).next().filter(|it| it.1 >= part.amount.ns / 3);
        let kernel = kernel.map(|(what, ns)| {
            format!("for {} of the time it was {what}", whole_percent(ns, whole))
        });
        let second = self.further_sites(part).into_iter().next().map(|it| it.0);
        let site = self.site_phrase(part).map(|it| it.0 + &optional(", and in ", second));
        let more = [holder, site, kernel, queue];
        sentences.extend(more.into_iter().flatten().take(2).map(|text| as_sentence(&text)));
        sentences
    }
}

/// What the kernel did for the threads of a part that computes, the largest first.
pub fn in_kernel(part: &Part) -> impl Iterator<Item = (String, u64)> {
    let all = part.amount.in_kernel.ranked().into_iter();
    let shown = all.filter(|_| matches!(part.blame, Blame::Compute { .. }));
    shown.map(|(what, sum)| (what.to_string(), sum.ns))
}
