//! Programs that serve requests.

use ktrail_trace::{Congestion, Holdup, Kind, Limit, MILLISECOND, Name, Resource, SocketRole};

use super::{FindingKind::*, Verdict, assert_names, assert_says, stage::*};
use crate::why::WorkKind;

fn quick(stage: &mut Stage, requests: u32) -> &mut Stage {
    stage.repeat(requests, |it, _| it.serve(MS, |it| it.compute(1, &["get"], 30)))
}

#[test]
fn quick_requests_are_healthy_until_their_thread_is_saturated() {
    let with_pause = |us| {
        Stage::new("db")
            .repeat(500, |it, _| it.serve(us, |it| it.compute(1, &["get"], 80)))
            .as_service()
    };
    assert_says(&with_pause(2 * MS), Verdict::Healthy, &["500 requests to 127.0.0.1:80"]);
    assert_says(&with_pause(150), Verdict::Healthy, &[]);
    assert_names(&with_pause(5), Compute, &["get"]);
}

#[test]
fn one_wait_for_a_cpu_among_many_quick_requests_is_healthy() {
    let mut stage = Stage::new("db");
    quick(stage.bystander(9, "cron"), 500).repeat(2, |it, _| {
        it.serve(MS, |it| {
            it.on(1).switch(1, ktrail_trace::RunState::Runnable, 9);
            it.pass(25 * MS).on(1).switch(9, ktrail_trace::RunState::Runnable, 1);
            it
        })
    });
    assert_says(&stage.as_service(), Verdict::Healthy, &[]);
}

#[test]
fn a_rare_slow_command_explains_the_tail_and_the_queue_behind_it() {
    let mut stage = Stage::new("db");
    stage.repeat(3, |it, _| {
        quick(it, 300).serve(MS, |it| it.compute(1, &["match", "scan_keys"], 90 * MS));
        (1..3).fold(it, |it, other| {
            it.receive(1, &client(other), 80 * MS).pass(10).send(1, &client(other))
        })
    });
    let diagnosis = stage.as_service();
    assert_names(&diagnosis, Compute, &["9 of 909 requests", "match < scan_keys", "queued"]);
    assert_eq!(diagnosis.work, WorkKind::SlowRequests);
    let lengths = diagnosis.timelines.iter().map(|it| {
        assert!(it.steps.iter().all(|step| it.causes[step.cause].kind == Some(Compute)));
        it.steps.iter().map(|step| step.to.since(step.from)).sum::<u64>()
    });
    assert_eq!(Vec::from_iter(lengths), [90_020_000, 50_000]);
    let rows = diagnosis.comparison.unwrap().rows;
    let gap: u64 = rows.iter().map(|row| row.slow_ns - row.typical_ns).sum();
    assert_eq!(gap / MILLISECOND, (90 + 80 + 80) / 3);
}

#[test]
fn sampled_requests_add_up_to_the_time_of_all() {
    let mut stage = Stage::new("db");
    let diagnosis = stage
        .repeat(3000, |it, turn| it.serve(10, |it| it.sleep(1, 900 + u64::from(turn % 100))))
        .as_service();
    assert_names(&diagnosis, Sleep, &["3,000 requests"]);
    let exact: u64 = (0..3000).map(|turn| (920 + turn % 100) * 1000).sum();
    assert!(diagnosis.work_ns.abs_diff(exact) < exact / 10_000);
    assert!(diagnosis.findings[0].count.abs_diff(3000) < 60);
}

/// Three requests are in progress at once, and the loop is woken by each of them in turn.
fn overlapping_turns(answer: impl Fn(&mut Stage, u16), ask: impl Fn(&mut Stage, u16)) -> Stage {
    let mut stage = Stage::new("proxy");
    for _ in 0..10 {
        for number in 0..3 {
            stage.block(1, "epoll_wait", None).pass(15 * MS).deliver(1, &client(number));
            ask(stage.receive(1, &client(number), 0).pass(10), number);
        }
        for number in 0..3 {
            answer(stage.block(1, "epoll_wait", None).pass(15 * MS), number);
            stage.pass(10).send(1, &client(number));
        }
    }
    stage
}

