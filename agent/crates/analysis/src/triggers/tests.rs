use ktrail_trace::{Args, Cpu, FutexWait, Kind, LockKind, Sleep, Status, testing::*};

use super::*;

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
fn a_bad_rule_says_what_is_wrong() {
    for (rule, word) in
        [("runq", "quote"), ("runq>20", "unit"), ("lock>0s", "zero"), ("syscall:reed>1s", "'reed'")]
    {
        assert!(rule.parse::<Rule>().unwrap_err().contains(word), "{rule}");
    }
}
