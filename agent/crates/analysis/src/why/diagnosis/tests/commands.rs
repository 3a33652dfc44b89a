//! Programs that serve no requests.

use std::sync::Arc;

use ktrail_trace::{
    Args, Congestion, DiskQueue, Event, Feature, Features, Holdup, Kind, MILLISECOND, Name, Reason,
    Resource, ResourceKind, RunState, SocketRole, Tid, testing::syscall,
};

use super::{FindingKind::*, Verdict, assert_names, assert_says, stage::*};

#[test]
fn computing_names_the_innermost_function_that_has_most_of_it() {
    let mut stage = Stage::new("app");
    for leaf in ["compare", "swap", "hash"] {
        stage.compute(1, &[leaf, "sort_rows", "report", "main"], 30 * MS);
    }
    let diagnosis = stage.compute(1, &["print", "main"], 10 * MS).as_command();
    assert_names(
        &diagnosis,
        Compute,
        &["app 1 took 100 ms", "100%", "in sort_rows < report < main"],
    );
}

#[test]
fn tiny_writes_are_counted_unless_the_time_goes_to_computing_between_them() {
    let writes = |between| {
        let (mut stage, log) = (Stage::new("app").with_syscalls(), file("/tmp/log"));
        stage.repeat(2000, |it, _| it.pass(between).call("write", &log, 7)).as_command()
    };
    assert_names(&writes(1), SmallIo, &["/tmp/log", "2,000", "7 B"]);
    assert_names(&writes(50), Compute, &[]);

    let files = Vec::from_iter((0..400).map(|number| file(&format!("/tmp/{number}"))));
    let mut stage = Stage::new("app").with_syscalls();
    stage.repeat(20_000, |it, turn| it.call("read", &files[turn as usize / 50], 1));
    assert_names(&stage.as_command(), SmallIo, &["many files", "1 B"]);
}

#[test]
fn sleeps_are_a_retry_only_between_failures_of_one_call() {
    let poll = |result| {
        let (mut stage, lock) = (Stage::new("app").with_syscalls(), file("/db"));
        stage.repeat(10, |it, _| it.call("fcntl", &lock, result).sleep(1, 10 * MS)).as_command()
    };
    assert_names(&poll(-11), Retry, &["fcntl on /db", "10 times", "EAGAIN"]);
    assert_names(&poll(0), Sleep, &["nanosleep", "10 waits", "10.0 ms"]);
}

#[test]
fn reads_that_find_nothing_are_no_retry_in_a_pool_or_an_event_loop() {
    let reader = |between: &dyn Fn(&mut Stage)| {
        let (mut stage, fifo) = (Stage::new("app").with_syscalls(), file("/fifo"));
        stage.start(2, 1, "helper").repeat(10, |it, _| {
            between(it.call("read", &fifo, -11).sleep(1, 10 * MS));
            it
        });
        stage.as_command().findings.iter().any(|finding| finding.kind == Retry)
    };
    assert!(reader(&|_| ()));
    let (syscall, args) = (syscall("read"), Args::new([3]));
    assert!(!reader(&|it| {
        it.add(2, Kind::SysEnter { syscall, args, resource: Some(file("/fifo")) });
        it.pass(1).add(2, Kind::SysExit { syscall, result: 4096 });
    }));
    assert!(!reader(&|it| _ = it.block(1, "epoll_wait", None).pass(100 * MS).wake(0, 1)));
}

#[test]
fn children_are_spawns_if_brief_and_serial_jobs_if_long_and_many() {
    let runner = |runs, us| {
        Stage::new("sh").repeat(runs, |it, run| it.run_child(2 + run, "cc", us)).as_command()
    };
    assert_names(&runner(30, MS), Spawn, &["30 cc"]);
    assert_names(&runner(6, 200 * MS), Serial, &["6 runs of cc", "1.0 of 4 CPUs"]);
    assert_names(&runner(2, 200 * MS), Compute, &["cc"]);
}

#[test]
fn a_wait_for_a_cpu_names_the_rival_and_never_leads_behind_ktrail() {
    let behind = |agent| {
        let mut stage = Stage::new("app");
        stage.script.meta.agent_pid = agent;
        stage.bystander(9, "backup").pass(10 * MS).on(1).switch(1, RunState::Runnable, 9);
        stage.pass(90 * MS).on(1).switch(9, RunState::Runnable, 1);
        stage.as_command()
    };
    assert_names(&behind(None), CpuWait, &["90%", "backup 9"]);
    assert_names(&behind(Some(Tid(9))), Compute, &["10%"]);
}

