//! One critical path in order of time, at a resolution that can be drawn.

use std::{cmp::Reverse, collections::BTreeMap};

use ktrail_trace::Time;

use super::{
    FindingKind, Timeline, TimelineCause, TimelineOf, TimelineStep,
    blame::{Amount, Blame, Charge, Guard, Ledger},
    facts::Facts,
    paths::{Paths, Work},
    phrases::Figures,
    traffic::{Service, stratum_of},
    work::{Case, Explained, has_own_threads},
};
use crate::{requests::Request, tally::Tally, why::Subject};

const CELLS: u64 = 240;

/// Some time in equal cells, each with what the path did in it. Its size is the same for any path.
pub struct Raster {
    from: Time,
    to: Time,
    cell_ns: u64,
    cells: Vec<Tally<Charge, 16>>,
}

impl Raster {
    fn new(from: Time, to: Time) -> Self {
        let cell_ns = to.since(from).div_ceil(CELLS).max(1);
        Self { from, to, cell_ns, cells: vec![Tally::default(); CELLS as usize] }
    }

    fn start_of(&self, cell: u64) -> Time {
        Time(self.from.0.saturating_add(cell.saturating_mul(self.cell_ns))).min(self.to)
    }

    /// Spreads `ns` evenly over the stretch.
    pub fn add(&mut self, from: Time, to: Time, ns: u64, charge: &Charge) {
        let density = ns as f64 / to.since(from).max(1) as f64;
        let end = to.since(self.from).div_ceil(self.cell_ns).min(CELLS);
        for cell in from.since(self.from) / self.cell_ns..end {
            let overlap = to.min(self.start_of(cell + 1)).since(from.max(self.start_of(cell)));
            self.cells[cell as usize].add(charge.clone(), (overlap as f64 * density) as u64);
        }
    }

    /// Each cell goes to its largest charge, and neighbours that agree are joined.
    fn runs(&self) -> Vec<(Charge, Time, Time)> {
        let mut runs: Vec<(Charge, Time, Time)> = Vec::new();
        for (cell, tally) in (0..).zip(&self.cells) {
            let Some((charge, _)) = tally.ranked().into_iter().next() else { continue };
            let (from, to) = (self.start_of(cell), self.start_of(cell + 1));
            match runs.last_mut() {
                Some((last, _, end)) if *last == charge => *end = to,
                _ => runs.push((charge, from, to)),
            }
        }
        runs
    }
}

impl<B: AsRef<[u8]>> Facts<'_, B> {
    /// The paths that show the work best.
    pub fn timelines(&self, case: &Case) -> Vec<Timeline> {
        let service = case.address().and_then(|address| self.traffic.services.get(address));
        match (&case.explained, service) {
            (Explained::Thread(subject), _) => vec![self.drawn_life(*subject).1],
            (Explained::Request { request, .. }, Some(service)) => {
                vec![self.drawn_request(TimelineOf::Work, service, request)]
            }
            (Explained::Requests { .. }, Some(service)) => self.request_timelines(service),
            _ => Vec::new(),
        }
    }

    pub fn request_timelines(&self, service: &Service) -> Vec<Timeline> {
        let slowest =
            service.slowest().map(|it| self.drawn_request(TimelineOf::SlowestRequest, service, it));
        slowest.into_iter().chain(self.typical_timeline(service)).collect()
    }

    /// That of the sampled request which is nearest to the median.
    fn typical_timeline(&self, service: &Service) -> Option<Timeline> {
        let median = service.times.percentile(50)?;
        let near = &service.strata[stratum_of(median).saturating_sub(1)..];
        let sampled = near.iter().take(3).flat_map(|stratum| &stratum.sample);
        let request = sampled.min_by_key(|it| (it.ns().abs_diff(median), it.from))?;
        Some(self.drawn_request(TimelineOf::TypicalRequest, service, request))
    }

    pub fn drawn_life(&self, subject: Subject) -> (Ledger, Timeline) {
        self.drawn(TimelineOf::Work, subject.from, subject.to, |it| it.add(subject, Work::Life))
    }

    fn drawn_request(&self, of: TimelineOf, service: &Service, request: &Request) -> Timeline {
        let has_own_thread = has_own_threads(service);
        self.drawn(of, request.from, request.to, |it| it.add_request(request, 1.0, has_own_thread))
            .1
    }

    fn drawn(
        &self,
        of: TimelineOf,
        from: Time,
        to: Time,
        walk: impl FnOnce(&mut Paths<B>),
    ) -> (Ledger, Timeline) {
        let mut paths = Paths { raster: Some(Raster::new(from, to)), ..Paths::new(self) };
        walk(&mut paths);
        let mut amounts: BTreeMap<Cause, Amount> = BTreeMap::new();
        for (charge, amount) in &paths.ledger.charges {
            let merged = amounts.entry(cause_of(charge)).or_default();
            merged.ns += amount.ns;
            merged.others.merge(&amount.others);
        }
        let mut amounts = Vec::from_iter(amounts);
        amounts.sort_by_key(|(_, amount)| Reverse(amount.ns));
        let runs = paths.raster.iter().flat_map(Raster::runs);
        let steps = runs.filter_map(|(charge, from, to)| {
            let cause = amounts.iter().position(|it| it.0 == cause_of(&charge))?;
            Some(TimelineStep { thread: self.directory.thread(charge.thread), cause, from, to })
        });
        let steps = steps.collect();
        let causes = amounts.iter().map(|(cause, amount)| self.timeline_cause(*cause, amount));
        let timeline = Timeline { of, from, to, causes: causes.collect(), steps };
        (paths.ledger, timeline)
    }

    fn timeline_cause(&self, (blame, guard): Cause, amount: &Amount) -> TimelineCause {
        let what = match blame {
            Blame::Running => "running".into(),
            _ => self.phrase(blame, amount, Figures::Without),
        };
        let (kind, text) = match guard.filter(|_| !matches!(blame, Blame::Lock(_))) {
            Some(guard) => (
                Some(FindingKind::Lock),
                format!("{what}, while the work waited for {}", self.guard_name(guard)),
            ),
            None => (blame.kind(), what),
        };
        TimelineCause { kind, ns: amount.ns, text }
    }
}

/// What a path did, in whichever thread, and the lock that it went through.
type Cause<'a> = (&'a Blame, Option<&'a Guard>);

fn cause_of(charge: &Charge) -> Cause<'_> {
    (&charge.blame, charge.hold.as_ref().map(|hold| &hold.guard))
}
