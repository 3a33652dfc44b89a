//! Holds the requests that are served against the rules, when they end and while they last.

use foldhash::HashMap;
use ktrail_trace::{Delay, SECOND, Serial, SocketRole, Time, Tracker};

use super::{Doing, Firing, Sighting, Triggers, Wait, rule::is_named_address};
use crate::requests::{Request, Requests};

/// A slow request that has not been seen for this long will not be seen again.
const MEMORY: u64 = 5 * SECOND;

#[derive(Default)]
pub struct SlowRequests {
    pub fold: Requests,
    /// The lowest limit of the rules on requests.
    pub limit_ns: u64,
    /// Those over that limit which have ended since the last scan.
    pub ended: Vec<Request>,
    /// By rule and the time of arrival, which a request keeps when it is accepted or read: when it
    /// was first and last seen to break the rule.
    noticed: HashMap<(usize, Time), (Time, Time)>,
}

impl SlowRequests {
    pub fn new(limit_ns: u64) -> Self {
        Self { limit_ns, ..Self::default() }
    }

    /// The fold, and what to give it for the requests that it finds.
    #[inline]
    pub fn parts(&mut self) -> (&mut Requests, impl FnMut(Request)) {
        let Self { fold, limit_ns, ended, .. } = self;
        (fold, |request: Request| ended.extend((request.ns() > *limit_ns).then_some(request)))
    }
}

impl Triggers {
    /// `is_scan` adds the requests that are in progress to those that have ended.
    pub(super) fn judge_requests(&mut self, tracker: &Tracker, is_scan: bool) {
        let Some(mut slow) = self.requests.take() else { return };
        let ended = std::mem::take(&mut slow.ended).into_iter().map(|request| (request, true));
        let mut lasting = Vec::new();
        if is_scan {
            lasting = slow.fold.in_progress(tracker.now, slow.limit_ns);
            slow.noticed.retain(|_, seen| tracker.now.since(seen.1) < MEMORY);
        }
        for (request, has_ended) in ended.chain(lasting.into_iter().map(|request| (request, false)))
        {
            if request.socket.role == SocketRole::Server
                && Some(request.pid) != self.agent
                && !slow.fold.is_overlapping(&request.socket)
            {
                self.judge_request(&request, has_ended, &mut slow.noticed, tracker);
            }
        }
        self.requests = Some(slow);
    }

    fn judge_request(
        &mut self,
        request: &Request,
        has_ended: bool,
        noticed: &mut HashMap<(usize, Time), (Time, Time)>,
        tracker: &Tracker,
    ) {
        let &Request { from, to, pid, tid, .. } = request;
        let (now, whole, address) = (tracker.now, !request.is_open, request.socket.service());
        let wait = Sighting {
            doing: Doing::Serving,
            from,
            to,
            excused_ns: 0,
            whole,
            over: whole || has_ended,
        };
        let delay = || {
            let comm =
                tracker.latest(tid).map(|(_, comm)| comm.unicode().into()).unwrap_or_default();
            let doing = format!("had a request to {}", address.unicode());
            Delay { pid, tid, comm, doing, from, to, whole }
        };
        // The thread that answers may not be the one that had the request when it fired.
        if let Some(firing) = &mut self.firing
            && (firing.wait.doing, firing.wait.from) == (Doing::Serving, from)
        {
            (firing.wait, firing.delay) = (wait, delay());
        }
        for index in 0..self.rules.len() {
            let (rule, count) = &mut self.rules[index];
            let Wait::Request(named) = &rule.wait else { continue };
            if request.ns() <= rule.limit_ns
                || named.as_ref().is_some_and(|it| !is_named_address(it, address))
            {
                continue;
            }
            let seen = noticed.entry((index, from)).or_insert_with(|| {
                *count += 1;
                (to, now)
            });
            seen.1 = now;
            if self.is_next(&wait, seen.0) {
                let (thread, delay) = (Serial::default(), delay());
                self.firing = Some(Firing { rule: index, at: to, thread, wait, delay });
            }
            if has_ended {
                noticed.remove(&(index, from));
            }
        }
    }
}