#[test]
fn a_quota_names_the_cgroup_that_set_it() {
    let mut stage = Stage::new("app");
    stage.pass(10 * MS).add(1, Kind::Throttled { cgroup: Name::new("/pods") });
    stage.on(1).switch(1, RunState::Runnable, 0);
    stage.pass(90 * MS).on(1).switch(0, RunState::Runnable, 1);
    if let Some(Event { kind: Kind::Switch(switch), .. }) = stage.script.events.last_mut() {
        switch.next_throttled_ns = 90 * MILLISECOND;
    }
    assert_names(&stage.as_command(), CpuQuota, &["90%", "/pods"]);
}

#[test]
fn stolen_time_is_not_computing() {
    let mut stage = Stage::new("app");
    stage.pass(100 * MS).add(1, Kind::Stolen { ns: 70 * MILLISECOND }).sleep(1, 1);
    assert_names(&stage.as_command(), Steal, &["70%", "hypervisor"]);
}

#[test]
fn each_reason_of_the_kernel_has_its_kind_and_names() {
    let cases = [
        (Reason::Journal, Some("fsync"), Sync, "/data/wal"),
        (Reason::WriteBack, Some("write"), Sync, "/data/wal"),
        (Reason::DiskWrite, Some("fdatasync"), Sync, "/data/wal"),
        (Reason::DiskRead, Some("read"), Disk, "/data/wal"),
        (Reason::DirtyThrottle, Some("write"), Disk, "dirty-page throttling"),
        (Reason::MajorFault, None, PageFault, "/data/wal"),
        (Reason::MemoryHigh, None, Memory, "/subject: memory.high"),
        (Reason::Swap, None, Memory, "swap"),
        (Reason::KernelLock, Some("mmap"), Lock, "backup 9 held it"),
        (Reason::FileLock, Some("fcntl"), Lock, "file lock on /data/wal"),
        (Reason::Frozen, None, Stopped, "frozen"),
    ];
    for (reason, call, kind, name) in cases {
        let mut stage = Stage::new("app");
        stage.pass(MS).block_as(ktrail_trace::Sleep::Uninterruptible, 1, call, None).because(
            1,
            reason,
            |why| {
                (why.resource, why.subject) = (Some(file("/data/wal")), Name::new("/subject"));
                why.holder = Some(process(9, "backup"));
            },
        );
        assert_names(&stage.pass(50 * MS).wake(0, 1).as_command(), kind, &[name]);
    }
}

#[test]
fn a_disk_wait_is_put_down_to_a_neighbour_only_if_that_had_most_of_the_queue() {
    let behind = |comm, ms| {
        let mut stage = Stage::new("app");
        let queue = DiskQueue {
            device: Name::new("sda"),
            others: Vec::from_iter((7..=9).map(|pid| (process(pid, comm), ms * MILLISECOND / 3))),
        };
        stage
            .pass(MS)
            .block_as(ktrail_trace::Sleep::Io, 1, Some("fsync"), Some(&file("/db")))
            .pass(50 * MS);
        stage.add(1, Kind::DiskQueue(Arc::new(queue))).wake(0, 1).as_command()
    };
    assert_names(&behind("backup", 45), Disk, &["sda under /db", "backup 9"]);
    assert_names(&behind("backup", 5), Sync, &["/db"]);
    assert_names(&behind("kworker/u8:1", 45), Sync, &["/db"]);
}

#[test]
fn the_kernels_work_for_io_joins_its_waits_unless_those_are_rare() {
    let reading = |waits, function| {
        let mut stage = Stage::new("app");
        let (stack, call) = (stage.stack(&[function, "load"]), Some(syscall("read")));
        stage.repeat(100, |it, turn| {
            it.pass(300).add(1, Kind::Sample { stack, call }).pass(300);
            if turn < waits {
                it.block_as(ktrail_trace::Sleep::Io, 1, Some("read"), Some(&file("/db")))
                    .pass(400)
                    .wake(0, 1);
            }
            it
        });
        stage.as_command()
    };
    assert_names(&reading(100, "copy_to_user@"), Disk, &["100%", "100 waits of 400 us"]);
    assert_names(&reading(5, "copy_to_user@"), Compute, &["in the kernel, in read"]);
    assert_names(&reading(5, "submit_bio_noacct@"), Disk, &["/db"]);
}

#[test]
fn reclaim_is_taken_out_of_running() {
    let reclaimed = Kind::Reclaimed { ns: 80 * MILLISECOND, cgroup: Name::new("/job") };
    let diagnosis = Stage::new("app").pass(90 * MS).add(1, reclaimed).pass(10 * MS).as_command();
    assert_names(&diagnosis, Memory, &["80%", "/job"]);
}

