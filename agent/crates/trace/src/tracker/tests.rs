use foldhash::HashMap;
use proptest::prelude::*;

use crate::{testing::*, *};

#[derive(Default)]
struct Log {
    spans: Vec<(Peer, Span)>,
    began: usize,
    calls: Vec<(Tid, Syscall, Outcome)>,
    ends: HashMap<Serial, (Time, bool)>,
    names: Vec<Name>,
}

impl Observer for Log {
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        self.spans.push((thread.peer(), *span));
        Ok(())
    }

    fn call_began(&mut self, _: &Thread, _: &Call) -> Flow {
        self.began += 1;
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.calls.push((thread.tid, call.syscall, *outcome));
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
        assert!(self.ends.insert(thread.serial, (at, thread.info.traced)).is_none());
        self.names.push(thread.info.comm.clone());
        Ok(())
    }
}

impl Log {
    fn of(script: &Script) -> Self {
        let mut log = Self::default();
        script.replay(&mut log);
        log
    }

    /// A thread's spans, each as `end:activity`.
    fn story(&self, tid: u32) -> String {
        let spans = self.spans.iter().filter(|(peer, _)| peer.tid == Tid(tid));
        let tell = |(_, span): &(Peer, Span)| match span.activity {
            Activity::Running => format!("{}:running", span.to),
            Activity::Runnable(Behind::Thread(other)) => {
                format!("{}:behind-{}", span.to, other.tid)
            }
            Activity::Runnable(behind) => format!("{}:behind-{behind:?}", span.to),
            Activity::Blocked(_, waker) => match waker.and_then(|waker| waker.thread) {
                Some(waker) => format!("{}:woken-by-{}", span.to, waker.tid),
                None => format!("{}:blocked", span.to),
            },
            Activity::Unknown => format!("{}:unknown", span.to),
        };
        spans.map(tell).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn a_wait_is_split_among_those_who_had_the_cpu() {
    let mut script = Script::new();
    script.at(5).switch(0, RunState::Runnable, 1).at(10).switch(1, ASLEEP, 2).at(20).wake(2, 1);
    script.at(30).switch(2, RunState::Runnable, 3).at(45).switch(3, ASLEEP, 1).at(50).tick();
    assert_eq!(
        Log::of(&script).story(1),
        "5:unknown 10:running 20:woken-by-2 30:behind-2 45:behind-3 50:running"
    );
}

#[test]
fn a_wake_up_that_starts_before_the_sleep_still_ends_it() {
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1);
    script.at(9).on(1).add(2, Kind::Waking { target: Tid(1), context: WakeContext::Task });
    script.at(10).on(0).switch(1, ASLEEP, 0);
    script.at(12).add(1, Kind::Wakeup { queue: Cpu(0), new: false, quota: Quota::default() });
    script.at(13).switch(0, RunState::Runnable, 1);
    assert_eq!(Log::of(&script).story(1), "10:running 12:woken-by-2 13:behind-IdleExit");
}

#[test]
fn a_missing_switch_is_placed_by_the_threads_own_account_or_left_unknown() {
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1).at(10).switch(1, RunState::Runnable, 2);
    script.at(50).add(1, Kind::Ran { ns: 30 }).switch(1, RunState::Runnable, 2);
    script.at(90).add(1, Kind::Ran { ns: 70 }).switch(1, RunState::Dead, 0);
    assert_eq!(Log::of(&script).story(1), "10:running 20:behind-2 50:running 90:unknown");
}

#[test]
fn waits_on_both_sides_of_a_missing_switch_keep_their_own_stacks() {
    #[derive(Default)]
    struct Waits(Vec<(u64, Option<u32>)>);
    impl Observer for Waits {
        fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
            if matches!(span.activity, Activity::Runnable(_) | Activity::Blocked(..)) {
                self.0.push((span.to.0, thread.stack.map(|stack| stack.0)));
            }
            Ok(())
        }
    }
    for second in [Some(2), None] {
        let (mut script, mut waits) = (Script::new(), Waits::default());
        script.switch(0, RunState::Runnable, 1).at(9).add(1, Kind::OffCpu { stack: StackId(1) });
        script.at(10).switch(1, RunState::Runnable, 0);
        if let Some(id) = second {
            script.at(49).add(1, Kind::OffCpu { stack: StackId(id) });
        }
        script.at(50).add(1, Kind::Ran { ns: 30 }).switch(1, ASLEEP, 0).at(90).tick();
        script.replay(&mut waits);
        assert_eq!(waits.0, [(20, Some(1)), (90, second)]);
    }
}

#[test]
fn a_thread_whose_last_switch_is_lost_ends_with_the_gap() {
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1).at(10).gap(20).at(15).add(1, Kind::Exit { status: 0 });
    assert_eq!(Log::of(script.at(900).tick()).story(1), "10:running 15:unknown");
}

