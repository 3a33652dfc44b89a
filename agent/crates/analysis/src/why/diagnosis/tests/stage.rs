//! Writes the trace of a made-up program, and diagnoses it. Each thread has a CPU of its own.

use std::sync::Arc;

use ktrail_trace::{testing::*, *};

use crate::{
    directory::Directory,
    why::{
        Journal, Subject,
        diagnosis::{Diagnosis, Facts, Focus, Observers, Survey},
    },
};

pub const MS: u64 = 1000;

pub fn process(pid: u32, comm: &str) -> ProcessLabel {
    ProcessLabel { pid: Tid(pid), comm: Name::new(comm) }
}

pub fn file(path: &str) -> Arc<Resource> {
    Arc::new(Resource { name: Name::new(path), ..Resource::default() })
}

/// One end of the connection from `client_port` to `port`.
pub fn socket(role: SocketRole, port: u16, client_port: u16) -> Arc<Resource> {
    let mut ends = [port, client_port].map(|port| Name::new(format!("127.0.0.1:{port}")));
    ends.rotate_left(usize::from(role == SocketRole::Client));
    let ([name, remote], inode) = (ends, u64::from(client_port) * 4 + role as u64);
    Arc::new(Resource { kind: ResourceKind::Tcp, inode, name, remote, role, ..Resource::default() })
}

pub fn client(number: u16) -> Arc<Resource> {
    socket(SocketRole::Server, 80, 40_000 + number)
}

pub struct Stage {
    pub script: Script,
    /// In microseconds.
    pub now: u64,
    definitions: u32,
}

impl Stage {
    /// Thread 1 is running.
    pub fn new(comm: &str) -> Self {
        let mut script = Script::new();
        script.meta.features = Features::from_iter([Feature::Sockets, Feature::Samples]);
        script.meta.cpus = 4;
        for (id, path) in [(0, "/srv/app"), (1, Object::PYTHON), (2, Object::KERNEL)] {
            let object = Object { path: Name::new(path), ..Object::default() };
            script.add(0, Kind::Object { id: ObjectId(id), object: Arc::new(object) });
        }
        let mut stage = Self { script, now: 0, definitions: 0 };
        stage.start(1, 1, comm);
        stage
    }

    pub fn with_syscalls(mut self) -> Self {
        self.script.meta.features.add(Feature::Syscalls);
        self
    }

    pub fn on(&mut self, tid: u32) -> &mut Script {
        self.script.at(self.now * 1000).on(tid as u16)
    }

    pub fn add(&mut self, tid: u32, kind: Kind) -> &mut Self {
        self.on(tid).add(tid, kind);
        self
    }

    pub fn pass(&mut self, us: u64) -> &mut Self {
        self.now += us;
        self
    }

    pub fn start(&mut self, tid: u32, pid: u32, comm: &str) -> &mut Self {
        self.on(tid).thread(tid, pid, comm).switch(0, RunState::Runnable, tid);
        self
    }

    pub fn bystander(&mut self, pid: u32, comm: &str) -> &mut Self {
        let info = ThreadInfo { pid: Tid(pid), comm: Name::new(comm), ..ThreadInfo::default() };
        self.add(pid, Kind::Thread(Box::new(info)))
    }

    /// Thread 1 starts a program, and waits while it computes and ends.
    pub fn run_child(&mut self, pid: u32, comm: &str, us: u64) -> &mut Self {
        self.fork(pid, comm).block(1, "wait4", None).pass(us).wake(pid, 1);
        self.on(pid).add(pid, Kind::Exit { status: 0 }).switch(pid, RunState::Dead, 0);
        self.pass(100)
    }

    pub fn fork(&mut self, pid: u32, comm: &str) -> &mut Self {
        self.start(pid, pid, comm).add(1, Kind::Fork { child: Tid(pid) });
        self.add(pid, Kind::Exec { old_tid: Tid(pid), filename: Name::new(comm) })
    }