#[test]
fn a_stop_names_its_sender() {
    let mut stage = Stage::new("app");
    stage.pass(MS).add(1, Kind::Signal { signal: 19, sender: Some(process(9, "cpulimit")) });
    stage.block_as(ktrail_trace::Sleep::Stopped, 1, None, None).pass(500 * MS);
    assert_names(&stage.as_service(), Stopped, &["cpulimit 9"]);
}

#[test]
fn a_path_through_a_lock_is_a_lock_whatever_the_holder_does() {
    let mut stage = Stage::new("app");
    stage.start(2, 1, "flusher").repeat(5, |it, _| {
        it.pass(10).block_on_mutex(1, "cache_lock", 2).sleep(2, 40 * MS).pass(10).wake(2, 1);
        it.add(1, Kind::FutexEnd { result: 0, waker: Tid(2) })
    });
    let words = ["mutex cache_lock", "5 waits", "flusher 2 held it", "asleep in nanosleep"];
    assert_names(&stage.as_service(), Lock, &words);
}

#[test]
fn crossed_locks_and_an_unread_pipe_are_deadlocks() {
    let mut stage = Stage::new("app");
    stage
        .start(2, 1, "other")
        .pass(10)
        .block_on_mutex(1, "users", 2)
        .block_on_mutex(2, "accounts", 1);
    assert_names(&stage.pass(900 * MS).as_service(), Deadlock, &["users", "accounts", "other 2"]);

    let pipe =
        Resource { kind: ResourceKind::Pipe, peer: Some(process(1, "app")), ..Resource::default() };
    let mut stage = Stage::new("app");
    stage.pass(10).fork(2, "tar").block(1, "wait4", None).pass(10).block(
        2,
        "write",
        Some(&Arc::new(pipe)),
    );
    assert_names(&stage.pass(900 * MS).as_command(), Deadlock, &["wait4", "tar 2 waits in write"]);
}

#[test]
fn a_client_waits_for_its_slower_peer_alone() {
    let [fast, slow] = [81, 82].map(|port| socket(SocketRole::Client, port, 40_000 + port));
    let mut stage = Stage::new("app");
    stage.repeat(5, |it, _| {
        for (peer, us) in [(&fast, 100), (&slow, 200 * MS)] {
            it.pass(10)
                .send(1, peer)
                .block(1, "recvfrom", Some(peer))
                .pass(us)
                .deliver(1, peer)
                .receive(1, peer, 0);
        }
        it
    });
    let diagnosis = stage.as_service();
    assert_names(&diagnosis, Peer, &["127.0.0.1:82", "5 waits", "200 ms"]);
    assert!(!diagnosis.answer.concat().contains(":81"));
}

#[test]
fn a_connect_that_is_held_up_is_the_networks() {
    let (mut stage, socket) = (Stage::new("app"), socket(SocketRole::Client, 81, 40_000));
    stage.pass(10).block(1, "connect", Some(&socket)).pass(1000 * MS);
    let congestion =
        Congestion { socket: socket.clone(), holdup: Holdup::Retransmit, count: 1, ns: 0 };
    stage.add(1, Kind::Congestion(Box::new(congestion))).pass(10).deliver(1, &socket);
    assert_names(&stage.as_command(), Network, &["retransmits", "127.0.0.1:81"]);
}

#[test]
fn a_main_thread_that_polls_for_a_worker_is_explained_by_the_worker() {
    let mut stage = Stage::new("app");
    stage.start(2, 1, "worker").repeat(10, |it, _| {
        it.pass(10).block(1, "nanosleep", None).compute(2, &["crunch"], 50 * MS).wake(0, 1)
    });
    assert_names(&stage.as_command(), Compute, &["worker 2", "crunch"]);
}

#[test]
fn threads_that_only_wait_for_work_are_idle_unless_the_trace_cannot_tell() {
    let mut stage = Stage::new("app");
    stage
        .start(2, 1, "ticker")
        .pass(10)
        .block(1, "accept", None)
        .repeat(10, |it, _| it.pass(10).sleep(2, 100 * MS));
    assert_says(&stage.as_service(), Verdict::Idle, &["app 1 in accept"]);
    stage.script.meta.features = Features::from_iter([Feature::Sched]);
    assert_says(&stage.as_service(), Verdict::Unknown, &["-e sockets"]);
    stage.script.meta.features = Features::from_iter([Feature::Syscalls]);
    assert_says(&stage.as_service(), Verdict::Unknown, &["no scheduler events"]);
}

