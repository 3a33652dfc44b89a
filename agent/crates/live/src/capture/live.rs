//! The running capture as a source. It drains the rings in rounds, on a timer.

use std::{
    collections::VecDeque,
    fs, io,
    sync::{Arc, mpsc::Sender},
    thread,
    time::{Duration, SystemTime},
};

use ktrail_common::record;
use ktrail_trace::{
    Cpu, Event, Health, Kind, LossCause, LossCounts, MILLISECOND, Meta, SECOND, Source, Tid, Time,
    store::CallStreams,
};

use super::{
    Error, Gate, Item, Probes, SpaceChange, arch,
    decode::{self, Decoder},
    drain::Drain,
    hotplug::Outage,
    idle::IdleCpus,
    locks::Look,
    losses,
    ring::Ring,
    sleepers::SleepingStack,
    sockets::CensusTaker,
};

/// Few enough events to stay in the cache until their consumer has seen them.
pub const BATCH: usize = 1024;
/// At most 8 MB of stacks.
const BATCH_WITH_STACKS: usize = 256;
/// Allows for CPUs whose clocks or stores trail a little.
const SLACK: u64 = MILLISECOND;
/// The least time between two listings of the threads.
const SNAPSHOT_INTERVAL: u64 = SECOND;
/// The least time between two searches for threads that are still in epoll, poll or select.
const POLL_SEARCH_INTERVAL: u64 = 250 * MILLISECOND;
/// A search visits every thread of the machine, and may take one part in this many of the time.
const POLL_SEARCH_SHARE: u64 = 200;

/// What comes from outside the rings, and is merged with them by time.
enum Aside {
    Task(Box<record::Task>),
    Loss(Event),
    /// An event of no thread.
    Global(Kind),
    Change(SpaceChange),
    Look(Look),
    Sleeper(SleepingStack),
}

pub struct Live {
    probes: Probes,
    meta: Meta,
    drain: Drain,
    decoder: Decoder,
    /// In time order.
    asides: VecDeque<(Time, Aside)>,
    /// When the latest round began.
    round: Time,
    health: Health,
    idle_cpus: Option<IdleCpus>,
    in_round: bool,
    in_step: bool,
    last_snapshot: Time,
    next_poll_search: Time,
    /// Loss, or their arrival in the target, has left some threads' states unknown.
    wants_snapshot: bool,
    /// When the gate closed, once the last round has begun.
    end: Option<Time>,
    finished: bool,
    /// Keeps the census of sockets going.
    _census: Option<Sender<()>>,
}

impl Live {
    pub fn start(mut probes: Probes) -> Result<Self, Error> {
        let mut decoder = Decoder::new(
            probes.gate.control()?.ns_level != 0,
            probes.rings.len(),
            probes.options.clone(),
        );
        if let Some(link) = probes.holdings.take() {
            // A command has yet to open anything.
            let is_running = !matches!(probes.options.target, super::Target::Command(_));
            decoder.resources.find_peers(link, is_running);
        }
        let health =
            Health { rings: probes.rings.len(), ring_size: probes.ring_size, ..Health::default() };
        let meta = probes.describe();
        probes.gate.report(health);
        probes.gate.set_open(true)?;
        let mut live = Self {
            drain: Drain::new(std::mem::take(&mut probes.rings), meta.start),
            round: meta.start,
            last_snapshot: meta.start,
            idle_cpus: meta.features.waits.then(|| IdleCpus::start(meta.start)).flatten(),
            next_poll_search: meta.start,
            probes,
            meta,
            decoder,
            asides: VecDeque::new(),
            health,
            in_round: false,
            in_step: false,
            wants_snapshot: false,
            end: None,
            finished: false,
            _census: None,
        };
        if live.meta.partial_syscalls && live.probes.syscall_hooks.are_attached() {
            let attached = Aside::Global(Kind::SyscallProbes { attached: true });
            set_aside(&mut live.asides, live.meta.start, attached);
        }
        live.snapshot()?;
        let census = live.probes.census.take().map(CensusTaker::start).transpose();
        live._census = census.map_err(Error::doing("start a thread"))?;
        Ok(live)
    }

