//! Chooses the work that two runs are compared by, and says how much it may differ by chance.

use std::f64::consts::SQRT_2;

use ktrail_trace::{MILLISECOND, SECOND};

use super::{Incomparable, Work, matching::pair};
use crate::{
    histogram::Histogram,
    why::{CauseSum, FindingKind, Latency, Life, Served, Survey},
};

/// A machine's speed differs by this share from one run to the next. Timers do not.
const SPEED_NOISE: f64 = 0.1;
/// So much can go to starting a command, to waking for a request, or to one second of threads.
const COMMAND_NOISE_NS: u64 = 5 * MILLISECOND;
const REQUEST_NOISE_NS: u64 = MILLISECOND / 20;
const BUSY_NOISE_NS: u64 = 10 * MILLISECOND;
/// A trace is cut into this many parts, whose means show how steady its requests are.
const BATCHES: usize = 8;
/// With so few parts, chance stays within this many standard errors 49 times in 50.
const STANDARD_ERRORS: f64 = 3.0;

/// One run's side of the work.
#[derive(Clone, Copy)]
pub struct Measured<'a> {
    pub causes: &'a [CauseSum],
    /// How many requests or seconds the sums are of.
    pub units: f64,
    pub life: Option<&'a Life>,
    pub served: Option<&'a Served>,
}

impl<'a> Measured<'a> {
    fn of_life(life: &'a Life) -> Self {
        Self { causes: &life.causes, units: 1.0, life: Some(life), served: None }
    }

    fn of_requests(served: &'a Served) -> Self {
        let units = served.latency.times.len.max(1) as f64;
        Self { causes: &served.causes, units, life: None, served: Some(served) }
    }

    fn of_threads(survey: &'a Survey) -> Self {
        let units = survey.duration_ns.max(1) as f64 / SECOND as f64;
        Self { causes: &survey.busy, units, life: None, served: None }
    }

    /// For one unit of the work.
    pub fn each(&self, ns: u64) -> u64 {
        (ns as f64 / self.units).round() as u64
    }

    pub fn ns(&self, is_counted: impl Fn(&CauseSum) -> bool) -> u64 {
        self.each(self.causes.iter().filter(|it| is_counted(it)).map(|it| it.ns).sum())
    }
}

pub fn choose(runs: [&Survey; 2]) -> Result<(Work, [Measured<'_>; 2]), Incomparable> {
    if let Some(side) = runs.iter().position(|run| !run.meta.features.sched) {
        return Err(Incomparable::NoScheduler(side));
    }
    let lives = runs[0].life.as_ref().zip(runs[1].life.as_ref()).map(<[&Life; 2]>::from);
    let are_served = runs.iter().all(|run| !run.services.is_empty());
    if are_served && (lives.is_none() || runs.iter().any(|run| run.is_service)) {
        return Ok((Work::Requests, most_changed(runs)));
    }
    if let Some(lives) = lives.filter(|lives| lives.iter().any(|life| !life.is_cut)) {
        return Ok((Work::Command, lives.map(Measured::of_life)));
    }
    if let Some(side) = runs.iter().position(|run| !run.services.is_empty()) {
        return Err(Incomparable::OnlyOneServes(side));
    }
    match runs.iter().position(|run| run.life.as_ref().is_some_and(|life| !life.is_cut)) {
        Some(side) => Err(Incomparable::OnlyOneIsCommand(side)),
        None => Ok((Work::BusyThreads, runs.map(Measured::of_threads))),
    }
}

/// The address whose requests lost the most time beyond the noise, or else the busiest.
fn most_changed(runs: [&Survey; 2]) -> [Measured<'_>; 2] {
    let pairs = pair(runs.map(|run| &run.services[..]), |it| &it.identity).into_iter();
    let busiest = pairs.filter_map(|sides| {
        let [before, after] =
            sides.map(|side| side.into_iter().max_by_key(|it| it.latency.times.total));
        Some([before?, after?].map(Measured::of_requests))
    });
    let rank = |sides: &[Measured; 2]| {
        let [before, after] = sides.map(|side| side.ns(|_| true));
        let lost = after.saturating_sub(before).saturating_sub(noise(Work::Requests, sides).ns);
        [lost, after].map(|ns| (ns as f64 * sides[1].units) as u64)
    };
    busiest
        .max_by_key(rank)
        .unwrap_or_else(|| runs.map(|run| Measured::of_requests(&run.services[0])))
}

/// How much one unit of the same work may differ between two runs.
pub struct Noise {
    pub ns: u64,
    /// The part of that which excuses the slower run's one worst stretch.
    pub stall_ns: u64,
}

/// The slower run's scatter may be the very change, so it counts only as far as one stall explains it.
pub fn noise(work: Work, sides: &[Measured; 2]) -> Noise {
    let is_after_faster = sides[1].ns(|_| true) < sides[0].ns(|_| true);
    let [faster, slower] = [is_after_faster, !is_after_faster].map(|at| sides[usize::from(at)]);
    let speed = faster.ns(|it| it.kind != Some(FindingKind::Sleep)) as f64 * SPEED_NOISE;
    let error = faster.served.map_or(0.0, |it| standard_error(&it.latency));
    let stall_ns = slower.served.map_or(0.0, |it| worst_excess(&it.latency)) as u64;
    let floor = match work {
        Work::Command => COMMAND_NOISE_NS,
        Work::Requests => REQUEST_NOISE_NS,
        Work::BusyThreads => BUSY_NOISE_NS,
    };
    // Both runs have that error.
    let varying = speed.hypot(STANDARD_ERRORS * error * SQRT_2) as u64;
    let is_tracer = |it: &CauseSum| it.is_intrusion && it.kind.is_none();
    let floor = floor + slower.ns(is_tracer).saturating_sub(faster.ns(is_tracer));
    Noise { ns: floor.saturating_add(varying).saturating_add(stall_ns), stall_ns }
}

/// The time and the number of the requests in each part of the trace that has any.
fn batches(Latency { course, .. }: &Latency) -> Vec<(f64, f64)> {
    let size = course.slices.len().div_ceil(BATCHES).max(1);
    let batches = course.slices.chunks(size).map(Histogram::merged).filter(|it| it.len > 0);
    batches.map(|it| (it.total as f64, it.len as f64)).collect()
}

/// That of the mean request, by the method of batch means: requests near in time are not independent.
fn standard_error(latency: &Latency) -> f64 {
    let (batches, requests) = (batches(latency), latency.times.len.max(1) as f64);
    let (mean, count) = (latency.times.total as f64 / requests, batches.len() as f64);
    let squares: f64 = batches.iter().map(|(ns, len)| (ns - mean * len).powi(2)).sum();
    (squares * count / (count - 1.0).max(1.0)).sqrt() / requests
}

/// What the worst part of the trace adds to the mean request, beyond what a middling part would.
fn worst_excess(latency: &Latency) -> f64 {
    let batches = batches(latency);
    let mut means = Vec::from_iter(batches.iter().map(|(ns, len)| ns / len));
    means.sort_by(f64::total_cmp);
    let middling = means.get(means.len() / 2).copied().unwrap_or(0.0);
    let worst = batches.iter().map(|(ns, len)| ns - middling * len).fold(0.0, f64::max);
    worst / latency.times.len.max(1) as f64
}
