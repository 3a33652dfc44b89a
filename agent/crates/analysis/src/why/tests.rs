use ktrail_trace::{testing::*, *};
use proptest::prelude::*;

use super::{Place, *};
use crate::directory::Directory;

const RUNNABLE: RunState = RunState::Runnable;

fn survey(script: &Script) -> (Segments<Vec<u8>>, Directory) {
    let mut observers = (Journal::new(Vec::new(), (Time(0), Time::MAX)), Directory::default());
    script.replay(&mut observers);
    (observers.0.finish(Ok).unwrap(), observers.1)
}

fn whole_life(segments: &Segments<Vec<u8>>, thread: Serial) -> Subject {
    Subject { thread, from: segments.lives[&thread].from, to: segments.lives[&thread].to }
}

/// The path of the first thread, as ids, what each was doing, and for how long.
fn path(script: &Script) -> Vec<(u32, Doing, u64)> {
    let (segments, directory) = survey(script);
    let steps = critical_path(&segments, whole_life(&segments, Serial(1)));
    steps
        .into_iter()
        .map(|step| (directory.thread(step.thread).label.tid.0, step.doing, step.ns))
        .collect()
}

fn blocked(name: &str, object: Option<&str>, end: End) -> Doing {
    Doing::Blocked {
        place: Place::Call(syscall(name)),
        object: object.map(|file| Awaited::File(Name::new(file))),
        end,
    }
}

#[test]
fn when_make_waits_for_a_compiler_in_io_wait_the_answer_is_the_disk() {
    let mut script = Script::new();
    script
        .thread(1, 1, "make")
        .thread(2, 2, "cc")
        .enter(1, "wait4", &[])
        .at(5)
        .switch(1, ASLEEP, 2);
    script
        .enter(2, "open", &[0, 0])
        .add(2, Kind::Path(PathArg { arg: 0, cut: false, path: Name::new("a.c") }));
    script.leave(2, "open", 3).enter(2, "dup2", &[3, 0]).leave(2, "dup2", 0).enter(2, "read", &[0]);
    script
        .at(20)
        .switch(2, RunState::Blocked(Sleep::Io), 0)
        .at(90)
        .wake(0, 2)
        .at(92)
        .switch(0, RUNNABLE, 2);
    script.at(100).wake(2, 1).switch(2, RunState::Dead, 1);
    let disk = blocked("read", Some("a.c"), End::Io);
    assert_eq!(
        path(&script),
        [(2, disk, 70), (2, Doing::Running, 23), (1, Doing::Running, 5), (2, Doing::Runnable, 2)]
    );
}

#[test]
fn a_wait_that_times_out_and_is_tried_again_is_for_whoever_ends_it() {
    let mut script = Script::new();
    script
        .thread(1, 1, "cargo")
        .on(1)
        .switch(0, RUNNABLE, 2)
        .on(0)
        .enter(1, "futex", &[])
        .switch(1, ASLEEP, 0);
    script.at(500).wake(0, 1).switch(0, RUNNABLE, 1).leave(1, "futex", -110);
    script.at(501).enter(1, "futex", &[]).switch(1, ASLEEP, 0).at(600).wake(2, 1);
    assert_eq!(path(&script), [(2, Doing::Running, 600)]);
}

#[test]
fn a_gap_in_the_wakers_past_ends_the_path() {
    let mut script = Script::new();
    script.thread(1, 1, "a").thread(2, 2, "b").enter(1, "pause", &[]).switch(1, ASLEEP, 0);
    script.at(60).enter(2, "kill", &[]).at(100).wake(2, 1);
    assert_eq!(path(&script), [(2, Doing::Unknown, 60), (2, Doing::Running, 40)]);
}

#[test]
fn a_cycle_ends_the_path() {
    let mut script = Script::new();
    script.enter(1, "pause", &[]).switch(1, ASLEEP, 2).enter(2, "pause", &[]).switch(2, ASLEEP, 0);
    script.at(50).wake(1, 2).wake(2, 1);
    assert_eq!(path(&script), [(2, blocked("pause", None, End::Cycle(Serial(1))), 50)]);
}

