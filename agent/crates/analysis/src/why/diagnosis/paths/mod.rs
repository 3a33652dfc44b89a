//! Walks the critical path of some work, and finds what each stretch of it is to be put down to.

mod charging;

use ktrail_trace::{Behind, Holdup, MILLISECOND, Serial, SocketRole, StackId, Time, Traits};

use super::{
    blame::{Awaiting, Blame, DeadlockLink, Guard, Hold, Holder, InKernel, Ledger, Rest, Side},
    facts::Facts,
    timeline::Raster,
    traffic::Outcall,
    waits::{Ending, Wait, peer},
};
use crate::{
    requests::Request,
    why::{
        Cause, Place, Subject,
        journal::Segment,
        situation::Connection,
        walk::{Link, Stretch, Walk},
    },
};

/// A cycle of waits is a deadlock if none of them ends, and it has lasted this long.
const DEADLOCK_NS: u64 = 200 * MILLISECOND;
/// A path is followed through this many traced services.
const MAX_TIERS: u8 = 8;
/// This many of the replies that a thread read last are candidates for the one that it awaited.
const MAX_CANDIDATES: usize = 8;

/// What a walk explains.
#[derive(Clone, Copy)]
pub enum Work {
    /// All of a thread's time.
    Life,
    /// The time in which a thread is trying to go on.
    Busy,
    Request(Serving),
}

#[derive(Clone, Copy)]
pub struct Serving {
    connection: Connection,
    /// When the request was first read.
    received: Time,
    /// From then on one thread had it, so that thread's waits are the request's own.
    has_own_thread: bool,
    /// If it was never answered, when the last of it was read.
    abandoned: Option<Time>,
}

/// One walk, or a part of one.
#[derive(Clone)]
struct Errand {
    work: Work,
    /// How many like it the walk stands for.
    weight: f64,
    /// That of the whole work.
    length: u64,
    /// The lock that the path went through before this part.
    lock: Option<Passed>,
    tier: u8,
    /// A wait that began before this is counted by another part of the walk.
    counts_from: Time,
}

/// A lock that a path goes through, and the wait for it.
#[derive(Clone)]
struct Passed {
    hold: Hold,
    waiter: Serial,
    since: Time,
    length: u64,
    stack: Option<StackId>,
}

/// A stretch that is about to be entered.
struct Entry {
    thread: Serial,
    from: Time,
    to: Time,
    /// The whole wait, or stretch of running, that it is part of.
    whole: (Time, Time),
    lock: Option<Passed>,
}

/// What let an event loop go on with a request. Its earlier waits, which other clients happened to
/// end, were for the same thing.
#[derive(Clone)]
enum Resumer {
    Thread(Serial),
    Ending(Ending),
}

pub struct Paths<'f, 'a, B> {
    pub facts: &'f Facts<'a, B>,
    pub ledger: Ledger,
    /// Set where the path is to be drawn.
    pub raster: Option<Raster>,
}

impl Passed {
    fn new(guard: Guard, holder: Holder, wait: &Wait) -> Self {
        let Segment { from, to, stack, .. } = wait.segment;
        Self {
            hold: Hold { guard, holder },
            waiter: wait.thread,
            since: from,
            length: to.since(from),
            stack,
        }
    }
}

impl<'f, 'a, B: AsRef<[u8]>> Paths<'f, 'a, B> {
    pub fn new(facts: &'f Facts<'a, B>) -> Self {
        Self { facts, ledger: Ledger::default(), raster: None }
    }

    pub fn add(&mut self, subject: Subject, work: Work) {
        self.ledger.walks += 1;
        self.walk(
            subject,
            &Errand {
                work,
                weight: 1.0,
                length: subject.to.since(subject.from),
                lock: None,
                tier: 0,
                counts_from: Time(0),
            },
        );
    }

    /// `has_own_thread` says that the service gives each request to one thread.
    pub fn add_request(&mut self, request: &Request, weight: f64, has_own_thread: bool) {
        self.ledger.walks += 1;
        let serving = Serving {
            connection: Connection::of(&request.socket),
            received: request.first.1,
            has_own_thread: has_own_thread && request.first.0 == request.last.0,
            abandoned: request.is_open.then_some(request.last.1),
        };
        let errand = Errand {
            work: Work::Request(serving),
            weight,
            length: request.ns(),
            lock: None,
            tier: 0,
            counts_from: Time(0),
        };
        let (thread, to) = (request.last.0, request.to);
        let sent = Time(to.0.saturating_sub(request.nagle_ns)).max(request.from);
        if sent < to {
            let blame =
                Blame::Network { holdup: Holdup::Nagle, address: request.socket.service().clone() };
            let entry = Entry { thread, from: sent, to, whole: (sent, to), lock: None };
            self.charge(&errand, &entry, blame.into(), None);
        }
        self.walk(Subject { thread, from: request.from, to: sent }, &errand);
    }

