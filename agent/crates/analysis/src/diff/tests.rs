//! Comparisons of made-up runs.

use ktrail_trace::{Feature, MILLISECOND, Reason, RunState, Sleep, SocketRole, Tid};

use super::*;
use crate::why::diagnosis::tests::stage::*;

#[track_caller]
fn diff(before: &Survey, after: &Survey, verdict: Verdict, words: &[&str]) -> Diff {
    let diff = compare([before, after]).unwrap();
    let answer = diff.answer.join("\n");
    assert_eq!(diff.verdict, verdict, "{answer}");
    assert!(words.iter().all(|word| answer.contains(word)), "{words:?} in\n{answer}");
    assert_eq!(diff.flame.total(), [diff.before_ns, diff.after_ns]);
    diff
}

fn ledger(folder: &str, syncs: u32, us: u64) -> Survey {
    let file = file(&format!("/tmp/{folder}/ledger.db"));
    let mut stage = Stage::new("import");
    stage.compute(1, &["parse"], 100 * MS).repeat(syncs, |it, _| {
        it.block_as(Sleep::Io, 1, Some("fsync"), Some(&file));
        it.because(1, Reason::Journal, |_| {}).pass(us).wake(0, 1)
    });
    stage.survey(true)
}

#[test]
fn more_syncs_of_one_file_are_told_from_slower_ones_in_any_folder() {
    let before = ledger("a1x", 10, MS);
    let words = ["+1.50 s", "ledger.db", "1,500 more waits (1,510 against 10)"];
    let more = diff(&before, &ledger("zzq", 1510, MS), Verdict::Slower, &words);
    let times = more.changes.iter().map(|it| (it.kind, it.before_ns, it.after_ns));
    let expected = [(FindingKind::Sync, 10, 1510), (FindingKind::Compute, 100, 100)];
    let expected = expected.map(|(kind, a, b)| (Some(kind), a * MILLISECOND, b * MILLISECOND));
    assert_eq!(Vec::from_iter(times), expected);
    let slower = ledger("b", 10, 9 * MS);
    diff(&before, &slower, Verdict::Slower, &["10 waits, of 9.00 ms against 1.00 ms"]);
    diff(&slower, &before, Verdict::Faster, &["-80.0 ms", "42% less"]);
}

#[test]
fn the_function_that_grew_is_named_and_not_the_largest() {
    let run = |ms| {
        let mut stage = Stage::new("build");
        stage.repeat(900, |it, _| it.compute(1, &["link", "main"], MS));
        stage.repeat(ms, |it, _| it.compute(1, &["hash", "scan", "main"], MS));
        stage.survey(true)
    };
    let diff = diff(&run(1), &run(301), Verdict::Slower, &["in hash < scan < main"]);
    assert!(diff.is_slower_by(0.3) && !diff.is_slower_by(0.4));
}

#[test]
fn a_small_change_is_noise_in_computing_and_not_in_a_timer() {
    let computing = |ms| Stage::new("job").compute(1, &["f"], ms * MS).survey(true);
    let same = diff(&computing(1000), &computing(1060), Verdict::Same, &["within the noise"]);
    assert!(!same.is_slower_by(0.01));
    let sleeping = |ms| Stage::new("job").sleep(1, ms * MS).survey(true);
    diff(&sleeping(1000), &sleeping(1060), Verdict::Slower, &["+60.0 ms", "asleep"]);
}

fn proxy(requests: u32, port: u16, us: impl Fn(u32) -> u64) -> Survey {
    let upstream = socket(SocketRole::Client, port, 50_000);
    let mut stage = Stage::new("proxy");
    stage.repeat(requests, |it, turn| {
        it.serve(MS, |it| {
            it.send(1, &upstream).block(1, "read", Some(&upstream)).pass(us(turn));
            it.deliver(1, &upstream).receive(1, &upstream, 0)
        })
    });
    stage.survey(false)
}

#[test]
fn servers_compare_by_the_request_whatever_their_load_and_ports() {
    let before = proxy(2000, 41_000, |_| MS);
    diff(&before, &proxy(50, 42_000, |_| MS), Verdict::Same, &["1.02 ms against 1.02 ms"]);
    let words = ["+4.00 ms", "127.0.0.1:42000", "1.0 waits a request", "p99 from 1.02 ms to 5.02"];
    let slower = diff(&before, &proxy(50, 42_000, |_| 5 * MS), Verdict::Slower, &words);
    assert_eq!(slower.changes[0].kind, Some(FindingKind::Peer));
    assert_eq!(slower.changes.len(), 2);
}

#[test]
fn one_stall_is_noise_and_regular_ones_are_not() {
    let before = proxy(800, 81, |_| MS);
    let stalling =
        |every| proxy(800, 81, move |turn| if turn % every == 9 { 400 * MS } else { MS });
    diff(&before, &stalling(800), Verdict::Same, &["replies from", "one slow stretch of AFTER"]);
    diff(&before, &stalling(300), Verdict::Slower, &[]);
}

#[test]
fn time_behind_ktrail_is_noise() {
    let run = |ms| {
        let mut stage = Stage::new("job");
        stage.script.meta.agent_pid = Some(Tid(9));
        stage.bystander(9, "ktrail").pass(100 * MS).on(1).switch(1, RunState::Runnable, 9);
        stage.pass(ms * MS).on(1).switch(9, RunState::Runnable, 1);
        stage.pass(MS).survey(true)
    };
    assert_eq!(diff(&run(1), &run(81), Verdict::Same, &[]).intrusion_ns, 80 * MILLISECOND);
}

#[test]
fn other_programs_events_and_kinds_of_work_are_named() {
    let gzip = Stage::new("gzip").compute(1, &["deflate"], 100 * MS).survey(true);
    let mut xz = Stage::new("xz");
    xz.script.meta.features.add(Feature::Syscalls);
    let xz = xz.compute(1, &["lzma"], 300 * MS).survey(true);
    let words = ["BEFORE ran gzip, and AFTER ran xz", "only AFTER has syscalls"];
    assert_eq!(diff(&gzip, &xz, Verdict::Slower, &words).changes.len(), 1);
    let refusal = compare([&gzip, &proxy(10, 81, |_| MS)]).unwrap_err().to_string();
    assert!(refusal.starts_with("AFTER has requests and BEFORE has none"), "{refusal}");
}
