use ktrail_trace::{
    Function, FutexWait, PthreadCall, Tid, errno,
    testing::{Script, any_events, seeded},
};
use proptest::prelude::*;

use super::*;

fn wait(word: u64, owner: u32, found: bool) -> Kind {
    Kind::FutexWait(FutexWait {
        word,
        timed: false,
        owner: Some((LockKind::Mutex, Tid(owner))),
        found,
    })
}

fn end(waker: u32) -> Kind {
    Kind::FutexEnd { result: 0, waker: Tid(waker) }
}

fn three_threads() -> Script {
    let mut script = Script::new();
    script.thread(1, 1, "a").thread(2, 1, "b").thread(3, 1, "c");
    script
}

fn analyse(script: &Script, selection: Selection) -> Locks {
    let mut locks = Locks::new(selection);
    script.replay(&mut locks);
    locks
}

#[test]
fn a_wait_is_shared_among_those_who_held_the_mutex_during_it() {
    let (mut script, wake) = (three_threads(), Kind::FutexWake { word: 8, count: 1 });
    script.at(100).add(2, wait(8, 1, false)).at(110).add(3, wait(8, 1, false));
    script.at(200).add(1, wake.clone()).at(205).add(2, end(1));
    script.at(500).add(2, wake).at(510).add(3, end(2));
    let holders = |selection| {
        let row = analyse(&script, selection).rows().remove(0);
        (
            row.waits.ns,
            row.holders
                .ranked()
                .iter()
                .map(|(holder, sum)| (holder.0.tid.0, sum.ns))
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(holders(Selection::default()), (505, vec![(2, 310), (1, 195)]));
    let part =
        Selection { tids: vec![Tid(3)], from: Time(150), to: Time(300), ..Selection::default() };
    assert_eq!(holders(part), (150, vec![(2, 100), (1, 50)]));
}

#[test]
fn an_owner_that_was_read_before_its_own_wait_closes_no_cycle() {
    let mut script = three_threads();
    script.at(10).add(1, wait(8, 2, true)).at(20).add(2, wait(16, 1, true));
    assert!(analyse(&script, Selection::default()).deadlocks.is_empty());
    script.at(30).add(1, wait(8, 2, true));
    assert_eq!(analyse(&script, Selection::default()).deadlocks.len(), 1);
    // A third thread unlocks the mutex after all.
    script.at(40).add(1, end(3));
    assert!(analyse(&script, Selection::default()).deadlocks.is_empty());
}

#[test]
fn a_deadlock_shows_for_each_member_and_outlasts_their_deaths() {
    let mut script = three_threads();
    script.at(10).add(1, wait(8, 2, true)).add(2, wait(16, 1, true));
    script.at(20).add(1, Kind::FutexEnd { result: -512, waker: Tid(0) }).at(30).add(2, end(1));
    let only = |tid| Selection { tids: vec![Tid(tid)], ..Selection::default() };
    assert_eq!([1, 2, 3].map(|tid| analyse(&script, only(tid)).deadlocks.len()), [1, 1, 0]);
}

#[test]
fn a_wait_that_a_gap_cuts_counts_once() {
    let mut script = three_threads();
    script.at(1000).add(2, wait(0x40, 1, false)).at(2000).gap(3000);
    script.at(4000).add(2, wait(0x40, 1, true)).at(9000).add(0, Kind::Tick);
    let row = &analyse(&script, Selection::default()).rows()[0];
    assert_eq!((row.waits.count, row.unfinished, row.waits.ns), (1, 1, 6000));
}

#[test]
fn a_waker_that_has_ended_is_still_named() {
    let mut script = three_threads();
    script.at(10).add(1, Kind::FutexWait(FutexWait { word: 8, ..FutexWait::default() }));
    script.at(20).add(2, Kind::Exit { status: 0 }).meta.features.sched = false;
    script.at(30).add(1, end(2));
    let holders = analyse(&script, Selection::default()).rows().remove(0).holders.ranked();
    assert_eq!((holders[0].0.0.tid, holders[0].1.ns), (Tid(2), 20));
}

#[test]
fn a_hold_ends_when_another_thread_succeeds_in_unlocking() {
    let mut script = three_threads();
    let mut call = |at, tid, name, result| {
        let function = Function::all().find(|function| function.name() == name).unwrap();
        let call = PthreadCall { function, object: 8, other: 0 };
        script.at(at).add(tid, Kind::PthreadEnter(call));
        script.at(at + 1).add(tid, Kind::PthreadExit { call, result });
    };
    call(9, 1, "pthread_mutex_lock", 0);
    call(20, 2, "pthread_mutex_unlock", errno::EPERM);
    call(50, 3, "pthread_mutex_unlock", 0);
    script.at(900).add(1, Kind::Tick);
    assert_eq!(analyse(&script, Selection::default()).rows()[0].holds, Times::one(40));
}

#[test]
fn objects_past_the_limit_keep_their_counts() {
    let (mut script, words) = (three_threads(), 3 * MAX_OBJECTS as u64);
    (0..words).for_each(|word| {
        _ = script.at(word * 10).add(1, wait(word * 8, 2, false)).at(word * 10 + 3).add(1, end(2))
    });
    let rows = analyse(&script, Selection::default()).rows();
    assert!(rows.len() <= MAX_OBJECTS + 1);
    assert_eq!(
        rows.iter().fold((0, 0), |sum, row| (sum.0 + row.waits.count, sum.1 + row.waits.ns)),
        (words, 3 * words)
    );
}

proptest! {
    #![proptest_config(seeded(512))]
    #[test]
    fn holders_never_account_for_more_than_the_waiting(events in any_events(300, 1000), from in 0..50_000u64) {
        for row in analyse(&Script::of(events), Selection { from: Time(from), ..Selection::default() }).rows() {
            prop_assert!(row.holders.ranked().iter().map(|holder| holder.1.ns).sum::<u64>() <= row.waits.ns);
        }
    }
}

#[test]
fn waits_to_enter_a_java_monitor_are_one_mutex_and_other_parking_is_not() {
    use crate::why::diagnosis::tests::stage::Stage;
    let mut stage = Stage::new("java");
    for (thread, function) in
        [(2, "ObjectMonitor::EnterI"), (3, "ObjectMonitor::EnterI"), (4, "JVM_Sleep")]
    {
        stage.start(thread, 1, "worker").add(thread, wait(u64::from(thread) * 64, 0, false));
        stage.block(thread, "futex", None).waits_in(thread, &["os::PlatformEvent::park", function]);
        stage.pass(500).wake(1, thread).add(thread, end(1));
    }
    let rows = analyse(&stage.script, Selection::default()).rows();
    let rows = rows.iter().map(|row| (row.lock.symbol.to_string(), row.waits.count, row.waits.ns));
    assert_eq!(
        Vec::from_iter(rows),
        [("Java monitors".into(), 2, 1_000_000), (String::new(), 1, 500_000)]
    );
}