#[test]
fn nothing_is_measured_across_a_gap() {
    let mut script = Script::new();
    script.enter(1, "read", &[0]).at(10).gap(20).at(30).leave(1, "read", 1);
    script.at(40).enter(1, "read", &[0]).at(47).leave(1, "read", 1).at(50).switch(1, ASLEEP, 0);
    let log = Log::of(&script);
    assert_eq!(log.story(1), "10:running 30:unknown 50:running");
    let times: Vec<_> = log.calls.iter().map(|call| call.2.elapsed).collect();
    assert_eq!(times, [Elapsed::Unknown, Elapsed::Exactly(7)]);
}

#[test]
fn a_thread_that_execs_keeps_its_call_under_the_leaders_id() {
    for leader_leaves_as in [1, 2] {
        let mut script = Script::new();
        script.thread(1, 1, "leader").thread(2, 1, "other").enter(2, "execve", &[]);
        script.at(3).add(1, Kind::Exit { status: 0 }).on(1).switch(
            leader_leaves_as,
            RunState::Dead,
            0,
        );
        script.at(5).on(0).add(1, Kind::Exec { old_tid: Tid(2), filename: Name::new("/x") });
        let log = Log::of(script.at(8).leave(1, "execve", 0));
        let outcome = Outcome {
            at: Time(8),
            result: Some(0),
            elapsed: Elapsed::Exactly(8),
            message_bytes: None,
        };
        assert_eq!((log.calls, log.ends.len()), (vec![(Tid(1), syscall("execve"), outcome)], 2));
    }
}

#[test]
fn a_leader_that_outlasts_an_exec_is_no_new_thread_and_takes_no_name() {
    let steps = [
        Kind::Rename { comm: Name::new("new") },
        Kind::Exec { old_tid: Tid(2), filename: Name::new("/new") },
    ];
    for (leaves_after, leaves_as) in (0..=steps.len()).flat_map(|step| [(step, 1), (step, 2)]) {
        let mut script = Script::new();
        script.thread(1, 1, "leader").thread(2, 1, "other").add(1, Kind::Exit { status: 0 });
        let (before, after) = steps.split_at(leaves_after);
        before.iter().for_each(|step| _ = script.add(1, step.clone()));
        script.at(5).on(1).switch(leaves_as, RunState::Dead, 0).on(0);
        after.iter().for_each(|step| _ = script.add(1, step.clone()));
        let log = Log::of(script.at(8).thread(3, 1, "child").enter(1, "getpid", &[]));
        let ends = [1, 2].map(|serial| log.ends[&Serial(serial)].0);
        assert_eq!(ends, [Time(5), Time(8)], "after {leaves_after} as {leaves_as}");
        assert_eq!(log.names, ["leader", "new", "child"].map(Name::new));
    }
}

proptest! {
    #![proptest_config(seeded(2000))]
    #[test]
    fn any_events_give_spans_without_hole_or_overlap_and_calls_that_end(events in any_events(120, 50)) {
        let may_leave = events.iter().any(|event| matches!(&event.kind, Kind::Thread(info) if !info.traced));
        let log = Log::of(&Script::of(events));
        let mut reached = HashMap::default();
        for (peer, span) in &log.spans {
            prop_assert!(span.from < span.to);
            let before = reached.insert(peer.serial, span.to).unwrap_or(span.from);
            prop_assert!(before == span.from || may_leave && before < span.from, "{peer:?} {span:?}");
        }
        for (serial, reached) in reached {
            let (end, traced) = log.ends[&serial];
            prop_assert!(reached == end || !traced || may_leave);
        }
        prop_assert_eq!(log.began, log.calls.len());
    }
}

#[test]
fn a_crowded_cpu_costs_few_spans_and_blames_no_one_falsely() {
    #[derive(Default)]
    struct Waits(u64, u64);
    impl Observer for Waits {
        fn span(&mut self, _: &Thread, span: &Span) -> Flow {
            if let Activity::Runnable(behind) = span.activity {
                (self.0, self.1) = (self.0 + 1, self.1 + span.ns());
                // Thread n has the CPU from 10n to 10n + 10.
                assert!(
                    !matches!(behind, Behind::Thread(other) if (span.from.0, span.ns()) != (10 * u64::from(other.tid.0), 10))
                );
            }
            Ok(())
        }
    }
    let (mut script, mut waits) = (Script::new(), Waits::default());
    (1..=5000).for_each(|tid| _ = script.thread(tid, 1, "one").wake(0, tid));
    (1..=5000).for_each(|tid| _ = script.at(10 * u64::from(tid)).switch(tid - 1, ASLEEP, tid));
    script.replay(&mut waits);
    assert_eq!(waits.1, 10 * 5000 * 5001 / 2);
    assert!(waits.0 < 50_000, "{}", waits.0);
}

