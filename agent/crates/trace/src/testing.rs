//! Made-up traces for tests.

use std::{io, sync::Arc};

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::*;

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x6b74_7261),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The x86-64 call with this name.
pub fn syscall(name: &str) -> Syscall {
    Syscall::all_named().find(|call| call.known_name() == Some(name)).unwrap()
}

/// The state of an ordinary sleep.
pub const ASLEEP: RunState = RunState::Blocked(Sleep::Interruptible);

/// A whole-system trace that starts at time 0, written an event at a time.
#[derive(Clone, Debug)]
pub struct Script {
    /// The trace's description.
    pub meta: Meta,
    /// The events so far.
    pub events: Vec<Event>,
    now: Time,
    cpu: Cpu,
}

impl Default for Script {
    fn default() -> Self {
        Self::new()
    }
}

impl Script {
    /// A trace with no events.
    pub fn new() -> Self {
        Self::of(Vec::new())
    }

    /// A trace of these events.
    pub fn of(events: Vec<Event>) -> Self {
        let meta =
            Meta { features: Features::usual(), cpus: 2, target: Scope::System, ..Meta::default() };
        Self { meta, events, now: Time(0), cpu: Cpu(0) }
    }

    /// Sets the time of the next events.
    pub fn at(&mut self, ns: u64) -> &mut Self {
        self.now = Time(ns);
        self
    }

    /// Sets the CPU of the next events.
    pub fn on(&mut self, cpu: u16) -> &mut Self {
        self.cpu = Cpu(cpu);
        self
    }

    /// Adds any event of thread `tid`.
    pub fn add(&mut self, tid: u32, kind: Kind) -> &mut Self {
        self.events.push(Event { ts: self.now, cpu: self.cpu, tid: Tid(tid), kind });
        self
    }

    /// A thread of process `pid` that was there before the trace.
    pub fn thread(&mut self, tid: u32, pid: u32, comm: &str) -> &mut Self {
        let info = ThreadInfo {
            pid: Tid(pid),
            comm: Name::new(comm),
            traced: true,
            ..ThreadInfo::default()
        };
        self.add(tid, Kind::Thread(Box::new(info)))
    }

    /// The process of `tid` runs `exe`.
    pub fn program(&mut self, tid: u32, exe: &str) -> &mut Self {
        self.add(tid, Kind::Program(Arc::new(Program::new(Name::new(exe), exe.as_bytes(), false))))
    }

    /// `prev` gives its CPU to `next`, and is then in `state`.
    pub fn switch(&mut self, prev: u32, state: RunState, next: u32) -> &mut Self {
        let (voluntary, prev_quota) = (state != RunState::Runnable, Quota::default());
        let (next, prev_prio, next_prio) = (Tid(next), Switch::USUAL_PRIO, Switch::USUAL_PRIO);
        self.add(
            prev,
            Kind::Switch(Switch {
                next,
                state,
                voluntary,
                prev_prio,
                next_prio,
                prev_quota,
                next_throttled_ns: 0,
            }),
        )
    }

    /// Thread 0 stands for a timer.
    pub fn wake(&mut self, by: u32, target: u32) -> &mut Self {
        let context = if by == 0 { WakeContext::TimerIrq } else { WakeContext::Task };
        let wakeup = Kind::Wakeup { queue: self.cpu, new: false, quota: Quota::default() };
        self.add(by, Kind::Waking { target: Tid(target), context }).add(target, wakeup)
    }

    /// `tid` enters the syscall `name`.
    pub fn enter(&mut self, tid: u32, name: &str, args: &[u64]) -> &mut Self {
        self.add(
            tid,
            Kind::SysEnter {
                syscall: syscall(name),
                args: Args::new(args.iter().copied()),
                resource: None,
            },
        )
    }

    /// `tid` returns from the syscall `name`.
    pub fn leave(&mut self, tid: u32, name: &str, result: i64) -> &mut Self {
        self.add(tid, Kind::SysExit { syscall: syscall(name), result })
    }

    /// One event of any kind is lost, between now and `until`.
    pub fn gap(&mut self, until: u64) -> &mut Self {
        self.lose(LossCounts { unknown: 1, ..LossCounts::default() }, until)
    }