#[test]
fn each_waiter_for_a_python_lock_is_named_by_its_own_function() {
    let mut stage = Stage::new("app");
    stage.start(2, 1, "app").pass(10);
    for (thread, function) in [(1, "transfer@/srv/bank.py"), (2, "settle@/srv/bank.py")] {
        let stack = [
            "PyThread_acquire_lock_timed",
            function,
            "Thread.run@/usr/lib/python3.11/threading.py",
        ];
        stage.block(thread, "futex", None).waits_in(thread, &stack);
    }
    let diagnosis = stage.pass(900 * MS).as_service();
    assert_names(&diagnosis, Lock, &["threading.Lock", "settle", "transfer", "never released"]);
    assert!(!diagnosis.answer.concat().contains("Thread.run"));
}

#[test]
fn no_function_is_named_for_a_small_share_and_no_thread_for_the_time_of_others() {
    let mut stage = Stage::new("app");
    stage.repeat(10, |it, turn| it.compute(1, &[&format!("step_{turn}")], 50 * MS));
    assert!(!stage.as_command().answer.concat().contains("step_"));
    let two = Stage::new("app").start(2, 2, "gzip").pass(900 * MS).as_service();
    assert_says(&two, Verdict::Found, &["app 1 and 1 other thread spent 1.80 s"]);
}

#[test]
fn time_on_a_cpu_in_swapping_is_a_shortage_of_memory() {
    let mut stage = Stage::new("app");
    stage.compute(1, &["lzo_decompress@", "do_swap_page@", "handle_mm_fault@", "rank"], 500 * MS);
    assert_names(&stage.as_command(), Memory, &["swap", "rank"]);
}

#[test]
fn a_parents_own_computing_is_no_part_of_starting_processes() {
    let mut stage = Stage::new("app");
    stage
        .compute(1, &["parse"], 300 * MS)
        .repeat(200, |it, turn| it.run_child(2 + turn, "true", MS));
    let diagnosis = stage.as_command();
    assert_names(&diagnosis, Compute, &["parse"]);
    assert_eq!(diagnosis.findings[0].ns / MILLISECOND, 300);
}

#[test]
fn a_thread_that_ends_the_process_is_no_holder_of_its_locks() {
    let mut stage = Stage::new("app");
    let wait = ktrail_trace::FutexWait { word: 64, ..Default::default() };
    stage.start(2, 1, "worker").add(2, Kind::FutexWait(wait)).block(2, "futex", None);
    stage.waits_in(2, &["PyThread_acquire_lock_timed", "update@/srv/a.py"]).sleep(1, 900 * MS);
    stage.wake(1, 2).add(2, Kind::FutexEnd { result: -4, waker: Tid(0) }).pass(10);
    assert_names(&stage.as_service(), Lock, &["does not show who held it", "never released"]);
}

#[test]
fn light_work_with_no_requests_is_healthy_unless_its_runtime_hides_locks() {
    let parked_in = |function| {
        let mut stage = Stage::new("app");
        stage.pass(50 * MS).block(1, "futex", None).waits_in(1, &[function]);
        stage.pass(950 * MS).as_service()
    };
    assert_says(&parked_in("take_job"), Verdict::Healthy, &[]);
    assert_says(&parked_in("JavaThread::run"), Verdict::Unknown, &["jcmd"]);
}

#[test]
fn a_wait_whose_call_was_lost_is_neither_rest_nor_a_reason_to_blame_its_waker() {
    use ktrail_trace::{Feature, Features, testing::ASLEEP};
    let lose_the_call = |stage: &mut Stage| {
        stage.script.meta.features = Features::from_iter([Feature::Sched, Feature::Syscalls]);
        let until = (stage.pass(10).now + 20) * 1000;
        stage.on(0).lose_calls(until);
        stage.pass(10).on(1).switch(1, ASLEEP, 0);
        stage.pass(100);
    };
    let mut stage = Stage::new("app");
    lose_the_call(stage.start(2, 1, "other"));
    stage.sleep(2, 900 * MS).pass(10).wake(2, 1).pass(10);
    assert_says(&stage.as_command(), Verdict::Unknown, &["in gaps of the trace"]);

    let mut stage = Stage::new("app");
    lose_the_call(&mut stage);
    let diagnosis = stage.pass(900 * MS).as_service();
    assert_says(&diagnosis, Verdict::Unknown, &["waits of 900 ms lack their calls"]);
    assert!(diagnosis.set_aside.is_empty());
}

#[test]
fn a_command_whose_end_is_in_a_gap_took_at_least_so_long() {
    let mut stage = Stage::new("app");
    stage.pass(400 * MS).on(0).gap(900 * MS * 1000);
    assert_says(&stage.pass(600 * MS).as_command(), Verdict::Unknown, &["took at least 400 ms"]);
}