#[test]
fn an_event_loop_waits_for_its_dependency_or_its_timer_and_not_for_other_clients() {
    let upstream = |number| socket(SocketRole::Client, 81, 50_000 + number);
    let mut proxy = overlapping_turns(
        |it, number| _ = it.deliver(1, &upstream(number)).pass(5).receive(1, &upstream(number), 5),
        |it, number| _ = it.send(1, &upstream(number)),
    );
    assert_names(&proxy.as_service(), Peer, &["100%", "127.0.0.1:81", "30 waits", "45.0 ms"]);
    let mut delaying = overlapping_turns(|it, _| _ = it.wake(0, 1), |_, _| {});
    assert_names(&delaying.as_service(), Sleep, &["100%"]);
    // In a runtime, each of those timers may have been for another task.
    let diagnosis = delaying.compute(1, &["handle@/srv/api.py"], 10).as_service();
    assert_names(&diagnosis, Runtime, &["event loop of Python"]);
}

#[test]
fn a_path_goes_on_into_a_traced_dependency() {
    let (out, into) =
        (socket(SocketRole::Client, 81, 50_000), socket(SocketRole::Server, 81, 50_000));
    let mut stage = Stage::new("front");
    stage.start(2, 2, "store").block(2, "recvfrom", Some(&into)).repeat(10, |it, _| {
        it.serve(MS, |it| {
            it.send(1, &out)
                .wake(1, 2)
                .block(1, "recvfrom", Some(&out))
                .receive(2, &into, 0)
                .pass(10);
            it.block_as(ktrail_trace::Sleep::Io, 2, Some("fsync"), Some(&file("/db")))
                .pass(30 * MS)
                .wake(0, 2);
            it.pass(10)
                .send(2, &into)
                .wake(2, 1)
                .block(2, "recvfrom", Some(&into))
                .receive(1, &out, 0)
        })
    });
    assert_names(&stage.as_service(), Sync, &["to 127.0.0.1:80", "/db"]);
}

#[test]
fn a_request_that_another_session_wakes_waited_for_a_lock() {
    let mut stage = Stage::new("db");
    stage.start(2, 2, "session").repeat(10, |it, _| {
        it.pass(10).block(2, "epoll_wait", None).serve(MS, |it| {
            it.block(1, "semop", None)
                .waits_in(1, &["wait_for_row"])
                .pass(200 * MS)
                .deliver(2, &client(1));
            it.receive(2, &client(1), 0).pass(10).wake(2, 1).send(2, &client(1))
        })
    });
    let words = ["session 2 held it", "waiting for its client", "201 ms", "wait_for_row"];
    assert_names(&stage.as_service(), Lock, &words);
}

#[test]
fn a_request_that_a_helper_wakes_waited_for_that_helpers_work() {
    let mut stage = Stage::new("app");
    stage.start(2, 1, "helper").block(2, "futex", None).repeat(10, |it, _| {
        it.serve(MS, |it| {
            it.wake(1, 2).block(1, "futex", None).compute(2, &["resize"], 50 * MS);
            it.wake(2, 1).block(2, "futex", None)
        })
    });
    assert_names(&stage.as_service(), Compute, &["helper 2", "resize"]);
}

/// Each request waits with this stack, while thread 2 runs with that one.
fn waiting_in(waiter: &[&str], runner: Option<&[&str]>) -> super::Diagnosis {
    let mut stage = Stage::new("app");
    stage.start(2, 1, "other").repeat(10, |it, _| {
        it.serve(MS, |it| {
            it.block(1, "futex", None).waits_in(1, waiter);
            match runner {
                Some(functions) => it.compute(2, functions, 50 * MS).wake(2, 1),
                None => it.pass(50 * MS).wake(0, 1),
            }
        })
    });
    stage.as_service()
}

#[test]
fn runtimes_are_known_by_their_functions() {
    let collecting =
        waiting_in(&["SafepointSynchronize::block"], Some(&["mark", "VM_GenCollectFull::doit"]));
    assert_names(&collecting, Gc, &["garbage collection in the JVM"]);
    assert_names(
        &waiting_in(&["ObjectMonitor::EnterI"], Some(&["work"])),
        Lock,
        &["monitor", "other 2"],
    );
    assert_names(&waiting_in(&["take_gil"], Some(&["crunch"])), Lock, &["GIL", "crunch"]);
    assert_names(&waiting_in(&["runtime.futex"], None), Runtime, &["inside Go", "go tool trace"]);
}

#[test]
fn a_request_that_is_never_answered_for_no_visible_cause_is_unknown() {
    let mut stage = Stage::new("app");
    quick(&mut stage, 5)
        .pass(MS)
        .receive(1, &client(0), 0)
        .pass(10)
        .block(1, "futex", None)
        .pass(2000 * MS);
    assert_says(&stage.as_service(), Verdict::Unknown, &["1 had no answer", "futex"]);
}