    pub fn block(&mut self, tid: u32, call: &str, resource: Option<&Arc<Resource>>) -> &mut Self {
        self.block_as(Sleep::Interruptible, tid, Some(call), resource)
    }

    pub fn block_as(
        &mut self,
        sleep: Sleep,
        tid: u32,
        call: Option<&str>,
        resource: Option<&Arc<Resource>>,
    ) -> &mut Self {
        let call = call.map(|call| (syscall(call), Args::default()));
        let start = WaitStart { call, resource: resource.cloned(), ..WaitStart::default() };
        self.on(tid).add(tid, Kind::Wait(Box::new(start))).switch(tid, RunState::Blocked(sleep), 0);
        self
    }

    /// Gives the reason for the thread's present wait.
    pub fn because(
        &mut self,
        tid: u32,
        reason: Reason,
        change: impl FnOnce(&mut WaitReason),
    ) -> &mut Self {
        let (subject, resource, holder, holder_tid) = Default::default();
        let mut why = WaitReason { reason, subject, resource, holder, holder_tid };
        change(&mut why);
        self.add(tid, Kind::WaitReason(Arc::new(why)))
    }

    /// The thread waits for the mutex `name`, which `holder` has.
    pub fn block_on_mutex(&mut self, tid: u32, name: &str, holder: u32) -> &mut Self {
        let (word, kind) = (name.len() as u64 * 64, LockKind::Mutex);
        let lock = Arc::new(Lock { address: word, kind, symbol: Name::new(name), internal: false });
        let wait = FutexWait { word, owner: Some((kind, Tid(holder))), ..FutexWait::default() };
        self.add(tid, Kind::Lock { word, lock })
            .add(tid, Kind::FutexWait(wait))
            .block(tid, "futex", None)
    }

    /// Thread 0 stands for a timer.
    pub fn wake(&mut self, by: u32, tid: u32) -> &mut Self {
        self.on(tid).wake(by, tid).switch(0, RunState::Runnable, tid);
        self
    }

    /// A packet from another machine ends the thread's wait.
    pub fn deliver(&mut self, tid: u32, socket: &Arc<Resource>) -> &mut Self {
        let wakeup = Kind::Wakeup { queue: Cpu(tid as u16), new: false, quota: Quota::default() };
        let script = self.add(tid, Kind::Ready { resource: socket.clone() }).on(tid);
        script.add(0, Kind::Waking { target: Tid(tid), context: WakeContext::SoftIrq(3) });
        script.add(tid, wakeup).switch(0, RunState::Runnable, tid);
        self
    }

    pub fn sleep(&mut self, tid: u32, us: u64) -> &mut Self {
        self.block(tid, "nanosleep", None).pass(us).wake(0, tid)
    }

    pub fn receive(&mut self, tid: u32, socket: &Arc<Resource>, queued_us: u64) -> &mut Self {
        let (socket, ns) = (socket.clone(), queued_us * 1000);
        let receipt = Receipt {
            socket,
            bytes: 90,
            queued_ns: Some(ns),
            last_queued_ns: ns,
            first_bytes: None,
            is_crossed: false,
        };
        self.add(tid, Kind::Received(receipt))
    }

    pub fn send(&mut self, tid: u32, socket: &Arc<Resource>) -> &mut Self {
        self.add(tid, Kind::Sent { socket: socket.clone(), bytes: 90, left_ns: Some(0) })
    }

    /// Thread 1 waits for a request, does `work`, and answers.
    pub fn serve(&mut self, idle_us: u64, work: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        self.block(1, "epoll_wait", None).pass(idle_us).deliver(1, &client(0));
        work(self.receive(1, &client(0), 0).pass(10)).pass(10).send(1, &client(0))
    }

    /// Thread 1 makes a call that takes a microsecond.
    pub fn call(&mut self, name: &str, file: &Arc<Resource>, result: i64) -> &mut Self {
        let (syscall, args) = (syscall(name), Args::new([3]));
        self.add(1, Kind::SysEnter { syscall, args, resource: Some(file.clone()) });
        self.pass(1).add(1, Kind::SysExit { syscall, result })
    }