    pub fn gate(&self) -> Arc<Gate> {
        self.probes.gate.clone()
    }

    pub fn unwinds(&self) -> bool {
        self.probes.options.unwinds()
    }

    /// For a reader that only writes a file, and has read nothing yet: most syscalls then go to these
    /// streams, and come as no events. There are none if the calls need the decoder's state.
    pub fn divert_calls(&mut self) -> io::Result<Vec<CallStreams>> {
        let is_plain = !(self.unwinds() || self.meta.partial_syscalls || self.decoder.renumbers());
        if self.meta.features.syscalls && is_plain {
            self.drain.divert_calls()
        } else {
            Ok(Vec::new())
        }
    }

    /// The next batch, or None at the end. A capture that [unwinds](Self::unwinds) must be read
    /// with this, since [`Source::read`] has no place for stacks.
    pub fn read_items(&mut self) -> io::Result<Option<Vec<Item>>> {
        let mut events = Vec::with_capacity(BATCH_WITH_STACKS);
        let mut items = self.read(&mut events)?.then(|| self.decoder.items.take(&mut events));
        items.iter_mut().for_each(|items| self.decoder.python.name(items));
        Ok(items)
    }

    fn snapshot(&mut self) -> Result<(), Error> {
        for task in self.probes.snapshot()? {
            set_aside(&mut self.asides, Time(task.head.ns()), Aside::Task(Box::new(task)));
        }
        (self.last_snapshot, self.wants_snapshot) = (self.probes.gate.now(), false);
        self.probes.list_reasons()?;
        self.search_polls()
    }

    /// Has the probes list what the open waits in epoll, poll and select are for.
    fn search_polls(&mut self) -> Result<(), Error> {
        let began = self.probes.gate.now();
        self.probes.list_open_polls()?;
        let pause = self.probes.gate.now().since(began) * POLL_SEARCH_SHARE;
        self.next_poll_search = began.plus(pause.max(POLL_SEARCH_INTERVAL));
        Ok(())
    }

    /// A ring is drained before a CPU that writes a byte a nanosecond could fill it.
    fn period(&self) -> u64 {
        // A brief process's files must be opened while it lives.
        let longest = if self.unwinds() { 10 } else { 50 };
        u64::from(self.probes.ring_size).clamp(MILLISECOND, longest * MILLISECOND)
    }

    fn poll_overflows(&mut self) {
        self.probes.overflows.poll(|loss| set_aside(&mut self.asides, loss.ts, Aside::Loss(loss)));
    }

    fn drain_perf_events(&mut self) {
        let (Some(events), asides) = (&mut self.probes.perf_events, &mut self.asides) else {
            return;
        };
        let outages = events
            .drain(&self.probes.gate, |ts, change| set_aside(asides, ts, Aside::Change(change)));
        for Outage { from, until, loss } in outages {
            // Mappings went unreported, so /proc is read again both in the outage and after it.
            set_aside(asides, from, Aside::Change(SpaceChange::Gap));
            set_aside(asides, until, Aside::Change(SpaceChange::Gap));
            loss.into_iter().for_each(|loss| set_aside(asides, from, Aside::Loss(loss)));
        }
    }

    /// With [`super::Options::partial_syscalls`], detaches the syscall probes if the agent is so far
    /// behind that their records would soon crowd out the others. A reader that has to stop reading
    /// calls this meanwhile.
    pub fn shed_syscalls(&mut self) {
        if self.probes.syscall_hooks.are_attached()
            && self.drain.rings().any(|ring| ring.is_filling())
        {
            // Only attaching can fail.
            _ = self.switch_syscalls(false);
        }
    }

