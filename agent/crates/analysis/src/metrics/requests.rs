//! Running histograms of requests by address, with a cap on how many there are.

use foldhash::HashMap;
use ktrail_trace::{Call, Event, Name, Outcome, SocketRole, Thread, Time, Tracker};

use super::{Durations, STALE_AFTER, SWEEP_INTERVAL};
use crate::requests::{Request, Requests};

/// For each role, so that a client of many addresses cannot crowd out those that are served.
const MAX_ADDRESSES: usize = 100;

#[derive(Clone)]
pub struct RequestRow {
    pub role: SocketRole,
    pub address: String,
    pub durations: Durations,
}

#[derive(Default)]
pub struct RequestMetrics {
    fold: Requests,
    /// What the fold has found in this batch of events.
    found: Vec<Request>,
    served: Table,
    called: Table,
    swept: Time,
}

#[derive(Default)]
struct Table {
    /// With when each last changed.
    named: HashMap<Name, (Durations, Time)>,
    other: Option<Durations>,
}

impl RequestMetrics {
    #[inline]
    pub(super) fn event(&mut self, event: &Event, tracker: &Tracker) {
        self.fold.event(event, tracker, &mut |request| self.found.push(request));
    }

    #[inline]
    pub(super) fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) {
        self.fold.call_ended(thread, call, outcome, &mut |request| self.found.push(request));
    }

    pub(super) fn batch_ended(&mut self, now: Time) {
        for request in self.found.drain(..) {
            if request.is_handshake || self.fold.is_overlapping(&request.socket) {
                continue;
            }
            let is_served = request.socket.role == SocketRole::Server;
            let Table { named, other } =
                if is_served { &mut self.served } else { &mut self.called };
            let address = request.socket.service();
            if named.len() < MAX_ADDRESSES || named.contains_key(address) {
                let (durations, changed) = named.entry(address.clone()).or_default();
                durations.observe(request.ns());
                *changed = now;
            } else {
                other.get_or_insert_default().observe(request.ns());
            }
        }
        if now.since(self.swept) >= SWEEP_INTERVAL {
            self.swept = now;
            for named in [&mut self.served.named, &mut self.called.named] {
                if named.len() >= MAX_ADDRESSES {
                    named.retain(|_, (_, changed)| now.since(*changed) < STALE_AFTER);
                }
            }
        }
    }

    /// By role, and then by address.
    pub fn rows(&self) -> Vec<RequestRow> {
        let mut rows = Vec::new();
        for (role, table) in
            [(SocketRole::Server, &self.served), (SocketRole::Client, &self.called)]
        {
            let named =
                table.named.iter().map(|(address, row)| (address.multiline().into(), &row.0));
            for (address, durations) in
                named.chain(table.other.iter().map(|it| ("(other)".into(), it)))
            {
                rows.push(RequestRow { role, address, durations: durations.clone() });
            }
        }
        rows.sort_by(|a, b| (a.role, &a.address).cmp(&(b.role, &b.address)));
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        metrics::Metrics,
        requests::tests::{Traffic, socket},
    };

    #[test]
    fn addresses_past_the_cap_are_summed_up() {
        let (mut traffic, mut metrics) = (Traffic::new(SocketRole::Client), Metrics::new(0));
        for port in 0..MAX_ADDRESSES as u64 + 3 {
            traffic.socket = socket(SocketRole::Client, port);
            std::sync::Arc::make_mut(&mut traffic.socket).remote =
                Name::new(format!("10.0.0.1:{port}"));
            traffic
                .send(port * 10, 9)
                .receive(port * 10 + 5, port * 10 + 5, 9)
                .close(port * 10 + 6);
        }
        traffic.script.replay(&mut metrics);
        let rows = metrics.requests.rows();
        assert_eq!(rows.len(), MAX_ADDRESSES + 1);
        assert_eq!((&*rows[0].address, rows[0].durations.sum_ns), ("(other)", 15_000));
    }
}
