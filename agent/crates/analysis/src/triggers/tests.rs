use ktrail_trace::{
    Args, Cpu, FutexWait, Kind, LockKind, Sleep, SocketRole, Status, WaitStart, testing::*,
};

use super::*;
use crate::requests::tests::Traffic;

const MS: u64 = MILLISECOND;

/// The rule, thread, start and end in ms, and wholeness of each snapshot in the first minute.
fn fired(rules: &[&str], script: &mut Script) -> Vec<(String, u32, u64, u64, bool)> {
    let rules = rules.iter().map(|rule| rule.parse().unwrap()).collect();
    let mut triggers = Triggers::new(rules, SECOND, 10 * SECOND, None);
    (0..6000).for_each(|step| _ = script.at(step * 10 * MS).tick());
    script.events.sort_by_key(|event| event.ts);
    let (mut tracker, mut fired) = (Tracker::new(script.meta.clone()), Vec::new());
    for event in &script.events {
        tracker.apply(event, &mut triggers).unwrap();
        triggers.batch_ended(&tracker).unwrap();
        if triggers.pending().is_some_and(|(_, due)| due <= tracker.now) {
            let Trigger { rule, delay, .. } = triggers.take(tracker.now).unwrap();
            let Delay { tid, from, to, whole, .. } = delay.unwrap();
            fired.push((rule, tid.0, from.0 / MS, to.0 / MS, whole));
        }
    }
    fired
}

fn call<'a>(script: &'a mut Script, tid: u32, name: &str, from: u64, to: u64) -> &'a mut Script {
    script.at(from * MS).enter(tid, name, &[]).switch(tid, ASLEEP, 0);
    script.at(to * MS).wake(0, tid).switch(0, RunState::Runnable, tid).leave(tid, name, 0)
}

#[test]
fn one_stall_is_one_snapshot_and_the_cooldown_holds_back_the_next() {
    let (mut script, rule) = (Script::new(), "syscall:fsync>500ms");
    for (tid, from, to) in
        [(1, 0, 500), (1, 1000, 3000), (2, 1010, 3010), (1, 5000, 6000), (3, 20_000, 20_501)]
    {
        call(&mut script, tid, "fsync", from, to);
    }
    let expected = [(rule.into(), 1, 1000, 3000, true), (rule.into(), 3, 20_000, 20_501, true)];
    assert_eq!(fired(&[rule], &mut script), expected);
}

#[test]
fn a_wait_that_never_ends_fires_once_and_outlasts_a_cooldown() {
    let mut script = Script::new();
    script.at(SECOND).enter(1, "fsync", &[]).at(7 * SECOND).wake(0, 2);
    let expected =
        [("syscall>1s".into(), 1, 1000, 6050, false), ("runq>20ms".into(), 2, 7000, 20_050, false)];
    assert_eq!(fired(&["runq>20ms", "syscall>1s"], &mut script), expected);
}

#[test]
fn a_call_in_which_threads_idle_fires_only_by_name_and_if_it_began_in_the_trace() {
    let mut script = Script::new();
    let status =
        Status { state: ASLEEP, cpu: Cpu(0), call: Some((syscall("read"), Args::default())) };
    script.add(1, Kind::Status(Box::new(status)));
    call(call(&mut script, 2, "epoll_wait", 0, 900), 3, "read", 1000, 1900);
    assert_eq!(fired(&["syscall>100ms", "syscall:%desc>100ms"], &mut script.clone()), []);
    assert_eq!(
        fired(&["syscall:read>100ms"], &mut script),
        [("syscall:read>100ms".into(), 3, 1000, 1900, true)]
    );
}

#[test]
fn a_read_fires_for_its_time_on_the_disk_and_not_for_its_idling() {
    let read = |sleep, to| {
        let mut script = Script::new();
        script.at(SECOND).enter(1, "read", &[]).switch(1, RunState::Blocked(sleep), 0);
        // However long it then waits for a CPU, the call itself was not slow.
        script.at(to * MS).wake(0, 1).at(1900 * MS).switch(0, RunState::Runnable, 1);
        fired(&["syscall>100ms"], script.leave(1, "read", 1).switch(1, ASLEEP, 0))
    };
    for sleep in [Sleep::Io, Sleep::Uninterruptible] {
        assert_eq!(read(sleep, 1800), [("syscall>100ms".into(), 1, 1000, 1900, true)]);
        assert_eq!(read(sleep, 1010), []);
    }
    assert_eq!(read(Sleep::Interruptible, 1800), []);
}

