//! Finds the work that somebody was waiting for, and decides whether it was slow.

use std::cmp::Reverse;

use ktrail_trace::{MILLISECOND, Name, Scope, Serial};

use super::{
    FindingKind, Verdict,
    blame::{Amount, Blame, Charge, Ledger, Rest, Side},
    counting::Waits,
    facts::Facts,
    parts::Group,
    paths::{Paths, Work},
    traffic::{SLOW_NS, Service, served_at, stratum_of},
};
use crate::{requests::Request, tally::Sum, why::Subject};

/// Work that fills this share of the time is worth explaining.
const BUSY: f64 = 0.25;
/// The same for threads that are held up, by anything but their own running.
const HELD_UP: f64 = 0.1;
/// Threads that work for less than this share of the time are idle.
const IDLE: f64 = 0.02;
/// Slow requests that fill this share of the time are more than hardly any.
const NOTICEABLE: f64 = 0.02;
/// So is a single one of this length.
const STALL_NS: u64 = 100 * MILLISECOND;
/// A request is in the tail if it takes this many times as long as the median, and [`SLOW_NS`].
const TAIL: u64 = 8;
/// Requests with a median under this, which only compute, are fine until a thread is saturated.
const QUICK_NS: u64 = 2 * MILLISECOND;
const SATURATED: f64 = 0.7;
/// A thread that sleeps this often in a row may be polling for what other threads do.
const POLLING_SLEEPS: u64 = 5;

/// What the user has asked about.
#[derive(Clone, Copy)]
pub enum Focus {
    /// One thread at one time.
    Stretch(Subject),
    /// A command's main thread, or a thread that was chosen by its id.
    Life(Subject),
    /// Whatever the filters leave.
    All,
}

pub enum Explained {
    /// `slow` is the first stratum of the slow ones, and `is_tail` says that only they are explained.
    Requests {
        address: Name,
        slow: usize,
        is_tail: bool,
    },
    Request {
        address: Name,
        request: Request,
    },
    Thread(Subject),
    /// With the threads whose time it is.
    Busy(Box<Amount>),
}

/// Some work, with where its time went.
pub struct Case {
    pub explained: Explained,
    /// It is `found` if the work was slow, whether or not the trace shows why.
    pub verdict: Verdict,
    pub groups: Vec<Group>,
    /// Those of typical and of slow requests, with how many requests each has.
    pub contrast: Option<[(Vec<Group>, u64); 2]>,
    pub rests: Vec<(Rest, Sum)>,
}

impl Case {
    fn new(explained: Explained, verdict: Verdict, groups: Vec<Group>) -> Self {
        Self { explained, verdict, groups, contrast: None, rests: Vec::new() }
    }

    pub fn ns(&self) -> u64 {
        self.groups.iter().map(|group| group.ns).sum()
    }

    /// Where the requests that it explains were sent.
    pub fn address(&self) -> Option<&Name> {
        match &self.explained {
            Explained::Requests { address, .. } | Explained::Request { address, .. } => {
                Some(address)
            }
            Explained::Thread(_) | Explained::Busy(_) => None,
        }
    }

    /// The largest group that is a finding.
    pub fn leader(&self) -> Option<&Group> {
        self.groups.iter().find(|group| group.kind.is_some())
    }

    pub fn ns_of(&self, is_counted: impl Fn(&Blame) -> bool) -> u64 {
        let parts = self.groups.iter().flat_map(|group| &group.parts);
        parts.filter(|part| is_counted(&part.blame)).map(|part| part.amount.ns).sum()
    }

    fn is_led_by(&self, kinds: &[FindingKind]) -> bool {
        self.leader().and_then(|group| group.kind).is_some_and(|kind| kinds.contains(&kind))
    }
}

