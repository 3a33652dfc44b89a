//! Requests that were read before the trace began, and have no reply in it.
//!
//! A hung service looks like this, and so do long polls and clients that only send. The trace does
//! not show which thread has such a request, so this never makes a finding.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ktrail_trace::{Name, Traits};

use super::{
    blame::{Amount, Blame, Side},
    facts::Facts,
    phrases::{chain, in_call, optional},
    waits::Wait,
};
use crate::units::counted;

pub struct Overdue {
    /// `3 connections to ADDRESS have ...`.
    pub connections: String,
    /// Where the threads wait that may have those requests, if there is one for each.
    pub threads: Option<String>,
}

impl<B: AsRef<[u8]>> Facts<'_, B> {
    /// Those of the address that has the most.
    pub fn overdue(&self) -> Option<Overdue> {
        let mut counts: HashMap<&Name, u64> = HashMap::default();
        self.traffic.overdue.values().for_each(|it| *counts.entry(&it.0).or_default() += 1);
        let (address, count) =
            counts.into_iter().max_by_key(|&(address, count)| (count, address))?;
        let holders = self.traffic.overdue.values().filter(|it| it.0 == *address);
        let processes = HashSet::from_iter(holders.map(|it| it.1));

        let mut alike: BTreeMap<_, Amount> = BTreeMap::new();
        for thread in
            self.threads().into_iter().filter(|&it| processes.contains(&self.process_of(it)))
        {
            let life = &self.segments.lives[&thread];
            let last = self.segments.between(thread, life.from, life.to).next();
            let Some(wait) = last.and_then(|segment| Wait::of(thread, segment)) else { continue };
            let ns = wait.segment.to.since(wait.segment.from);
            let is_idle = wait.is_in(Traits::FUTEX) && self.guard(&wait).is_none()
                || matches!(
                    self.ending(&wait).blame,
                    Blame::Listening | Blame::Peer { side: Side::Client, .. }
                )
                || wait.is_in(Traits::EPOLLS | Traits::POLLS)
                    && self.process(thread).is_some_and(|it| it.listens);
            if ns >= self.duration_ns() / 2 && !is_idle {
                let amount =
                    alike.entry((wait.place, self.own_function(wait.segment.stack))).or_default();
                amount.ns += ns;
                amount.threads.add(thread, ns);
                wait.segment.stack.into_iter().for_each(|stack| amount.stacks.add(stack, ns));
            }
        }
        let matching = alike.iter().find(|it| it.1.threads.ranked().len() as u64 == count);
        let threads = matching.map(|((place, _), amount)| {
            let functions = optional(", in ", chain(&self.site(amount)));
            format!("{} waited{}{functions}.", self.threads_of(amount), in_call(*place))
        });
        let connections = format!(
            "{} to {address} got no reply to bytes sent before the trace",
            counted(count, "connection")
        );
        Some(Overdue { connections, threads })
    }
}
