//! Enters a stretch of a path in the ledger, scaled to the work that its walk stands for.

use ktrail_trace::{Behind, MILLISECOND, Reason, StackId};

use super::{Entry, Errand, Paths, Work};
use crate::why::{
    diagnosis::{
        blame::{Amount, Blame, Charge, InKernel},
        counting::Sighting,
        waits::Ending,
    },
    journal::Segment,
};

/// Waking a thread on an idle CPU takes up to this long, and is a cost of running.
const WAKING_NS: u64 = MILLISECOND;

impl<B: AsRef<[u8]>> Paths<'_, '_, B> {
    /// Each sample has an equal part of the stretch, and tells what that part was for.
    pub(super) fn charge_running(&mut self, errand: &Errand, entry: &Entry) {
        let (facts, mut ns) = (self.facts, entry.to.since(entry.from));
        let Some(vitals) = facts.thread(entry.thread) else {
            self.charge(errand, entry, Blame::Running.into(), None);
            return;
        };
        if let Some((reclaim_ns, cgroup)) = vitals.reclaim_in(entry.from, entry.to) {
            let cgroup = Some(cgroup.clone()).filter(|cgroup| !cgroup.is_empty());
            self.enter(
                errand,
                entry,
                Blame::Memory { reason: Reason::Reclaim, cgroup },
                reclaim_ns,
            );
            ns -= reclaim_ns;
        }
        let samples = vitals.samples_for(entry.from, entry.to);
        if samples.is_empty() {
            self.enter(errand, entry, Blame::Running, ns);
        }
        for (done, sample) in samples.iter().enumerate() {
            let part = ns / (samples.len() - done) as u64;
            ns -= part;
            let signs = facts.signs(Some(sample.stack));
            let blame = match signs.is_swapping {
                true => Blame::Memory { reason: Reason::Swap, cgroup: vitals.limiting_cgroup() },
                false => signs.collector.map_or(Blame::Running, Blame::Collect),
            };
            let (amount, part) = self.enter(errand, entry, blame, part);
            amount.stacks.add(sample.stack, part);
            let fault = signs.is_faulting.then_some(InKernel::PageFaults);
            sample
                .call
                .map(InKernel::Call)
                .or(fault)
                .into_iter()
                .for_each(|it| amount.in_kernel.add(it, part));
        }
    }

    pub(super) fn charge_runnable(
        &mut self,
        errand: &Errand,
        entry: &Entry,
        segment: Segment,
        behind: Behind,
    ) {
        let (facts, mut stack) = (self.facts, None);
        let is_brief = segment.to.since(segment.from) <= WAKING_NS;
        let ending = match (behind, segment.waker) {
            (Behind::Quota, _) => {
                let own = || facts.directory.thread(entry.thread).label.cgroup.clone();
                Blame::Quota { cgroup: segment.details.subject.clone().or_else(own) }.into()
            }
            (Behind::Hypervisor, _) => Blame::Steal.into(),
            (_, Some((rival, _))) if facts.is_tracer(rival) => Blame::Tracer.into(),
            (_, Some((rival, _))) => {
                let samples = facts.thread(rival).map(|it| it.samples_for(entry.from, entry.to));
                stack = samples.and_then(|samples| Some(samples.get(samples.len() / 2)?.stack));
                match facts.signs(stack).collector {
                    Some(runtime) if facts.process_of(rival) == facts.process_of(entry.thread) => {
                        Blame::Collect(runtime).into()
                    }
                    _ => {
                        let other = facts.process_label(rival);
                        Ending {
                            blame: Blame::CpuWait { rival: Some(other.comm.clone()) },
                            other: Some(other),
                        }
                    }
                }
            }
            _ if is_brief => return self.charge_running(errand, entry),
            _ => Blame::CpuWait { rival: None }.into(),
        };
        self.charge(errand, entry, ending, stack);
    }

    pub(super) fn charge(
        &mut self,
        errand: &Errand,
        entry: &Entry,
        ending: Ending,
        stack: Option<StackId>,
    ) -> (&mut Amount, u64) {
        let (amount, ns) = self.enter(errand, entry, ending.blame, entry.to.since(entry.from));
        stack.into_iter().for_each(|stack| amount.stacks.add(stack, ns));
        ending.other.into_iter().for_each(|other| amount.others.add(other, ns));
        (amount, ns)
    }

    /// Enters `ns` of the stretch. Returns its sum, and `ns` as it was scaled.
    fn enter(
        &mut self,
        errand: &Errand,
        entry: &Entry,
        blame: Blame,
        ns: u64,
    ) -> (&mut Amount, u64) {
        let (walk, scaled) = (self.ledger.walks, (ns as f64 * errand.weight).round() as u64);
        let queued = match errand.work {
            Work::Request(serving) if errand.tier == 0 => {
                serving.received.min(entry.to).since(entry.from)
            }
            _ => 0,
        };
        let may_be_shared = !matches!(errand.work, Work::Life);
        let add = |amount: &mut Amount, thread, since, length: u64, weight: Option<f64>| {
            amount.ns += scaled;
            amount.queued_ns +=
                (scaled as f64 * queued as f64 / entry.to.since(entry.from).max(1) as f64) as u64;
            amount.threads.add(thread, scaled);
            if let Some(weight) = weight.filter(|_| since >= errand.counts_from) {
                amount.waits.add(
                    walk,
                    (thread, since),
                    Sighting { ns: length, weight },
                    may_be_shared,
                );
            }
        };
        if let Some(lock) = &entry.lock {
            let amount = self.ledger.waiters.entry(lock.hold.guard.clone()).or_default();
            add(amount, lock.waiter, lock.since, lock.length, Some(errand.weight));
            lock.stack.into_iter().for_each(|stack| amount.stacks.add(stack, scaled));
        }
        self.ledger.walked_ns += scaled;
        let hold = entry.lock.as_ref().map(|lock| lock.hold.clone());
        let is_wait = !matches!(blame, Blame::Running);
        let charge = Charge { thread: entry.thread, blame, hold };
        if let Some(raster) = &mut self.raster {
            raster.add(entry.from, entry.to, ns, &charge);
        }
        let amount = self.ledger.charges.entry(charge).or_default();
        // The very end of an idle wait lies in the request that ends it, and counts as no wait.
        let length = entry.whole.1.since(entry.whole.0);
        // A wait that the request queued behind is another request's, and is scaled with that one.
        let is_anothers = queued >= entry.to.since(entry.from) || entry.lock.is_some();
        let weight = if is_anothers { 1.0 } else { errand.weight };
        add(
            amount,
            entry.thread,
            entry.whole.0,
            length,
            (is_wait && ns >= length / 100).then_some(weight),
        );
        (amount, scaled)
    }
}