#[test]
fn dropped_connections_count_though_no_request_is_slow() {
    let listener = Resource {
        name: Name::new("127.0.0.1:80"),
        role: SocketRole::Listener,
        ..Resource::clone(&client(9))
    };
    let congestion =
        Congestion { socket: listener.into(), holdup: Holdup::AcceptQueueFull, count: 40, ns: 0 };
    let diagnosis = quick(&mut Stage::new("app"), 500)
        .add(1, Kind::Congestion(Box::new(congestion)))
        .as_service();
    assert_names(&diagnosis, Network, &["accept queue of 127.0.0.1:80", "40 connection attempts"]);
}

#[test]
fn gaps_keep_a_service_from_being_called_healthy() {
    let mut stage = Stage::new("db");
    let until = (quick(&mut stage, 300).now + 200 * MS) * 1000;
    stage.on(0).gap(until);
    assert_says(
        &quick(stage.pass(201 * MS), 300).as_service(),
        Verdict::Unknown,
        &["200 ms", "--buffer-size"],
    );
}

#[test]
fn lost_syscalls_hide_requests_only_where_no_socket_events_show_them() {
    let mut stage = Stage::new("db").with_syscalls();
    stage.on(0).lose_calls(u64::MAX);
    assert_eq!(quick(&mut stage, 600).as_service().verdict, Verdict::Healthy);
    stage.script.meta.limits.push(Limit::Transfers);
    assert_says(&stage.as_service(), Verdict::Unknown, &["gaps"]);
}

#[test]
fn a_wait_counts_once_however_many_requests_queue_behind_it() {
    let upstream = socket(SocketRole::Client, 81, 50_000);
    let mut stage = Stage::new("api");
    // Eight clients keep one worker busy, so each request queues behind seven calls of others.
    stage.repeat(600, |it, turn| {
        let own = client(turn as u16 % 8);
        it.receive(1, &own, u64::from(turn.min(7)) * 10_030).pass(10).send(1, &upstream);
        it.pass(5).block(1, "recvfrom", Some(&upstream)).pass(10 * MS - 5).deliver(1, &upstream);
        it.pass(10).receive(1, &upstream, 10).pass(10).send(1, &own)
    });
    let diagnosis = stage.as_service();
    assert_names(&diagnosis, Peer, &["of 10.0 ms on average", "they queued for 1 thread"]);
    assert!(diagnosis.findings[0].count.abs_diff(600) < 60, "{:?}", diagnosis.answer);
}

#[test]
fn a_client_that_gives_up_is_not_the_cause_of_a_missing_reply() {
    let mut stage = Stage::new("api");
    stage.repeat(5, |it, turn| {
        let own = client(1 + turn as u16);
        quick(it, 20).pass(MS).receive(1, &own, 0).pass(10).block(1, "epoll_wait", None);
        it.pass(200 * MS).deliver(1, &own).add(1, Kind::Closed { socket: own })
    });
    assert_says(&stage.as_service(), Verdict::Unknown, &["5 had no answer"]);
}

#[test]
fn requests_from_before_the_trace_keep_a_service_from_being_idle() {
    let mut stage = Stage::new("db");
    for pid in 2..5 {
        let pending = ktrail_trace::Pending { socket: client(pid as u16), unread_ns: None };
        stage.start(pid, pid, "db").block(pid, "semop", None).waits_in(pid, &["lock_row"]);
        stage.add(pid, Kind::Pending(pending));
    }
    let diagnosis = stage.block(1, "accept", None).pass(2000 * MS).as_service();
    let words = ["3 connections to 127.0.0.1:80", "3 db processes waited in semop, in lock_row"];
    assert_says(&diagnosis, Verdict::Unknown, &words);
}

#[test]
fn sleeps_in_two_functions_stay_apart() {
    let mut stage = Stage::new("api");
    stage.repeat(10, |it, _| {
        it.serve(MS, |it| {
            [("price", 2 * MS), ("audit", 60 * MS)].into_iter().fold(it, |it, (function, us)| {
                it.block(1, "nanosleep", None).waits_in(1, &[function]).pass(us).wake(0, 1).pass(5)
            })
        })
    });
    assert_names(&stage.as_service(), Sleep, &["10 waits of 60.0 ms", "in audit"]);
}
