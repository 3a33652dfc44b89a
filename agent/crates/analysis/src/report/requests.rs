//! The requests to each address that was served or called, the slowest, and what held them up.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Call, Event, Flow, Holdup, Integrity, Kind, Name, Observer, Outcome, Reach, Resource,
    Selection, Serial, SocketRole, Thread, Time, Tracker,
};
use serde::Serialize;

use crate::{
    Replay, Replayed,
    directory::{Directory, Who},
    histogram::Histogram,
    requests::{Evidence, Overlap, Request, Requests},
};

/// Addresses that come after this many share the row `(other)`.
const MAX_ROWS: usize = 1 << 12;
/// Percentiles are exact for this many requests, and then within the histogram's 1/32.
const MAX_EXACT: usize = 1 << 20;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub integrity: Integrity,
    /// None if the trace cannot show requests, and has only hold-ups.
    pub evidence: Option<Evidence>,
    /// Served addresses before dependencies, and the most time first.
    pub rows: Vec<AddressRow>,
    pub holdups: Vec<HoldupRow>,
    pub slowest: Vec<SlowRow>,
}

/// With an `overlap`, the figures that would be wrong are None.
#[derive(Debug, Serialize)]
pub struct AddressRow {
    pub role: SocketRole,
    pub address: Name,
    /// With those that are open, and without TLS handshakes.
    pub requests: Option<u64>,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub total_ns: Option<u64>,
    /// How many had no answer when the trace or their connection ended. They count with their time so far.
    pub open: u64,
    /// The longest is one of those.
    pub lower_bound: bool,
    pub handshakes: u64,
    pub overlap: Option<Overlap>,
}

#[derive(Debug, Serialize)]
pub struct HoldupRow {
    pub role: SocketRole,
    pub address: Name,
    pub holdup: Holdup,
    /// How many times it was reported.
    pub times: u64,
    /// Segments, connections or bytes.
    pub count: u64,
    /// None if the trace does not tell.
    pub total_ns: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct SlowRow {
    pub role: SocketRole,
    pub address: Name,
    /// The thread that made its last send (served) or receive (called).
    #[serde(flatten)]
    pub thread: Who,
    pub from_ns: Time,
    pub to_ns: Time,
    pub duration_ns: u64,
    pub open: bool,
    pub handshake: bool,
    pub nagle_ns: u64,
    pub retransmits: u32,
}

type Address = (SocketRole, Name);

fn address_of(socket: &Resource) -> Address {
    let is_served = socket.role != SocketRole::Client;
    (if is_served { SocketRole::Server } else { SocketRole::Client }, socket.service().clone())
}

fn other(role: SocketRole) -> Address {
    (role, Name::new("(other)"))
}

#[derive(Default)]
struct Times {
    histogram: Histogram,
    /// Every time, until there is no room.
    exact: Vec<u64>,
    open: u64,
    longest_open_ns: u64,
    handshakes: u64,
    /// The longest first.
    slowest: Vec<Request>,
}

impl Times {
    fn percentile(&self, percent: u64) -> Option<u64> {
        if self.exact.len() as u64 != self.histogram.len {
            return self.histogram.percentile(percent);
        }
        let rank = (self.histogram.len * percent).div_ceil(100).checked_sub(1)?;
        Some(self.exact[rank as usize])
    }
}

/// Adds up the requests that the selection chooses.
struct Sums {
    selection: Selection,
    /// The threads that it has chosen at any of their transfers.
    chosen: HashSet<Serial>,
    times: HashMap<Address, Times>,
    exact: usize,
    most_slow: usize,
}

impl Sums {
    fn add(&mut self, request: Request) {
        let Selection { from, to, .. } = self.selection;
        let is_chosen = !self.selection.names_threads()
            || [request.first.0, request.last.0].iter().any(|thread| self.chosen.contains(thread));
        if !is_chosen || request.to < from || request.from > to {
            return;
        }
        let mut address = address_of(&request.socket);
        if self.times.len() >= MAX_ROWS && !self.times.contains_key(&address) {
            address = other(address.0);
        }
        let (times, ns) = (self.times.entry(address).or_default(), request.ns());
        if request.is_handshake {
            times.handshakes += 1;
        } else {
            times.histogram.add(ns);
            times.exact.extend((self.exact < MAX_EXACT).then_some(ns));
            self.exact += 1;
        }
        if request.is_open {
            (times.open, times.longest_open_ns) = (times.open + 1, times.longest_open_ns.max(ns));
        }
        let place = times.slowest.partition_point(|slower| slower.ns() >= ns);
        if place < self.most_slow {
            times.slowest.truncate(self.most_slow - 1);
            times.slowest.insert(place, request);
        }
    }

