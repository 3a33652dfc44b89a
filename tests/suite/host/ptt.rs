//! PTT and Paje exports of a real recording, read by PTT's own reader and by pj_dump.

use std::{env, fs, path::Path};

use crate::harness::*;

/// Returns the addresses of the mutex and of the two threads.
fn record(lab: &Lab, events: &str) -> [String; 3] {
    fs::write(lab.path("threads.c"), include_str!("../../workload/ptt_threads.c")).unwrap();
    lab.run("gcc -O2 -pthread -o threads threads.c");
    let ran = lab.run(&format!("ktrail record -e {events} -- ./threads"));
    assert!(ran.err.contains(", 0 lost;"), "{}", ran.err);
    ran.out.split_whitespace().map(String::from).collect::<Vec<_>>().try_into().unwrap()
}

fn view(lab: &Lab, words: &str) -> String {
    lab.run(&format!("ktrail legacy ptt-view {words}")).out
}

fn parts(lab: &Lab) -> Vec<String> {
    let names = (1..100).map(|part| format!("part-{part:04}.bin"));
    names.filter(|name| lab.path(name).exists()).collect()
}

#[test]
fn the_original_reader_and_pj_dump_read_a_recording() {
    let lab = tracing!();
    let [mutex, first, second] = record(&lab, "pthread");
    lab.run("ktrail export trace.ktr --format ptt -o whole");
    lab.run("ktrail export trace.ktr --format ptt -o part --split 4000");
    let ours = view(&lab, "-r whole");
    let count = |text: &str| ours.lines().filter(|line| line.contains(text)).count();
    for thread in [&first, &second] {
        for event in ["LOCK_IN", "STATE_TAKEN", "LOCK_OUT", "UNLOCK_IN", "STATE_FREE"] {
            assert_eq!(count(&format!("\t{thread}\tMUTEX_{event}\t{mutex}")), 100, "{event}");
        }
        assert_eq!(count(&format!("\tTHREAD_CREATE_OUT\t{thread}\t0")), 1);
        assert_eq!(count(&format!("\t{thread}\tTHREAD_INIT")), 1);
    }
    assert_eq!(["MUTEX_LOCK_IN", "BARRIER_WAIT_OUT", "SEM_POST_IN"].map(count), [200, 2, 2]);
    assert!(parts(&lab).len() > 5 && parts(&lab).iter().all(|part| lab.size(part) <= 4000));
    assert_eq!(view(&lab, "-r part-0001.bin"), ours);

    lab.run("ktrail export trace.ktr --format paje -o trace.paje");
    let dump = lab.run("pj_dump trace.paje").out;
    let held = |line: &&str| line.starts_with("State, counter_lock,") && line.contains("Held by");
    assert_eq!(dump.lines().filter(held).count(), 200);

    let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") else {
        return skipped("the part that runs the original reader, which needs KTRAIL_REFERENCE_DIR");
    };
    fs::copy(Path::new(&reference).join("originals/ptt_read.c"), lab.path("read.c")).unwrap();
    fs::write(lab.path("print.c"), include_str!("../../workload/ptt_print.c")).unwrap();
    lab.run("ktrail legacy ptt-headers ptt");
    lab.run("gcc -O2 -I ptt -o print print.c read.c ptt/tables.c");
    assert_eq!(lab.run("./print whole").out, ours);
    assert_eq!(lab.run("./print part-0001.bin").out, ours);
}

#[test]
fn ptt_view_filters_names_and_reports_damage() {
    let lab = tracing!();
    record(&lab, "pthread");
    lab.run("ktrail export trace.ktr --format ptt -o whole");
    let all = view(&lab, "-r whole");
    let lines: Vec<_> = all.lines().collect();
    assert_eq!(view(&lab, "-r -z 3:10 whole").lines().collect::<Vec<_>>(), lines[3..10]);
    let time = |line: &str| line.split('\t').next().unwrap().parse::<u64>().unwrap();
    let (from, to) = (time(lines[20]), time(lines[90]));
    let within = lines.iter().copied().filter(|line| (from..=to).contains(&time(line)));
    assert!(view(&lab, &format!("-r -Z {from}:{to} whole")).lines().eq(within));
    let named = view(&lab, "-e sem_post,MUTEX_STATE_TAKEN -a whole.aliases whole");
    assert_eq!(
        (named.lines().count(), named.matches("takes mutex counter_lock").count()),
        (204, 200)
    );
    assert!(view(&lab, "-s -a whole.aliases whole").contains("\n  counter_lock in process "));

    let mut bytes = fs::read(lab.path("whole")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(lab.path("spoilt"), &bytes).unwrap();
    let spoilt = lab.run("ktrail legacy ptt-view -r spoilt");
    assert_eq!(spoilt.out.lines().collect::<Vec<_>>(), lines[..lines.len() - 1]);
    let place = format!("spoilt: offset {}: wrong checksum", bytes.len() - 32);
    assert!(spoilt.err.contains(&place), "{}", spoilt.err);
    lab.attempt("ktrail legacy ptt-view trace.ktr").failed(1, &["ktrail dump"]);

    // No part of the first export may pass for one of the second.
    lab.run("ktrail export trace.ktr --format ptt -o part --split 2000");
    lab.run("ktrail export trace.ktr --format ptt -o part --split 8000 --max-parts 2");
    let kept = parts(&lab);
    let tail = view(&lab, &format!("-r {}", kept[0]));
    assert!(kept.len() == 2 && tail.len() > 5000 && all.ends_with(&tail), "{kept:?}");
}

#[test]
fn a_trace_without_calls_exports_its_waits_and_says_what_is_missing() {
    let lab = tracing!();
    record(&lab, "locks");
    assert!(lab.run("ktrail export trace.ktr --format ptt -o whole").err.contains("-e pthread"));
    let all = view(&lab, "-r whole");
    assert_eq!(["THREAD_INIT", "THREAD_STATE_DEAD"].map(|name| all.matches(name).count()), [3, 3]);
    assert!(all.contains("THREAD_STATE_WAIT") && all.contains("THREAD_STATE_WAKE"));
    record(&lab, "sched");
    lab.attempt("ktrail export trace.ktr --format paje -o none").failed(1, &["no lock events"]);
    assert!(!lab.path("none").exists());
}