    /// The event falls where all the probes are attached, and the decoder drops the calls outside.
    fn switch_syscalls(&mut self, attached: bool) -> Result<(), Error> {
        let Probes { syscall_hooks: hooks, ebpf, gate, .. } = &mut self.probes;
        if !self.meta.partial_syscalls || hooks.are_attached() == attached {
            return Ok(());
        }
        if attached {
            hooks.attach(ebpf)?;
        }
        let now = gate.now();
        if !gate.is_closed() {
            set_aside(&mut self.asides, now, Aside::Global(Kind::SyscallProbes { attached }));
        }
        if !attached {
            hooks.detach();
        }
        Ok(())
    }

    fn begin_round(&mut self) -> io::Result<()> {
        let gate = self.gate();
        let wait = self.round.plus(self.period()).since(gate.now());
        self.end = gate.wait(Duration::from_nanos(wait));
        if self.end.is_some() {
            // A probe that had passed the gate finishes.
            thread::sleep(Duration::from_nanos(2 * SLACK));
        } else if let Some(attached) = gate.take_wish_for_syscalls() {
            self.switch_syscalls(attached)?;
        }
        let (before, now) = (self.round, gate.now());
        if let Some(idle) = self.idle_cpus.as_mut().and_then(|cpus| cpus.poll(now, self.end)) {
            set_aside(&mut self.asides, self.end.unwrap_or(now), Aside::Global(idle));
        }
        self.drain.rings().for_each(Ring::refresh);
        self.poll_overflows();
        if let Some(loss) = self.probes.skips.poll(before, now)? {
            set_aside(&mut self.asides, loss.ts, Aside::Loss(loss));
        }
        if self.wants_snapshot
            && !self.asides.iter().any(|aside| matches!(aside.1, Aside::Loss(_) | Aside::Task(_)))
            && self.end.is_none()
            && now.since(self.last_snapshot) >= SNAPSHOT_INTERVAL
        {
            self.snapshot()?;
        }
        if now >= self.next_poll_search && self.end.is_none() {
            self.search_polls()?;
        }
        // Otherwise `sleepers` reads the stacks of all long waits, for their locks too.
        let reads_stacks = self.meta.features.locks || self.meta.features.stacks;
        let waits = self.decoder.locks.look(self.drain.now(), reads_stacks);
        let waits = waits.into_iter().map(Aside::Look);
        let sleepers = self.decoder.sleepers.look(self.drain.now()).into_iter().map(Aside::Sleeper);
        let (looks, taken) = (Vec::from_iter(waits.chain(sleepers)), gate.now());
        // Once the gate has closed, nothing would show that a wait had ended before its look.
        if !looks.is_empty() && gate.wait(Duration::ZERO).is_none() {
            looks.into_iter().for_each(|look| set_aside(&mut self.asides, taken, look));
        }
        self.drain_perf_events();
        self.decoder.resources.begin_round();
        self.drain.begin_round(Time(now.0 - SLACK), self.end);
        (self.round, self.in_round) = (now, true);
        self.health.rounds += 1;
        self.health.own_events = self.probes.overflows.own_events();
        Ok(())
    }

    /// Returns whether the step is complete.
    fn fill(&mut self, batch: &mut Vec<Event>) -> bool {
        let most = if self.unwinds() { BATCH_WITH_STACKS } else { BATCH };
        while let room @ 1.. = most.saturating_sub(self.decoder.items.events() + batch.len()) {
            let until = self.asides.front().map_or(Time::MAX, |aside| aside.0);
            let decode = |cpu, ts, record: &[u8]| self.decoder.decode(cpu, ts, record, batch);
            if !self.drain.run(until, room, decode) {
                break;
            }
            let Some((ts, aside)) =
                self.asides.pop_front_if(|aside| aside.0 <= self.drain.reached())
            else {
                return true;
            };
            self.hand_on(ts, aside, batch);
        }
        false
    }