    fn walk(&mut self, subject: Subject, errand: &Errand) {
        let (mut walk, mut resumer) = (Walk::new(self.facts.segments, subject), None);
        while let Some(Stretch { thread, from, segment }) = walk.stretch() {
            let whole = segment.map_or((from, walk.now), |segment| (segment.from, segment.to));
            let lock = self.last_lock(&walk.chain, errand);
            let mut entry = Entry { thread, from, to: walk.now, whole, lock };
            if let Some(call) = self.awaited_call(&walk, &entry, errand) {
                self.pass_call(&mut walk, call, &Errand { lock: entry.lock, ..errand.clone() });
                continue;
            }
            match segment.map(|segment| (segment, segment.cause)) {
                None | Some((_, Cause::Unknown)) => {
                    self.charge(errand, &entry, Blame::Unknown.into(), None);
                }
                Some((_, Cause::Running(_))) => self.charge_running(errand, &entry),
                Some((segment, &Cause::Runnable(behind))) => {
                    // To wake a CPU when the disk is done is part of the wait for the disk.
                    let woken = walk.earlier(segment).filter(|_| behind == Behind::IdleExit);
                    let wait = woken.and_then(|it| Wait::of(thread, it));
                    let ending =
                        wait.and_then(|it| self.facts.kernel_ending(&it, it.segment.from, from));
                    match ending.zip(woken).filter(|it| it.0.blame.is_io()) {
                        Some((ending, woken)) => {
                            entry.whole = (woken.from, woken.to);
                            self.charge(errand, &entry, ending, woken.stack);
                        }
                        None => self.charge_runnable(errand, &entry, segment, behind),
                    }
                }
                Some((segment, Cause::Blocked { .. })) => {
                    let Some(wait) = Wait::of(thread, segment) else { break };
                    if !self.charge_wait(&mut walk, &mut entry, &wait, errand, &mut resumer) {
                        continue;
                    }
                }
            }
            walk.now = entry.from;
        }
    }

    /// The lock nearest to the end of the chain. Its holder is the one who is really in the way.
    fn last_lock(&self, chain: &[Link], errand: &Errand) -> Option<Passed> {
        let wait_at = |at: usize| Wait::of(chain.get(at)?.thread, chain.get(at + 1)?.ended?);
        let is_inferred = |at: usize| {
            wait_at(at)
                .is_some_and(|wait| self.facts.is_between_servers(&wait, chain[at + 1].thread))
        };
        let begins_with_lock = matches!(errand.work, Work::Request(serving)
            if serving.has_own_thread && wait_at(0).is_some_and(|it| it.segment.from >= serving.received))
            && is_inferred(0);
        let last = (0..chain.len().saturating_sub(1)).rev().find_map(|at| {
            let wait = wait_at(at)?;
            let inferred = || (begins_with_lock && is_inferred(at)).then_some(Guard::Inferred);
            let guard = self.facts.guard(&wait).or_else(inferred)?;
            // In a queue for one lock, the wait that counts is the first thread's.
            let first = wait_at(0).filter(|first| {
                self.facts.guard(first).or(begins_with_lock.then_some(Guard::Inferred)).as_ref()
                    == Some(&guard)
            });
            Some(Passed::new(guard, Holder::Traced(chain[at + 1].thread), &first.unwrap_or(wait)))
        });
        last.or_else(|| errand.lock.clone())
    }