impl<B: AsRef<[u8]>> Facts<'_, B> {
    pub fn case(&self, focus: Focus) -> Case {
        let subject = match focus {
            Focus::Stretch(subject) => return self.stretch(subject),
            Focus::Life(subject) => subject,
            Focus::All => return self.service(),
        };
        let served: u64 = self.traffic.services.values().map(|service| service.times.total).sum();
        let life = self.life(subject);
        let listens = !self.traffic.services.is_empty()
            || self.vitals.processes.values().any(|it| it.listens);
        let resting_ns = life.ns_of(|blame| match blame {
            Blame::Listening | Blame::Peer { side: Side::Client, .. } => true,
            Blame::Sleep { .. } | Blame::Parked { .. } => listens,
            _ => false,
        });
        let is_server = resting_ns >= life.ns() / 2;
        let is_polling = life.leader().is_some_and(|group| {
            group.kind == Some(FindingKind::Sleep)
                && group.parts.iter().map(|it| it.amount.waits.count()).sum::<u64>()
                    >= POLLING_SLEEPS
        });
        let is_parked = life.ns_of(|blame| matches!(blame, Blame::Parked { .. })) >= life.ns() / 2;
        if !(is_server || is_polling || is_parked || served as f64 >= life.ns() as f64 * BUSY) {
            return life;
        }
        // The main thread may only be waiting while others do the work.
        let other = self.service();
        let is_substantial =
            !matches!(other.explained, Explained::Busy(_)) || other.ns() >= life.ns() / 2;
        if is_server || other.verdict == Verdict::Found && is_substantial { other } else { life }
    }

    /// Whether the subject is a command that the trace does not follow to its end.
    pub fn is_cut(&self, subject: Subject) -> bool {
        matches!(self.tracker.meta.target, Scope::Command { .. })
            && self.thread(subject.thread).is_none_or(|it| it.wait_status.is_none())
            && subject.to >= self.tracker.now
    }

    fn life(&self, subject: Subject) -> Case {
        let mut paths = Paths::new(self);
        paths.add(subject, Work::Life);
        Case::new(Explained::Thread(subject), Verdict::Found, self.groups(&[&paths.ledger], true))
    }

    /// A stretch that is one request is explained as that.
    fn stretch(&self, subject: Subject) -> Case {
        let length = subject.to.since(subject.from);
        let requests = self.traffic.services.values().flat_map(|service| {
            service.strata.iter().flat_map(|stratum| &stratum.sample).map(move |it| (service, it))
        });
        let fitting = requests.filter(|(_, it)| {
            it.last.0 == subject.thread
                && subject.overlap(it.from, it.to) >= length.max(it.ns()) / 10 * 9
        });
        let Some((service, request)) =
            fitting.max_by_key(|(_, it)| (subject.overlap(it.from, it.to), it.from))
        else {
            return self.life(subject);
        };
        let mut request = request.clone();
        (request.from, request.to) = (request.from.max(subject.from), request.to.min(subject.to));
        let mut paths = Paths::new(self);
        paths.add_request(&request, 1.0, has_own_threads(service));
        let explained = Explained::Request { address: served_at(&request), request };
        Case::new(explained, Verdict::Found, self.groups(&[&paths.ledger], false))
    }

    /// The service whose requests are in the most trouble, or else the threads that try to go on.
    fn service(&self) -> Case {
        let mut services = Vec::from_iter(&self.traffic.services);
        services.sort_by_key(|(address, service)| {
            (service.is_handshakes, Reverse(service.times.total), *address)
        });
        let mut cases =
            services.into_iter().map(|(address, service)| self.requests(address, service));
        let Some(busiest) = cases.next() else { return self.busy() };
        if busiest.verdict == Verdict::Found {
            return busiest;
        }
        cases.find(|case| case.verdict == Verdict::Found).unwrap_or_else(|| {
            let mut busy = self.busy();
            match busy.groups.iter().position(|group| group.kind == Some(FindingKind::Deadlock)) {
                Some(at) => {
                    busy.groups[..=at].rotate_right(1);
                    Case { verdict: Verdict::Found, ..busy }
                }
                None => busiest,
            }
        })
    }

    pub fn busy(&self) -> Case {
        let (mut paths, mut workers) = (Paths::new(self), Amount::default());
        for thread in self.threads().into_iter().filter(|&thread| self.is_chosen(thread)) {
            let life = &self.segments.lives[&thread];
            if let Some((from, to)) = self.selection.clip(life.from, life.to) {
                paths.add(Subject { thread, from, to }, Work::Busy);
                if let ns @ 1.. = paths.ledger.walked_ns - workers.ns {
                    workers.threads.add(thread, ns);
                    workers.ns += ns;
                }
            }
        }
        let mut ledger = paths.ledger;
        // A thread whose state is unknown may have been idle. Gaps are judged on their own.
        ledger.charges.retain(|charge, _| charge.blame != Blame::Unknown || charge.hold.is_some());
        self.add_unseen(&mut ledger, None);
        let mut case = Case::new(
            Explained::Busy(workers.into()),
            Verdict::Idle,
            self.groups(&[&ledger], true),
        );
        let share = |ns: u64| ns as f64 / self.duration_ns().max(1) as f64;
        let held_up = case.ns_of(|blame| {
            use FindingKind::*;
            !matches!(blame.kind(), None | Some(Compute | CpuWait | Steal | Spawn | Gc | SmallIo))
        });
        case.verdict = match share(case.ns_of(|blame| *blame != Blame::Tracer)) {
            work if work >= BUSY || share(held_up) >= HELD_UP => Verdict::Found,
            work if work >= IDLE => Verdict::Healthy,
            _ => Verdict::Idle,
        };
        Case { rests: ledger.rests.ranked(), ..case }
    }

    fn is_chosen(&self, thread: Serial) -> bool {
        self.selection.label(&self.directory.thread(thread).label) && !self.is_tracer(thread)
    }

    /// Enters the hold-ups that delay clients outside the times of their requests.
    fn add_unseen(&self, ledger: &mut Ledger, only: Option<&Name>) {
        for ((address, holdup), sum) in &self.traffic.unseen {
            if sum.ns > 0 && only.is_none_or(|only| only == address) {
                let blame = Blame::Network { holdup: *holdup, address: address.clone() };
                let amount =
                    Amount { ns: sum.ns, waits: Waits::numbering(sum.count), ..Amount::default() };
                ledger.charges.insert(Charge { thread: Serial(0), blame, hold: None }, amount);
            }
        }
    }

    /// A ledger for each stratum of its requests, and one of the hold-ups outside them.
    pub fn ledgers(&self, address: &Name, service: &Service) -> (Vec<Ledger>, Ledger) {
        let ledgers = Vec::from_iter(service.strata.iter().map(|stratum| {
            let mut paths = Paths::new(self);
            let sampled: u64 = stratum.sample.iter().map(|request| request.ns()).sum();
            for request in &stratum.sample {
                let weight = stratum.sum.ns as f64 / sampled.max(1) as f64;
                paths.add_request(request, weight, has_own_threads(service));
            }
            paths.ledger
        }));
        let mut unseen = Ledger::default();
        self.add_unseen(&mut unseen, Some(address));
        (ledgers, unseen)
    }

    fn requests(&self, address: &Name, service: &Service) -> Case {
        let (ledgers, unseen) = self.ledgers(address, service);
        let groups = |ledgers: &[Ledger], more: Option<&Ledger>| {
            self.groups(&Vec::from_iter(ledgers.iter().chain(more)), false)
        };

        let times = &service.times;
        let (median, duration) =
            (times.percentile(50).unwrap_or(0), self.duration_ns().max(1) as f64);
        let (floor, typical) = (stratum_of(SLOW_NS), stratum_of(median));
        let tail_from = floor.max(stratum_of(median.saturating_mul(TAIL)));
        let (slow, tail) = (service.sum_from(floor), service.sum_from(tail_from));
        let is_noticeable = |sum: Sum| {
            sum.count >= 2 && sum.ns as f64 >= duration * NOTICEABLE
                || sum.count > 0 && (times.max >= STALL_NS || sum.count >= times.len.div_ceil(20))
        };
        let is_loaded = |ns: u64| ns as f64 >= duration * BUSY;
        let case = |slow: usize, is_tail| {
            let explained = Explained::Requests { address: address.clone(), slow, is_tail };
            let part = if is_tail {
                groups(&ledgers[slow..], None)
            } else {
                groups(&ledgers, Some(&unseen))
            };
            let contrast = (slow > typical && service.sum_from(slow).count > 0).then(|| {
                [
                    (groups(&ledgers[typical..=typical], None), service.strata[typical].sum.count),
                    (groups(&ledgers[slow..], None), service.sum_from(slow).count),
                ]
            });
            Case { contrast, ..Case::new(explained, Verdict::Found, part) }
        };

        let is_rest_fine = !is_loaded(times.total - tail.ns) && median < SLOW_NS;
        if is_noticeable(tail)
            && (tail.ns >= times.total / 4 || is_rest_fine)
            && unseen.ns() < tail.ns
        {
            let case = case(tail_from, true);
            // Every busy machine makes a request wait for a CPU now and then.
            let by_chance = case.ns_of(|it| {
                matches!(it, Blame::CpuWait { .. } | Blame::Steal | Blame::Tracer | Blame::Unknown)
            });
            let is_rare = tail.count < times.len.div_ceil(50).max(3) && !is_loaded(tail.ns * 2);
            if by_chance < tail.ns / 2 || !is_rare {
                return case;
            }
        }
        let p99 = stratum_of(times.percentile(99).unwrap_or(0));
        let mut case = case(
            if tail.count > 0 { tail_from } else { p99.max(typical + 1).min(ledgers.len() - 1) },
            false,
        );
        let is_quick = median < QUICK_NS
            && case.is_led_by(&[FindingKind::Compute, FindingKind::CpuWait, FindingKind::Steal])
            && !service.threads.iter().any(|&thread| self.busy_share(thread) >= SATURATED);
        let has_slow = is_noticeable(Sum { ns: slow.ns - tail.ns, count: slow.count - tail.count });
        if !(has_slow
            || is_loaded(times.total) && !is_quick
            || unseen.ns() as f64 >= duration * HELD_UP)
        {
            case.verdict = Verdict::Healthy;
        }
        case
    }

    /// The share of the trace for which a thread had a CPU, or wanted one.
    pub fn busy_share(&self, thread: Serial) -> f64 {
        let ns = self.thread(thread).map_or(0, |vitals| vitals.cpu_ns + vitals.runnable_ns);
        ns as f64 / self.duration_ns().max(1) as f64
    }
}

pub fn has_own_threads(service: &Service) -> bool {
    service.in_one_thread >= service.times.len / 10 * 9
}