    /// `functions` begins with the innermost. A Python function is `name@file`, and the kernel's `name@`.
    pub fn stack(&mut self, functions: &[&str]) -> StackId {
        let mut define = |function: &&str| {
            let object =
                ObjectId(u32::from(function.contains('@')) + u32::from(function.ends_with('@')));
            let (function, file) = function.split_once('@').unwrap_or((function, ""));
            let frames =
                vec![Frame { function: Name::new(function), file: Name::new(file), line: 0 }];
            self.definitions += 1;
            let id = LocationId(self.definitions);
            self.add(
                0,
                Kind::Location {
                    id,
                    location: Arc::new(Location { object, frames, ..Location::default() }),
                },
            );
            id
        };
        let stack = Stack { locations: functions.iter().map(&mut define).collect(), cut: false };
        let id = StackId(self.definitions);
        self.add(0, Kind::Stack { id, stack: Arc::new(stack) });
        id
    }

    pub fn compute(&mut self, tid: u32, functions: &[&str], us: u64) -> &mut Self {
        let stack = self.stack(functions);
        self.pass(us / 2).add(tid, Kind::Sample { stack, call: None }).pass(us - us / 2)
    }

    /// Says where the thread is in its present wait.
    pub fn waits_in(&mut self, tid: u32, functions: &[&str]) -> &mut Self {
        let stack = self.stack(functions);
        self.add(tid, Kind::WaitSite { stack })
    }

    pub fn repeat(
        &mut self,
        times: u32,
        mut each: impl FnMut(&mut Self, u32) -> &mut Self,
    ) -> &mut Self {
        (0..times).for_each(|turn| _ = each(self, turn));
        self
    }

    /// As if thread 1 were a command's.
    pub fn as_command(&mut self) -> Diagnosis {
        self.diagnose(true)
    }

    pub fn as_service(&mut self) -> Diagnosis {
        self.diagnose(false)
    }

    /// A command ends now, with status 0.
    pub fn survey(&mut self, is_command: bool) -> Survey {
        if is_command {
            self.script.meta.target = Scope::Command { args: Vec::new() };
            self.add(1, Kind::Exit { status: 0 });
        }
        self.on(0).tick();
        with_facts(&self.script, is_command, |facts, focus| {
            facts.survey(focus, Integrity { complete: true, ..facts.tracker.integrity() })
        })
    }

    fn diagnose(&mut self, is_command: bool) -> Diagnosis {
        self.on(0).tick();
        diagnose(&self.script, is_command)
    }
}

pub fn diagnose(script: &Script, is_command: bool) -> Diagnosis {
    with_facts(script, is_command, |facts, focus| {
        let case = facts.case(focus);
        let timelines = facts.timelines(&case);
        Diagnosis { timelines, ..facts.diagnose(&case, &facts.tracker.integrity()) }
    })
}

fn with_facts<T>(
    script: &Script,
    is_command: bool,
    ask: impl FnOnce(&Facts<Vec<u8>>, Focus) -> T,
) -> T {
    let selection = Selection::default();
    let mut observers = Observers::new(&selection, script.meta.start);
    let mut survey = (Journal::new(Vec::new(), (Time(0), Time::MAX)), Directory::default());
    let tracker = script.replay(&mut (observers.all(), &mut survey));
    let segments = survey.0.finish(Ok).unwrap();
    let life = segments.lives.get(&Serial(1)).filter(|_| is_command);
    let focus = life.map_or(Focus::All, |life| {
        Focus::Life(Subject { thread: Serial(1), from: life.from, to: life.to })
    });
    let name_lock = |_, lock: &Lock| lock.symbol.clone();
    ask(&Facts::new(observers, &segments, &survey.1, &tracker, &selection, &name_lock), focus)
}