    #[inline]
    fn choose(&mut self, thread: &Thread) {
        if self.selection.names_threads() && self.selection.thread(thread) {
            self.chosen.insert(thread.serial);
        }
    }
}

/// It sees every thread, since one may send the reply to what another has received.
struct Gatherer {
    requests: Requests,
    sums: Sums,
    holdups: BTreeMap<(Address, Holdup), HoldupRow>,
}

impl Observer for Gatherer {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let (selection, thread) = (&self.sums.selection, || tracker.thread(event.tid));
        match &event.kind {
            Kind::Received(_) | Kind::Sent { .. } | Kind::Pending(_)
                if selection.names_threads() =>
            {
                thread().into_iter().for_each(|thread| self.sums.choose(thread));
            }
            Kind::Congestion(congestion)
                if (selection.from..=selection.to).contains(&event.ts)
                    && (!selection.names_threads()
                        || thread().is_some_and(|it| selection.thread(it))) =>
            {
                let (mut address, holdup) = (address_of(&congestion.socket), congestion.holdup);
                if self.holdups.len() >= MAX_ROWS
                    && !self.holdups.contains_key(&(address.clone(), holdup))
                {
                    address = other(address.0);
                }
                let row = self.holdups.entry((address.clone(), holdup)).or_insert_with(|| {
                    let (role, address) = address;
                    HoldupRow { role, address, holdup, times: 0, count: 0, total_ns: None }
                });
                (row.times, row.count) =
                    (row.times + 1, row.count.saturating_add(congestion.count));
                if congestion.ns > 0 {
                    row.total_ns = Some(row.total_ns.unwrap_or(0).saturating_add(congestion.ns));
                }
            }
            _ => {}
        }
        self.requests.event(event, tracker, &mut |request| self.sums.add(request));
        Ok(())
    }

    #[inline]
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.sums.choose(thread);
        self.requests.call_ended(thread, call, outcome, &mut |request| self.sums.add(request));
        Ok(())
    }

    fn input_ended(&mut self, _: &Integrity, tracker: &Tracker) -> Flow {
        self.requests.finish(tracker, &mut |request| self.sums.add(request));
        Ok(())
    }
}

/// A request counts, with its whole time, if it touches the window and a chosen thread.
pub fn run<T: Replay>(trace: &mut T, most_slow: usize) -> Result<Report, T::Error> {
    let (selection, (chosen, times, exact)) = (trace.selection().clone(), Default::default());
    let sums = Sums { selection, chosen, times, exact, most_slow };
    let gatherer = Gatherer { requests: Requests::default(), sums, holdups: BTreeMap::new() };
    let mut observers = (gatherer, Directory::default());
    let Replayed { tracker, integrity } = trace.feed(Reach::Whole, &mut (), &mut observers)?;
    let (Gatherer { requests, mut sums, holdups }, directory) = observers;

    let mut overlaps = HashMap::default();
    for (role, address, overlap) in requests.overlaps() {
        // A stream has no request by which the filters could choose it.
        if !sums.selection.names_threads() {
            sums.times.entry((role, address.clone())).or_default();
        }
        overlaps.insert((role, address), overlap);
    }
    let (mut rows, mut slowest) = (Vec::new(), Vec::new());
    for (address, mut times) in sums.times {
        let overlap = overlaps.get(&address).copied();
        if overlap.is_none() {
            slowest.append(&mut times.slowest);
        }
        rows.push(AddressRow::new(address, times, overlap));
    }
    rows.sort_by_cached_key(|row| (row.role, Reverse(row.total_ns), row.address.clone()));
    slowest.sort_by_key(|request| (Reverse(request.ns()), request.from, request.socket.inode));
    let slowest = slowest.iter().take(most_slow).map(|request| SlowRow::new(request, &directory));
    let mut holdups = Vec::from_iter(holdups.into_values());
    holdups.sort_by_key(|row| Reverse(row.total_ns));
    let evidence = Evidence::of(&tracker.meta);
    Ok(Report { integrity, evidence, rows, holdups, slowest: slowest.collect() })
}

impl AddressRow {
    fn new((role, address): Address, mut times: Times, overlap: Option<Overlap>) -> Self {
        if overlap.is_some() {
            times = Times { handshakes: times.handshakes, ..Times::default() };
        }
        times.exact.sort_unstable();
        let Histogram { len, total, max, .. } = times.histogram;
        Self {
            role,
            address,
            requests: overlap.is_none().then_some(len),
            p50_ns: times.percentile(50),
            p99_ns: times.percentile(99),
            max_ns: (len > 0).then_some(max),
            total_ns: overlap.is_none().then_some(total),
            open: times.open,
            lower_bound: times.open > 0 && times.longest_open_ns == max,
            handshakes: times.handshakes,
            overlap,
        }
    }
}

impl SlowRow {
    fn new(request: &Request, directory: &Directory) -> Self {
        let (role, address) = address_of(&request.socket);
        Self {
            role,
            address,
            thread: directory.thread(request.last.0),
            from_ns: request.from,
            to_ns: request.to,
            duration_ns: request.ns(),
            open: request.is_open,
            handshake: request.is_handshake,
            nagle_ns: request.nagle_ns,
            retransmits: request.retransmits,
        }
    }
}