#[test]
fn a_thread_whose_exit_may_be_lost_ends_where_it_was_last_known_to_live() {
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1).at(5).switch(1, ASLEEP, 2).at(8).switch(2, ASLEEP, 3);
    script.at(9).add(3, Kind::Exit { status: 0 }).at(10).gap(20).at(19).tick();
    script.at(30).switch(2, ASLEEP, 0).at(60).tick();
    let log = Log::of(&script);
    assert_eq!([1, 2, 3].map(|serial| log.ends[&Serial(serial)].0.0), [10, 60, 10]);
    assert_eq!(log.story(1), "5:running 10:blocked");
}

#[test]
fn a_wake_up_that_the_kernel_hid_is_counted() {
    let wakeup = || Kind::Wakeup { queue: Cpu(0), new: false, quota: Quota::default() };
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1).at(10).switch(1, ASLEEP, 0);
    script.at(20).switch(0, RunState::Runnable, 1).at(30).switch(1, ASLEEP, 2);
    script.at(40).switch(2, RunState::Runnable, 1).at(50).switch(1, ASLEEP, 2);
    script.at(60).add(1, wakeup()).switch(2, RunState::Runnable, 1).at(70).switch(1, ASLEEP, 2);
    script.at(80).wake(2, 1).switch(2, RunState::Runnable, 1);
    assert_eq!(script.replay(&mut ()).unreported, Unreported { switches: 0, wakeups: 3 });
    // Behind thread 2 it may have been waiting for the CPU, and not asleep.
    assert!(Log::of(&script).story(1).starts_with("10:running 20:blocked 30:running 40:unknown"));
}

#[test]
fn only_a_short_wait_for_an_idle_cpu_is_its_exit_from_idle() {
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1).at(10).switch(1, ASLEEP, 0);
    script.at(20).wake(0, 1).at(30).switch(0, RunState::Runnable, 1);
    script.at(40).switch(1, RunState::Runnable, 0).at(SECOND).switch(0, RunState::Runnable, 1);
    let story = Log::of(&script).story(1);
    assert!(story.ends_with("30:behind-IdleExit 40:running 1000000000:behind-Idle"), "{story}");
}

#[test]
fn a_callback_ends_the_replay_and_open_threads_still_end() {
    /// It halts at its first span.
    struct Impatient(Option<Halt>);
    impl Observer for Impatient {
        fn span(&mut self, _: &Thread, _: &Span) -> Flow {
            self.0.take().map_or(Ok(()), Err)
        }
    }
    let mut script = Script::new();
    script.switch(0, RunState::Runnable, 1).at(10).switch(1, ASLEEP, 0).at(99).wake(0, 1);
    for (halt, is_ok) in [(Halt::Done, true), (std::io::Error::other("full").into(), false)] {
        let mut observers = (Log::default(), Impatient(Some(halt)));
        assert_eq!(replay(&mut script.clone(), &mut observers).is_ok(), is_ok);
        assert_eq!(observers.0.ends[&Serial(1)].0, Time(10));
    }
}

#[test]
fn stolen_time_is_taken_from_the_end_of_a_running_span_and_from_nothing_else() {
    let mut script = Script::new();
    script.thread(1, 1, "a").at(10).switch(0, RunState::Runnable, 1);
    script.at(50).add(1, Kind::Stolen { ns: 15 }).at(60).add(1, Kind::Stolen { ns: 99 });
    script.at(70).switch(1, ASLEEP, 0).at(80).add(1, Kind::Stolen { ns: 5 });
    assert_eq!(
        Log::of(&script).story(1),
        "10:unknown 35:running 50:behind-Hypervisor 60:behind-Hypervisor 70:running 80:blocked"
    );
}

#[test]
fn a_quota_is_named_for_the_waiters_below_its_cgroup_until_they_run() {
    let mut script = Script::new();
    for (tid, path) in [(1, "/pod/a"), (2, "/pod/b"), (3, "/pod2"), (4, "/pod")] {
        let cgroup = CgroupId(tid.into());
        let info = ThreadInfo { pid: Tid(tid), cgroup, traced: true, ..ThreadInfo::default() };
        script.add(0, Kind::Cgroup { id: cgroup, path: Name::new(path), container: None });
        script.add(tid, Kind::Thread(Box::new(info)));
    }
    for tid in 1..=4 {
        script.at(tid.into()).switch(tid, RunState::Runnable, (tid + 1) % 5);
    }
    script.add(4, Kind::Throttled { cgroup: Name::new("/pod") });
    script.at(9).switch(0, RunState::Runnable, 1);
    let mut tracker = Tracker::new(script.meta);
    script.events.iter().for_each(|event| tracker.apply(event, &mut ()).unwrap());
    let owners = [1, 2, 3, 4].map(|tid| tracker.thread(Tid(tid)).unwrap().quota_cgroup.clone());
    assert_eq!(owners, [None, Some(Name::new("/pod")), None, Some(Name::new("/pod"))]);
}
