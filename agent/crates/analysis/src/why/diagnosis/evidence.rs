//! The findings as data, and the rows and tables that support the answer.

use ktrail_trace::Name;

use super::{
    Comparison, ComparisonRow, Example, Finding, FindingKind, Row, ServiceRow,
    blame::{Amount, Awaiting, Blame, Guard, Holder},
    facts::Facts,
    parts::{Group, Holding},
    phrases::{Figures, in_call, optional},
    sentences::in_kernel,
    traffic::{SLOW_NS, stratum_of, stratum_start},
    work::{Case, Explained},
};
use crate::units::counted;

/// A cause of less than this share is left out of the findings and the evidence.
pub const NEGLIGIBLE: f64 = 0.01;
pub const MAX_PARTS: usize = 3;
const MAX_THREADS: usize = 8;
const MAX_SET_ASIDE: usize = 50;

impl<B: AsRef<[u8]>> Facts<'_, B> {
    pub fn finding(&self, group: &Group, whole: u64) -> Option<Finding> {
        let (kind, part) = (group.kind?, group.parts.first()?);
        let holding = part.holders.first();
        let holder = holding.and_then(|it| {
            if let Holder::Traced(thread) = it.holder { Some(thread) } else { None }
        });
        let threads =
            holder.into_iter().chain(part.amount.threads.ranked().into_iter().map(|it| it.0));
        let mut objects = self.objects(&part.blame, &part.amount);
        if let Some(Holding { holder, blame, amount }) = holding {
            objects.extend(if let Holder::Untraced(it) = holder {
                Some(Name::new(it.to_string()))
            } else {
                None
            });
            objects
                .extend(self.objects(blame, amount).into_iter().filter(|_| *blame != part.blame));
        }
        let sites = [Some(&part.amount), holding.map(|it| &it.amount)].into_iter().flatten();
        Some(Finding {
            kind,
            ns: group.ns,
            share: group.ns as f64 / whole.max(1) as f64,
            count: self.count_of(&part.blame, &part.amount),
            text: self.sentences(group, whole).join(" "),
            advice: format!("Try {}.", self.advice(part)),
            threads: threads
                .take(MAX_THREADS)
                .map(|thread| self.directory.thread(thread))
                .collect(),
            objects,
            functions: sites.flat_map(|amount| self.site(amount).functions).collect(),
        })
    }

    pub fn objects(&self, blame: &Blame, amount: &Amount) -> Vec<Name> {
        let lock = |guard: &Guard| match guard {
            Guard::File(file) => file.clone(),
            Guard::Futex(id) => {
                self.directory.locks.get(id).map(|it| (self.name_lock)(it.pid, &it.lock))
            }
            Guard::Inferred => None,
            _ => Some(Name::new(self.guard_name(guard))),
        };
        let named = match blame {
            Blame::Repeat(call) => vec![call.object.clone()],
            Blame::Spawn { .. } => {
                self.brief_programs().into_iter().take(MAX_PARTS).map(|it| Some(it.0)).collect()
            }
            Blame::Compute { program } | Blame::Serial { program } => vec![Some(program.clone())],
            Blame::Quota { cgroup: name }
            | Blame::Memory { cgroup: name, .. }
            | Blame::Sync { file: name }
            | Blame::Fault { file: name }
            | Blame::Peer { address: name, .. } => vec![name.clone()],
            Blame::Disk { file, device, .. } | Blame::SharedDisk { file, device } => {
                vec![file.clone(), device.clone()]
            }
            Blame::Network { address, .. } => vec![Some(address.clone())],
            Blame::Lock(guard) => vec![lock(guard)],
            Blame::Deadlock(links) => {
                Vec::from_iter(links.iter().map(|link| match &link.awaited {
                    Awaiting::Lock(guard) => lock(guard),
                    Awaiting::Call(_, object) => object.clone(),
                }))
            }
            _ => Vec::new(),
        };
        let other = super::phrases::other(amount).map(|other| Name::new(other.to_string()));
        named.into_iter().chain([other]).flatten().collect()
    }

    pub fn rows(&self, group: &Group, whole: u64) -> Vec<Row> {
        let row = |depth, ns, text| Row { kind: group.kind, depth, ns, text };
        if group.kind == Some(FindingKind::Spawn) {
            return vec![row(0, group.ns, self.part_phrase(&group.parts[0], Figures::With))];
        }
        let heading = group.kind.filter(|_| group.parts.len() > 1);
        let mut rows = Vec::from_iter(heading.map(|kind| row(0, group.ns, kind.words().into())));
        let depth = rows.len() as u8;
        let is_notable = |at: usize, ns: u64| at == 0 || ns as f64 >= whole as f64 * NEGLIGIBLE;
        let parts = group.parts.iter().take(MAX_PARTS).enumerate();
        for (at, part) in parts.filter(|(at, part)| is_notable(*at, part.amount.ns)) {
            rows.push(row(depth, part.amount.ns, self.part_phrase(part, Figures::With)));
            if at > 0 {
                continue;
            }
            let holders = part
                .holders
                .iter()
                .take(MAX_PARTS)
                .enumerate()
                .filter(|(at, it)| is_notable(*at, it.amount.ns));
            let holders = holders.map(|(_, it)| (self.holding_phrase(it), it.amount.ns));
            let calls = in_kernel(part).take(2).filter(|it| it.1 >= part.amount.ns / 10);
            let queue = Some(("requests queued behind that".into(), part.amount.queued_ns));
            let queue = queue.filter(|it| it.1 > 0 && it.1 >= part.amount.ns / 10);
            let further = self.further_sites(part).into_iter();
            let further = further.map(|(functions, ns)| (format!("it waited in {functions}"), ns));
            let details =
                holders.chain(self.site_phrase(part)).chain(further).chain(calls).chain(queue);
            rows.extend(details.map(|(text, ns)| row(depth + 1, ns, text)));
        }
        rows
    }

    pub fn set_aside(&self, case: &Case) -> Vec<Row> {
        let known = case.rests.iter().filter(|(rest, _)| !self.is_call_lost(rest.place));
        let rows = known.take(MAX_SET_ASIDE).map(|(rest, sum)| {
            let (who, object) =
                (self.directory.thread(rest.thread), optional(" on ", rest.object.as_ref()));
            let times = optional(", ", (sum.count > 1).then(|| counted(sum.count, "time")));
            Row {
                kind: None,
                depth: 0,
                ns: sum.ns,
                text: format!("{who}{}{object}{times}", in_call(rest.place)),
            }
        });
        rows.collect()
    }

    pub fn service_rows(&self, case: &Case) -> Vec<ServiceRow> {
        let chosen = |address: &Name| match &case.explained {
            Explained::Requests { address: chosen, slow, is_tail } if chosen == address => {
                Some((*slow, *is_tail))
            }
            _ => None,
        };
        // A window around one request cuts all others off.
        let is_one = matches!(case.explained, Explained::Request { .. });
        let mut services = Vec::from_iter(self.traffic.services.iter().filter(|_| !is_one));
        services.sort_by_key(|(address, it)| {
            (chosen(address).is_none(), std::cmp::Reverse(it.times.total), *address)
        });
        let rows = services.into_iter().map(|(address, service)| {
            let slow = chosen(address).filter(|it| it.1).map_or(stratum_of(SLOW_NS), |it| it.0);
            ServiceRow {
                address: address.clone(),
                requests: service.times.len,
                p50_ns: service.times.percentile(50).unwrap_or(0),
                p99_ns: service.times.percentile(99).unwrap_or(0),
                max_ns: service.times.max,
                slow: service.sum_from(slow).count,
                slow_ns: stratum_start(slow),
                unanswered: service.unanswered,
            }
        });
        rows.collect()
    }

    pub fn comparison(&self, case: &Case) -> Option<Comparison> {
        let (Explained::Requests { address, .. }, [typical, slow]) =
            (&case.explained, case.contrast.as_ref()?)
        else {
            return None;
        };
        let mean = |(groups, requests): &(Vec<Group>, u64), kind| {
            groups
                .iter()
                .find(|group| group.kind == kind)
                .map_or(0, |group| group.ns / (*requests).max(1))
        };
        let mut kinds = Vec::from_iter(slow.0.iter().map(|group| group.kind));
        let only_typical =
            Vec::from_iter(typical.0.iter().map(|it| it.kind).filter(|it| !kinds.contains(it)));
        kinds.extend(only_typical);
        let row = |kind| ComparisonRow {
            kind,
            typical_ns: mean(typical, kind),
            slow_ns: mean(slow, kind),
        };
        let slowest = self.traffic.services.get(address)?.slowest()?;
        let tid = self.directory.thread(slowest.last.0).label.tid;
        Some(Comparison {
            rows: kinds.into_iter().map(row).collect(),
            example: Example { tid, from: slowest.from, to: slowest.to },
        })
    }
}
