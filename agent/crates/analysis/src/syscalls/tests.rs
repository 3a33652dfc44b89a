use ktrail_trace::{testing::*, *};
use proptest::prelude::*;

use super::*;

fn rows(script: &Script, capacity: usize) -> Vec<Row> {
    let mut pairs = Pairs::new(capacity);
    let tracker = script.replay(&mut pairs);
    pairs.close(1, tracker.now, &tracker)
}

#[test]
fn bytes_count_for_transfers_and_errors_for_what_the_program_sees() {
    let mut script = Script::new();
    for result in [100, -11, -512, 23] {
        script
            .enter(1, "read", &[])
            .leave(1, "read", result)
            .enter(1, "dup", &[])
            .leave(1, "dup", 9);
    }
    let rows = rows(&script, 9);
    let (read, dup) = (&rows[0].interval, &rows[1].interval);
    assert_eq!((read.calls, read.bytes, &read.errors[..]), (4, 123, &[(Errno(11), 1)][..]));
    assert_eq!((dup.calls, dup.bytes, dup.failed()), (4, 0, 0));
}

#[test]
fn the_bytes_of_messages_are_unknown_unless_the_trace_has_them() {
    let mut script = Script::new();
    script.enter(1, "sendmmsg", &[]).add(1, Kind::MessageBytes { bytes: 700 });
    script.leave(1, "sendmmsg", 2).enter(1, "sendmmsg", &[]).leave(1, "sendmmsg", -11);
    script.enter(1, "recvmmsg", &[]).leave(1, "recvmmsg", 2);
    let bytes = Vec::from_iter(rows(&script, 9).iter().map(|row| row.interval.exact_bytes()));
    assert_eq!(bytes, [Some(700), None]);
}

#[test]
fn a_busy_pair_and_a_blocked_one_outlast_a_crowd() {
    let mut script = Script::new();
    script.enter(1, "pause", &[]);
    for tid in 100..1100 {
        script
            .enter(tid, "sync", &[])
            .leave(tid, "sync", 0)
            .enter(2, "sync", &[])
            .leave(2, "sync", 0);
    }
    let rows = rows(script.at(50).tick(), 64);
    let of = |tid| rows.iter().find(|row| row.who.label.tid == Tid(tid)).unwrap();
    assert_eq!((rows.len(), of(1).age), (65, Some(Age { ns: 50, at_least: false })));
    assert!(of(2).interval.calls > 900 && of(0).interval.calls > 900);
}

proptest! {
    #![proptest_config(seeded(500))]
    #[test]
    fn eviction_changes_no_syscalls_figures(events in any_events(300, 50)) {
        let script = Script::of(events);
        let totals = |capacity| {
            let rows = rows(&script, capacity);
            let groups = group(&rows, Grouping::Syscall, |_| true);
            groups.into_iter().map(|group| (group.key, group.overall.stats.clone())).collect::<Vec<_>>()
        };
        prop_assert_eq!(totals(2), totals(usize::MAX));
    }
}