    /// A syscall is lost, between now and `until`.
    pub fn lose_calls(&mut self, until: u64) -> &mut Self {
        self.lose(LossCounts { sys_enter: 1, sys_exit: 1, ..LossCounts::default() }, until)
    }

    fn lose(&mut self, counts: LossCounts, until: u64) -> &mut Self {
        self.add(
            0,
            Kind::Loss(Box::new(Loss {
                cause: LossCause::RingFull,
                until: Time(until),
                all_cpus: true,
                counts,
            })),
        )
    }

    /// Lets time pass with no event.
    pub fn tick(&mut self) -> &mut Self {
        self.add(0, Kind::Tick)
    }

    /// Feeds the events so far to `observer`.
    pub fn replay(&self, observer: &mut impl Observer) -> Tracker {
        replay(&mut self.clone(), observer).unwrap()
    }
}

impl Source for Script {
    fn meta(&self) -> &Meta {
        &self.meta
    }

    fn read(&mut self, batch: &mut Vec<Event>) -> io::Result<bool> {
        *batch = std::mem::take(&mut self.events);
        Ok(!batch.is_empty())
    }
}

/// All that `source` yields, without ticks.
pub fn drain(source: &mut impl Source) -> Vec<Event> {
    let (mut all, mut batch) = (Vec::new(), Vec::new());
    while source.read(&mut batch).unwrap() {
        all.extend(batch.drain(..).filter(|event| event.kind != Kind::Tick));
    }
    all
}

/// The types that have generators of their own below, whose values make the tracker's threads and
/// CPUs meet. Every other type in the table comes from [`any_kind_of`].
const TUNED: &str = "sys_enter sys_exit path switch waking wakeup migrate thread status fork exec \
    rename exit cgroup loss ran futex_wait futex_end futex_wake lock pthread_enter pthread_exit";

/// Any value of the types whose names are `wanted`, for an event at time 0. It decodes random
/// numbers as a body, so it needs no code for each type.
pub fn any_kind_of(wanted: impl Fn(&str) -> bool) -> impl Strategy<Value = Kind> {
    let types = Kind::TYPES.iter().filter(|&&(number, name)| number != 0 && wanted(name));
    let types = prop::sample::select(Vec::from_iter(types.map(|&(number, _)| number)));
    let number = prop_oneof![12 => 0..4u64, 2 => 0..200u64, 1 => any::<u64>()];
    let number =
        number.prop_map(|number| store::record::Output(&mut Vec::new()).uint(number).0.clone());
    // Random numbers would hardly ever make a resource.
    let resource = any_resource().prop_map(|resource| {
        let event = Event::global(Time(0), Kind::Ready { resource });
        store::record::Output(&mut Vec::new()).body(&event).0.clone()
    });
    let pieces = prop::collection::vec(prop_oneof![5 => number, 1 => resource], 24);
    (types, pieces).prop_filter_map("no body", |(number, pieces)| {
        store::record::Input(&pieces.concat()).body(number, Time(0)).ok()
    })
}

/// Mostly a few resources, so that events meet the same ones.
fn any_resource() -> impl Strategy<Value = Arc<Resource>> {
    let name = || prop::sample::select(&["", "/", "/a/b", "127.0.0.1:80"][..]).prop_map(Name::new);
    let peer = (any_tid(), any_name()).prop_map(|(pid, comm)| ProcessLabel { pid, comm });
    let (kinds, roles) = (ResourceKind::ALL.to_vec(), SocketRole::ALL.to_vec());
    let (kind, role) = (prop::sample::select(kinds), prop::sample::select(roles));
    (kind, 0..2u64, name(), name(), role, prop::option::weighted(0.2, peer)).prop_map(
        |(kind, inode, name, remote, role, peer)| {
            Arc::new(Resource { kind, device: 8, inode, name, remote, role, peer })
        },
    )
}

/// Mostly a few ids, so that events meet the same threads.
fn any_tid() -> impl Strategy<Value = Tid> {
    prop_oneof![30 => 0..6u32, 1 => any::<u32>()].prop_map(Tid)
}