    /// The call to a dependency whose reply let the request go on. An event loop does other work
    /// meanwhile, so its own states do not show that wait.
    fn awaited_call(&self, walk: &Walk<B>, entry: &Entry, errand: &Errand) -> Option<&'f Outcall> {
        let Work::Request(serving) = errand.work else { return None };
        let floor = walk.chain.last()?.floor.max(serving.received);
        let calls = self.facts.traffic.outcalls(entry.thread, entry.from, entry.to);
        // A thread that never paused was not held up by the call, but by its own work.
        let paused = |call: &&Outcall| {
            let mut segments = self.facts.segments.between(entry.thread, call.from, call.to);
            segments.any(|segment| matches!(segment.cause, Cause::Blocked { .. }))
        };
        let inside = |call: &&Outcall| call.from >= floor && call.from < call.to;
        calls.take(MAX_CANDIDATES).filter(inside).find(paused).filter(|_| errand.tier < MAX_TIERS)
    }

    /// Explains the time since `call` was sent, and moves the walk there.
    fn pass_call(&mut self, walk: &mut Walk<'a, B>, call: &Outcall, errand: &Errand) {
        let Some(&Link { thread, floor, .. }) = walk.chain.last() else { return };
        let (from, to, connection) = (call.from, call.to, Connection::of(&call.socket));
        let after = Errand { tier: MAX_TIERS, counts_from: to, ..errand.clone() };
        self.walk(Subject { thread, from: to, to: walk.now }, &after);

        let holdup = self.facts.traffic.holdup(connection, from, to);
        let mut waits = self.facts.segments.between(thread, from, to).take(MAX_CANDIDATES);
        let waker = waits.find_map(|it| it.waker.filter(|_| it.connection == connection));
        match waker.filter(|&(waker, _)| holdup.is_none() && self.facts.is_traced(waker)) {
            Some((thread, _)) => {
                let serving =
                    Serving { connection, received: from, has_own_thread: true, abandoned: None };
                let inner = Errand {
                    work: Work::Request(serving),
                    tier: errand.tier + 1,
                    ..errand.clone()
                };
                self.walk(Subject { thread, from, to }, &inner);
            }
            None => {
                let address = call.socket.service().clone();
                let mut ending = holdup.map_or_else(
                    || {
                        peer(
                            &call.socket,
                            if call.is_open && to < self.facts.tracker.now {
                                Side::NoReply
                            } else {
                                Side::Reply
                            },
                        )
                    },
                    |holdup| Blame::Network { holdup, address }.into(),
                );
                let waker =
                    waker.filter(|it| self.facts.thread(it.0).is_some_and(|it| !it.is_kernel));
                ending.other = waker.map(|it| self.facts.process_label(it.0)).or(ending.other);
                let mut waits = self.facts.segments.between(thread, from, to).take(MAX_CANDIDATES);
                let own_wait = waits.find(|it| {
                    it.connection == connection
                        && Wait::of(thread, *it).is_some_and(|it| !it.is_in(Traits::EPOLLS))
                });
                // The requests that queued behind this call know it by that wait.
                let whole = (own_wait.map_or(from, |wait| wait.from), to);
                let entry = Entry { thread, from, to, whole, lock: errand.lock.clone() };
                self.charge(errand, &entry, ending, own_wait.and_then(|it| it.stack));
            }
        }
        walk.now = from;
        if call.sender != thread && self.facts.is_traced(call.sender) {
            walk.go_to(Link { thread: call.sender, floor, ended: None });
        }
    }

    /// False if the walk has gone on to another thread instead. `entry` may be shortened.
    fn charge_wait(
        &mut self,
        walk: &mut Walk<'a, B>,
        entry: &mut Entry,
        wait: &Wait<'a>,
        errand: &Errand,
        resumer: &mut Option<(Serial, Resumer)>,
    ) -> bool {
        let (facts, stack) = (self.facts, wait.segment.stack);
        if matches!(errand.work, Work::Busy) && walk.chain.len() == 1 && !facts.is_work(wait) {
            let rest = Rest { thread: wait.thread, place: wait.place, object: wait.file() };
            self.ledger.rests.add(rest, entry.to.since(entry.from));
            return true;
        }
        if let Some(ending) = facts.kernel_ending(wait, wait.segment.from, wait.segment.to) {
            let place = match wait.place {
                Place::Call(call) => InKernel::Call(call),
                _ => InKernel::PageFaults,
            };
            let (amount, ns) = self.charge(errand, entry, ending, stack);
            amount.in_kernel.add(place, ns);
            return true;
        }
        let mut next = match facts.successor(wait, entry.to) {
            Some(thread) => Resumer::Thread(thread),
            None => Resumer::Ending(facts.ending(wait)),
        };
        if entry.lock.is_none() && is_for_another_client(wait, errand) {
            let known = resumer.as_ref().filter(|known| known.0 == wait.thread);
            let parked = Blame::Parked { place: wait.place, runtime: facts.runtime(wait.thread) };
            next = known.map_or(Resumer::Ending(parked.into()), |known| known.1.clone());
        } else if wait.is_in(Traits::EPOLLS | Traits::POLLS) {
            *resumer = Some((wait.thread, next.clone()));
        }
        // A runtime's event loop has timers for many tasks. One is the request's own if it took most of it.
        if let (
            Resumer::Ending(Ending { blame: blame @ Blame::Sleep { .. }, .. }),
            Work::Request(_),
        ) = (&mut next, errand.work)
            && wait.is_in(Traits::EPOLLS)
            && let runtime @ Some(_) = facts.runtime(wait.thread)
            && entry.to.since(entry.from) < errand.length / 2
        {
            *blame = Blame::Parked { place: wait.place, runtime };
        }
        let guard = facts.guard(wait);
        let ending = match next {
            // It may be for a lock, even for the one that this thread is taken to hold.
            Resumer::Thread(_) if guard.is_none() && facts.is_call_lost(wait.place) => {
                entry.lock.iter_mut().for_each(|lock| lock.hold.holder = Holder::Unknown);
                Blame::Unknown.into()
            }
            Resumer::Thread(_)
                if let Some((_, at)) = wait.segment.waker
                    && at < entry.to =>
            {
                entry.from = entry.from.max(at);
                self.charge_running(errand, entry);
                return true;
            }
            Resumer::Thread(thread) if walk.follow(wait.segment, thread) => return false,
            Resumer::Thread(thread) => match self.deadlock(&walk.chain, wait, thread) {
                Some(links) => {
                    entry.lock = None;
                    self.charge(errand, entry, Blame::Deadlock(links).into(), stack);
                    return true;
                }
                None => facts.ending(wait),
            },
            Resumer::Ending(ending) => ending,
        };
        let is_nameless_lock = matches!(ending.blame, Blame::Parked { runtime: None, .. })
            && facts.signs(stack).mentions_lock;
        match guard.or(is_nameless_lock.then_some(Guard::Inferred)) {
            Some(guard) => {
                entry.lock = Some(Passed::new(guard.clone(), facts.holder(wait), wait));
                self.charge(errand, entry, Blame::Lock(guard).into(), None);
            }
            // An event loop waits for every peer in the same place.
            None if entry.lock.is_none() && wait.is_in(Traits::EPOLLS) && wait.is_on_socket() => {
                self.charge(errand, entry, ending, None);
            }
            None => _ = self.charge(errand, entry, ending, stack),
        }
        true
    }

    /// The cycle from `first` to the thread of `last`, which waits for `first`, if it never ends.
    fn deadlock(&self, chain: &[Link], last: &Wait, first: Serial) -> Option<Vec<DeadlockLink>> {
        let cycle = &chain[chain.iter().position(|link| link.thread == first)?..];
        let earlier = cycle.windows(2).map(|pair| Wait::of(pair[0].thread, pair[1].ended?));
        let link = |wait: Option<Wait>| {
            let (wait, Segment { from, to, details, .. }) = (wait?, wait?.segment);
            let awaited = self.facts.guard(&wait).map(Awaiting::Lock);
            let awaited = awaited.unwrap_or_else(|| Awaiting::Call(wait.place, wait.file()));
            let is_for_ever =
                !details.is_woken && !details.is_timed && to.since(from) >= DEADLOCK_NS;
            is_for_ever.then_some(DeadlockLink { thread: wait.thread, awaited })
        };
        let mut links: Vec<_> = earlier.chain([Some(*last)]).map(link).collect::<Option<_>>()?;
        let eldest = (0..links.len()).min_by_key(|&at| links[at].thread)?;
        links.rotate_left(eldest);
        Some(links)
    }
}

/// Whether a wait on a request's path was ended by a client that has nothing to do with it.
fn is_for_another_client(wait: &Wait, errand: &Errand) -> bool {
    let (Work::Request(serving), Some(socket)) = (errand.work, wait.resource()) else {
        return false;
    };
    // Its own client has only given up.
    let is_close = serving.abandoned.is_some_and(|read| wait.segment.from >= read);
    matches!(socket.role, SocketRole::Server | SocketRole::Listener)
        && (wait.segment.connection != serving.connection || is_close)
        && wait.is_in(Traits::EPOLLS | Traits::POLLS)
        && wait.segment.to > serving.received
}