    fn hand_on(&mut self, ts: Time, aside: Aside, batch: &mut Vec<Event>) {
        let ts = self.drain.pass(ts);
        match aside {
            Aside::Task(task) => self.decoder.task(Cpu(task.cpu as u16), ts, &task, batch),
            Aside::Change(change) => self.decoder.items.push(batch, Item::Change(change)),
            Aside::Look(look) => self.decoder.look(ts, look, batch),
            Aside::Sleeper(stack) => self.decoder.sleeper(ts, stack, batch),
            Aside::Global(kind) => {
                if let Kind::SyscallProbes { attached } = kind {
                    self.decoder.has_syscalls = attached;
                }
                batch.push(Event::global(ts, kind));
            }
            Aside::Loss(loss) => {
                if let Kind::Loss(loss) = &loss.kind {
                    self.decoder.lost(loss, &self.meta);
                }
                self.wants_snapshot = true;
                batch.push(Event { ts, ..loss });
            }
        }
    }

    /// Ends the stream. Whatever is still in the rings is declared lost.
    fn finish(&mut self, end: Time, batch: &mut Vec<Event>) {
        let mut left = LossCounts::default();
        self.drain.abandon(|record| left[decode::class(record)] += 1);
        if left != LossCounts::default() {
            batch.push(losses::event(LossCause::Stopped, None, self.drain.now(), end, left));
        }
        self.poll_overflows();
        while let Some((ts, aside)) = self.asides.pop_front() {
            self.hand_on(ts, aside, batch);
        }
        batch.extend(self.decoder.reasons.disks.end_all(end.max(self.drain.now())));
        batch.push(Event::global(end.max(self.drain.now()), Kind::Tick));
        self.finished = true;
    }
}

fn set_aside(asides: &mut VecDeque<(Time, Aside)>, ts: Time, aside: Aside) {
    asides.insert(asides.partition_point(|earlier| earlier.0 <= ts), (ts, aside));
}

impl Source for Live {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        batch.clear();
        if self.finished {
            return Ok(false);
        }
        if self.probes.gate.is_overdue()
            && let Some(end) = self.probes.gate.wait(Duration::ZERO)
        {
            self.finish(end, batch);
            return Ok(true);
        }
        if !self.in_round {
            self.begin_round()?;
        }
        self.shed_syscalls();
        if !self.in_step {
            self.drain.begin_step(&self.decoder.resources.tickets)?;
        }
        self.in_step = !self.fill(batch);
        self.in_round = self.in_step || !self.drain.end_step();
        // A gap ends when there is room again. Polled later, it would take in the next one, and all
        // that was recorded between them.
        self.poll_overflows();
        self.wants_snapshot |= std::mem::take(&mut self.decoder.saw_arrival);
        if !self.in_round {
            self.probes.gate.report(Health { late: self.drain.late(), ..self.health });
        }
        match self.end {
            _ if self.in_step => {}
            Some(end) if !self.in_round && self.drain.is_empty() => self.finish(end, batch),
            // A file of several streams can be cut only at a step's end.
            _ if !self.in_round || self.drain.diverts_calls() => {
                batch.push(Event::global(self.drain.now(), Kind::Tick));
            }
            _ => {}
        }
        Ok(true)
    }
}

impl Probes {
    /// The description of a trace that would start now.
    pub fn describe(&self) -> Meta {
        let (system, options) = (rustix::system::uname(), &self.options);
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Meta {
            recorder: concat!("ktrail ", env!("CARGO_PKG_VERSION")).into(),
            agent_pid: Some(Tid(std::process::id())),
            arch: arch::NAME.into(),
            kernel: system.release().to_string_lossy().into(),
            host: system.nodename().to_string_lossy().into(),
            boot_id: boot_id.trim().into(),
            cpus: self.present_cpus as u32,
            target: options.target.scope(),
            features: options.features.clone(),
            syscall_filter: options.syscall_filter.as_ref().map(|set| set.list.clone()),
            partial_syscalls: options.partial_syscalls,
            own_packets: options.features.sched,
            resources: true,
            limits: self.lacks.iter().map(|lack| lack.limit).collect(),
            wall_start_ns: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            start: self.gate.now(),
            plain_kmon: false,
            recording_start: None,
            streams: None,
            sparse_streams: false,
            trigger: None,
        }
    }
}