/// The threads with the worst stalls, when each has these waits: a call, a futex's arguments, ms.
/// A thread that is in a futex call ends each wait.
fn worst(threads: &[&[(&str, [u64; 3], u64)]]) -> Vec<(u64, u64)> {
    let (mut script, mut now) = (Script::new(), 0);
    (10..).zip(threads).for_each(|(tid, _)| _ = script.thread(tid, 1, "t"));
    script.thread(99, 1, "waker").on(1).enter(99, "futex", &[]).on(0);
    for (tid, waits) in (10..).zip(threads) {
        for (name, args, ms) in *waits {
            script.enter(tid, name, args).switch(tid, ASLEEP, 0);
            now += ms * MILLISECOND;
            script.at(now).on(1).wake(99, tid).on(0).switch(0, RUNNABLE, tid).leave(tid, name, 0);
        }
        script.switch(tid, RunState::Dead, 0);
    }
    let mut stalls = Stalls::default();
    script.replay(&mut stalls);
    stalls.worst.iter().map(|stall| (stall.subject.thread.0, stall.ns() / MILLISECOND)).collect()
}

#[test]
fn waits_for_work_are_no_stalls() {
    let idle = |name| (name, [0; 3], 900);
    let condition = |count| ("futex", [0x100, 137, count], 900);
    let mutexes = [("futex", [0x200, 128, 2], 30), ("futex", [0x300, 137, 2], 20)];
    let threads: [&[_]; _] = [
        &[idle("epoll_wait"), idle("accept4"), idle("ppoll"), idle("wait4")],
        &[condition(1), condition(2), ("futex", [0x400, 393, 0], 900)],
        &[idle("clock_nanosleep"); 4],
        &[idle("read"); 4],
        &mutexes[..1],
        &mutexes[1..],
        &[idle("epoll_wait"), ("clock_nanosleep", [0; 3], 50), idle("epoll_wait")],
        &[("read", [0; 3], 1), ("read", [0; 3], 40), ("read", [0; 3], 1)],
    ];
    assert_eq!(worst(&threads), [(7, 50), (8, 40), (5, 30), (6, 20)]);
}

#[test]
fn a_wait_for_2_or_3_is_no_stall_if_its_word_goes_on_counting() {
    let wait = |word, value| ("futex", [word, 393, value], 10 + value);
    let condition = [wait(0x100, 2), wait(0x104, 3), wait(0x100, 4)];
    assert_eq!(worst(&[&condition, &[wait(0x208, 2), wait(0x20c, 3)]]), [(2, 13)]);
}

#[test]
fn a_long_turn_of_an_event_loop_is_a_stall_even_on_a_cpu() {
    let mut script = Script::new();
    for (returns, waits_again) in [(500, 501), (900, 940), (950, 955)] {
        script.enter(1, "epoll_wait", &[]).at(returns).leave(1, "epoll_wait", 1).at(waits_again);
    }
    let mut stalls = Stalls::default();
    script.replay(&mut stalls);
    assert_eq!(
        (stalls.worst[0].kind, stalls.worst[0].subject.from, stalls.worst[0].ns()),
        (StallKind::Turn, Time(900), 40)
    );
}

proptest! {
    #![proptest_config(seeded(1000))]
    #[test]
    fn causes_and_the_path_each_sum_to_the_window(mut events in any_events(150, 50), cut in 0..1000u64) {
        for event in &mut events {
            if let Kind::Thread(info) = &mut event.kind {
                info.traced = true;
            }
        }
        let script = Script::of(events);
        let (segments, _) = survey(&script);
        for &thread in segments.lives.keys() {
            let life = whole_life(&segments, thread);
            let subject = Subject { from: life.from.plus(cut / 4), to: Time(life.to.0.saturating_sub(cut)), ..life };
            let mut causes = Causes::new(subject);
            script.replay(&mut causes);
            let wall = subject.to.since(subject.from);
            prop_assert_eq!(causes.ranked().iter().map(|cause| cause.1.ns).sum::<u64>(), wall);
            prop_assert_eq!(critical_path(&segments, subject).iter().map(|step| step.ns).sum::<u64>(), wall);
        }
    }
}

#[test]
fn a_wait_for_a_lock_is_one_stall_however_often_signals_interrupt_it() {
    const LOCK_PI: u64 = 6;
    const RESTART: i64 = -512;
    let longest = |handler_ns: u64| {
        let (mut script, mut now) = (Script::new(), 0);
        script.thread(1, 1, "waiter").switch(0, RUNNABLE, 1);
        for result in [RESTART, RESTART, 0] {
            script.at(now).enter(1, "futex", &[0x1000, LOCK_PI, 0, 0]).switch(1, ASLEEP, 0);
            now += SECOND;
            script.at(now).wake(2, 1).switch(0, RUNNABLE, 1).leave(1, "futex", result);
            now += handler_ns;
        }
        let mut stalls = Stalls::new(&script.meta, Selection::default());
        script.replay(&mut stalls);
        stalls.worst[0].ns()
    };
    assert_eq!([longest(10), longest(SECOND)], [3 * SECOND + 20, SECOND]);
}