#[test]
fn a_call_that_goes_on_in_restart_syscall_is_timed_from_its_start() {
    for name in ["futex", "poll", "clock_nanosleep"] {
        let (mut script, rule) = (Script::new(), format!("syscall:{name}>500ms"));
        script.at(SECOND).enter(1, name, &[]).at(1300 * MS).leave(1, name, SUSPENDED);
        call(&mut script, 1, "restart_syscall", 1310, 1700);
        assert_eq!(fired(&[&rule], &mut script), [(rule, 1, 1000, 1700, true)]);
    }
}

#[test]
fn the_parts_of_an_interrupted_lock_wait_add_up() {
    let fired_by = |parts: [(u64, u64, i64); 2]| {
        let (mut script, owner) = (Script::new(), Some((LockKind::Mutex, Tid(2))));
        script.thread(1, 1, "waiter").thread(2, 1, "holder");
        for (from, to, result) in parts {
            let wait = FutexWait { word: 8, timed: true, owner, found: false };
            script.at(from * MS).add(1, Kind::FutexWait(wait));
            script.at(to * MS).add(1, Kind::FutexEnd { result, waker: Tid(0) });
        }
        fired(&["lock>500ms"], &mut script)
    };
    let whole = [("lock>500ms".into(), 1, 1000, 1700, true)];
    assert_eq!(fired_by([(1000, 1300, SUSPENDED), (1310, 1700, 0)]), whole);
    assert_eq!(fired_by([(1000, 1300, 0), (1310, 1700, 0)]), []);
    assert_eq!(fired_by([(1000, 1100, SUSPENDED), (1600, 1700, 0)]), []);
}

#[test]
fn nothing_is_timed_across_a_gap_or_a_hidden_switch() {
    let mut script = Script::new();
    call(&mut script, 1, "fsync", 0, 900).at(10 * MS).gap(20 * MS);
    script
        .at(SECOND)
        .wake(0, 2)
        .at(2 * SECOND)
        .add(2, Kind::Ran { ns: 999 * MS })
        .switch(2, ASLEEP, 0);
    assert_eq!(fired(&["syscall>100ms", "runq>100ms"], &mut script), []);
}

#[test]
fn a_request_fires_once_whether_it_is_answered_or_not() {
    let mut traffic = Traffic::new(SocketRole::Server);
    for (from, to) in [(100, 150), (1000, 1120), (5000, 5200)] {
        traffic.receive(from * 1000, from * 1000, 9).send(to * 1000, 9);
    }
    traffic.receive(20_000_000, 20_000_000, 9);
    for rule in ["request>100ms", "request:80>100ms", "request:127.0.0.1:80>100ms"] {
        let found = fired(&[rule], &mut traffic.script.clone());
        assert_eq!(found[0], (rule.into(), 1, 1000, 1120, true));
        assert!(matches!(found[1..], [(_, 1, 20_000, 24_000.., false)]), "{found:?}");
    }
    assert_eq!(fired(&["request:81>100ms"], &mut traffic.script), []);
    let mut calls = Traffic::new(SocketRole::Client);
    assert_eq!(fired(&["request>100ms"], &mut calls.send(10, 9).script), []);
}

#[test]
fn without_syscalls_a_sleep_in_a_call_fires() {
    let sleep = |rule: &str, name, found| {
        let mut script = Script::new();
        let start =
            WaitStart { call: Some((syscall(name), Args::default())), resource: None, found };
        let wait = Kind::Wait(Box::new(start));
        match found {
            true => script.at(SECOND).switch(1, ASLEEP, 0).add(1, wait),
            false => script.at(SECOND).add(1, wait).switch(1, ASLEEP, 0),
        };
        script.at(1600 * MS).wake(0, 1).at(1900 * MS).switch(0, RunState::Runnable, 1);
        Vec::from_iter(fired(&[rule], &mut script).into_iter().map(|it| (it.2, it.3, it.4)))
    };
    assert_eq!(sleep("syscall>500ms", "fsync", false), [(1000, 1600, true)]);
    assert_eq!(sleep("syscall>500ms", "fsync", true), [(1000, 1600, false)]);
    assert_eq!(sleep("syscall:read>500ms", "read", false), [(1000, 1600, true)]);
    assert_eq!(sleep("syscall:read>500ms", "read", true), []);
    assert_eq!(sleep("syscall>500ms", "read", false), []);
    assert_eq!(sleep("syscall>700ms", "fsync", false), []);
}

#[test]
fn a_bad_rule_says_what_is_wrong() {
    for (rule, word) in [
        ("runq", "quote"),
        ("runq>20", "unit"),
        ("lock>0s", "zero"),
        ("syscall:reed>1s", "'reed'"),
        ("request:web>1s", "port"),
    ] {
        assert!(rule.parse::<Rule>().unwrap_err().contains(word), "{rule}");
    }
}
