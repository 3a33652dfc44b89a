//! Each kind of finding and each verdict, on made-up traces.

mod commands;
mod services;
pub mod stage;

use ktrail_trace::{
    SECOND, Selection, Time,
    testing::{Script, any_events, seeded},
};
use proptest::prelude::*;

use super::{Diagnosis, FindingKind, Observers, Verdict};
use crate::why::Journal;

/// The first finding is of `kind`, and the answer has each of `words` in at most six lines.
#[track_caller]
fn assert_names(diagnosis: &Diagnosis, kind: FindingKind, words: &[&str]) {
    assert_eq!(diagnosis.findings.first().map(|it| it.kind), Some(kind), "{diagnosis:#?}");
    assert_says(diagnosis, Verdict::Found, words);
    assert!(diagnosis.answer.last().is_some_and(|it| it.starts_with("Try ")), "{diagnosis:#?}");
}

#[track_caller]
fn assert_says(diagnosis: &Diagnosis, verdict: Verdict, words: &[&str]) {
    let answer = diagnosis.answer.join("\n");
    assert_eq!(diagnosis.verdict, verdict, "{answer}");
    assert!(words.iter().all(|word| answer.contains(word)), "{words:?} in\n{answer}");
    assert!(answer.lines().count() <= 6, "{answer}");
}

#[test]
fn threads_that_last_too_long_to_add_up_are_refused_unless_a_part_is_chosen() {
    const YEAR: u64 = 365 * 86_400 * SECOND;
    let mut stage = stage::Stage::new("first");
    stage.start(2, 1, "second").pass(20 * YEAR / 1000).on(0).tick();
    let is_taken = |to| {
        let mut observers = Observers::new(&Selection { to, ..Selection::default() }, Time(0));
        let mut journal = Journal::new(Vec::new(), (Time(0), to));
        stage.script.replay(&mut (observers.all(), &mut journal));
        observers.check_length(&journal.finish(Ok).unwrap()).is_ok()
    };
    assert_eq!([Time::MAX, Time(17 * YEAR)].map(is_taken), [false, true]);
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_events_get_a_verdict_whose_findings_fit_in_the_work(
        events in any_events(300, 3_000_000),
        is_command: bool,
    ) {
        let mut script = Script::of(events);
        (script.meta.features.waits, script.meta.features.sockets) = (true, true);
        let diagnosis = stage::diagnose(&script, is_command);
        prop_assert!(diagnosis.findings.iter().map(|it| it.ns).sum::<u64>() <= diagnosis.work_ns);
        prop_assert_eq!(diagnosis.findings.is_empty(), diagnosis.verdict != Verdict::Found);
        prop_assert!(diagnosis.answer.len() <= 6);
    }
}