fn any_cpu() -> impl Strategy<Value = Cpu> {
    (0..3u16).prop_map(Cpu)
}

fn any_name() -> impl Strategy<Value = Name> {
    prop::collection::vec(any::<u8>(), 0..20).prop_map(Name::new)
}

fn any_state() -> impl Strategy<Value = RunState> {
    let sleeps =
        [Sleep::Interruptible, Sleep::Uninterruptible, Sleep::Io, Sleep::Stopped, Sleep::Idle];
    let blocked = prop::sample::select(sleeps.to_vec()).prop_map(RunState::Blocked);
    prop_oneof![5 => blocked, 4 => Just(RunState::Runnable), 1 => Just(RunState::Dead)]
}

fn any_call() -> impl Strategy<Value = (Syscall, Args)> {
    let nr = prop_oneof![-1..4i32, 0..470i32, any::<i32>()];
    let args = prop::collection::vec(prop_oneof![0..9u64, any::<u64>()], 0..=6);
    (prop::sample::select(Abi::ALL.to_vec()), nr, args)
        .prop_map(|(abi, nr, args)| (Syscall { abi, nr }, Args::new(args)))
}

fn any_sched() -> impl Strategy<Value = Kind> {
    let quota = || {
        (any::<bool>(), 0..900u64)
            .prop_map(|(throttled, throttled_ns)| Quota { throttled, throttled_ns })
    };
    let context = prop_oneof![
        prop::sample::select(vec![
            WakeContext::Task,
            WakeContext::TimerIrq,
            WakeContext::OtherIrq,
            WakeContext::Unknown
        ]),
        any::<u8>().prop_map(WakeContext::SoftIrq),
        any::<u32>().prop_map(WakeContext::DeviceIrq),
    ];
    prop_oneof![
        4 => (any_tid(), any_state(), any::<(bool, i16, i16)>(), quota(), 0..900u64).prop_map(
            |(next, state, (voluntary, prev_prio, next_prio), prev_quota, next_throttled_ns)| {
                Kind::Switch(Switch { next, state, voluntary, prev_prio, next_prio, prev_quota, next_throttled_ns })
            }
        ),
        2 => (any_tid(), context).prop_map(|(target, context)| Kind::Waking { target, context }),
        2 => (any_cpu(), any::<bool>(), quota()).prop_map(|(queue, new, quota)| Kind::Wakeup { queue, new, quota }),
        1 => (any_cpu(), any_cpu(), prop::option::of(any_tid()), 0..900u64)
            .prop_map(|(from, to, behind, throttled_ns)| Kind::Migrate { from, to, behind, throttled_ns }),
    ]
}

fn any_task() -> impl Strategy<Value = Kind> {
    let thread =
        (any_tid(), any_tid(), prop::option::of(1..9u32), 0..3u64, any_name(), any::<[bool; 4]>());
    prop_oneof![
        4 => thread.prop_map(|(pid, ppid, ns_tid, small, comm, [traced, kernel, born, process_moved])| {
            let (ns_tid, start, cgroup) = (ns_tid.map(Tid), Time(small), CgroupId(small));
            Kind::Thread(Box::new(ThreadInfo { pid, ppid, ns_tid, start, cgroup, comm, traced, kernel, born, process_moved, allowed_cpus: small as u16 }))
        }),
        1 => (any_state(), any_cpu(), prop::option::of(any_call()))
            .prop_map(|(state, cpu, call)| Kind::Status(Box::new(Status { state, cpu, call }))),
        2 => (0..200u64).prop_map(|ns| Kind::Ran { ns }),
        1 => any_tid().prop_map(|child| Kind::Fork { child }),
        1 => (any_tid(), any_name()).prop_map(|(old_tid, filename)| Kind::Exec { old_tid, filename }),
        1 => any_name().prop_map(|comm| Kind::Rename { comm }),
        1 => any::<u32>().prop_map(|status| Kind::Exit { status }),
        1 => (0..3u64, any_name(), proptest::option::of((any_name(), proptest::option::of(any_name())))).prop_map(|(id, path, names)| {
            let container = names.map(|(name, pod)| Container { name, pod, cgroup: path.clone() }.into());
            Kind::Cgroup { id: CgroupId(id), path, container }
        }),
        7 => any_kind_of(|name| !TUNED.split_whitespace().any(|tuned| tuned == name)),
    ]
}

fn any_lock_event() -> impl Strategy<Value = Kind> {
    let word = || prop_oneof![9 => 0..3u64, 1 => any::<u64>()];
    let kind = || prop::sample::select(LockKind::ALL.to_vec());
    let call = || {
        let function = prop::sample::select(Function::all().collect::<Vec<_>>());
        (function, word(), word()).prop_map(|(function, object, other)| PthreadCall {
            function,
            object,
            other,
        })
    };
    let wait = (word(), any::<(bool, bool)>(), prop::option::of((kind(), any_tid())));
    let lock = (word(), kind(), any_name(), any::<bool>()).prop_map(
        |(address, kind, symbol, internal)| Arc::new(Lock { address, kind, symbol, internal }),
    );
    prop_oneof![
        3 => wait.prop_map(|(word, (timed, found), owner)| Kind::FutexWait(FutexWait { word, timed, owner, found })),
        2 => (-12..2i64, any_tid()).prop_map(|(result, waker)| Kind::FutexEnd { result, waker }),
        2 => (word(), any::<u32>()).prop_map(|(word, count)| Kind::FutexWake { word, count }),
        1 => (word(), lock).prop_map(|(word, lock)| Kind::Lock { word, lock }),
        2 => call().prop_map(Kind::PthreadEnter),
        2 => (call(), -1..2).prop_map(|(call, result)| Kind::PthreadExit { call, result }),
    ]
}

/// Any events at all, in time order, with gaps between them of up to `step`.
pub fn any_events(most: usize, step: u64) -> impl Strategy<Value = Vec<Event>> {
    let kind = prop_oneof![
        6 => (any_call(), prop::option::of(any_resource())).prop_map(|((syscall, args), resource)| Kind::SysEnter { syscall, args, resource }),
        6 => (any_call(), prop_oneof![-520..9i64, any::<i64>()]).prop_map(|((syscall, _), result)| Kind::SysExit { syscall, result }),
        1 => (0..6u8, any::<bool>(), any_name()).prop_map(|(arg, cut, path)| Kind::Path(PathArg { arg, cut, path })),
        20 => any_sched(),
        1 => (0..2 * step).prop_map(|ns| Kind::Stolen { ns }),
        1 => any_name().prop_map(|cgroup| Kind::Throttled { cgroup }),
        6 => any_task(),
        6 => any_lock_event(),
        1 => (0..step, any::<bool>(), prop::array::uniform8(0..2u64)).prop_map(|(length, all_cpus, counts)| {
            let counts = LossClass::ALL.into_iter().zip(counts).collect();
            Kind::Loss(Box::new(Loss { cause: LossCause::RingFull, until: Time(length), all_cpus, counts }))
        }),
    ];
    prop::collection::vec((0..step, any_cpu(), any_tid(), kind), 0..most).prop_map(|parts| {
        let mut ts = Time(0);
        let place = |(step, cpu, tid, mut kind)| {
            ts = ts.plus(step);
            if let Kind::Loss(loss) = &mut kind {
                loss.until = ts.plus(loss.until.0);
            }
            Event { ts, cpu, tid, kind }
        };
        parts.into_iter().map(place).collect()
    })
}

/// A folder of the reference material, or None after saying that the test is skipped.
pub fn reference(folder: &str) -> Option<std::path::PathBuf> {
    let root = std::env::var_os("KTRAIL_REFERENCE_DIR");
    if root.is_none() {
        skipped("it needs KTRAIL_REFERENCE_DIR");
    }
    Some(std::path::Path::new(&root?).join(folder))
}

/// Says so past the test runner, which hides the output of tests that pass.
///
/// # Panics
///
/// If the variable `CI` is set, since every test must run there.
pub fn skipped(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "no test may be skipped in CI: {reason}");
    let line = format!("SKIPPED {}: {reason}\n", std::thread::current().name().unwrap_or_default());
    _ = io::Write::write_all(&mut io::stderr(), line.as_bytes());
}
