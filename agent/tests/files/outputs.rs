//! No export costs an earlier file, even with a signal in the middle of its commit.

use std::fs;

use ktrail_tests::{
    Lab,
    folder::{TRACE, lab_with, names, tree},
};

#[test]
fn standard_input_is_not_displaced() {
    let lab = lab_with(&["x"]);
    fs::write(lab.path("out/x.old"), TRACE).unwrap();
    let before = tree(&lab);
    let export = "sh -c 'ktrail export - --format perfetto -o out/x <out/x.old'";
    lab.attempt(export).failed(1, &["this command uses"]);
    assert!(tree(&lab) == before);
}

#[test]
fn each_kmon_log_keeps_its_pid_file() {
    let lab = lab_with(&[]);
    let export = |flags: &str| {
        lab.run(&format!("sh -c 'cd out; ktrail export ../trace.ktr --format kmon {flags}'")).err
    };
    export("-o a");
    let first = lab.read("out/pids.dat");
    export("--to 1ms -o /dev/null");
    assert_eq!(lab.read("out/pids.dat"), first);
    for output in ["b", "c"] {
        assert!(export(&format!("--to 1ms -o {output}")).contains(".pids and pids.dat"));
    }
    let shorter = lab.read("out/c.pids");
    assert!(
        shorter != first && lab.read("out/pids.dat") == shorter && lab.read("out/a.pids") == first
    );

    fs::write(lab.path("out/pids.dat"), "7\tanother tool;\n").unwrap();
    (0..3).for_each(|_| _ = export("-o - >d"));
    assert_eq!(
        [lab.read("out/pids.1.dat"), lab.read("out/pids.dat")],
        ["7\tanother tool;\n", &first]
    );
    let expected = "a a.pids b b.pids c c.pids d pids.1.dat pids.dat pids.dat.old";
    assert_eq!(names(&lab).join(" "), expected);
}

#[test]
fn a_second_ti_perf_export_has_none_of_the_first_ones_logs() {
    let logs =
        |lab: &Lab| Vec::from_iter(names(lab).into_iter().filter(|name| name.ends_with(".trace")));
    let foreign = "ktrail-notes-VE_T.trace";
    let (lab, fresh) = (lab_with(&[foreign]), lab_with(&[foreign]));
    lab.run("ktrail export trace.ktr --format ti-perf -o out");
    let first = logs(&lab);
    let tid: u32 = first[0].split('-').nth(1).unwrap().parse().unwrap();
    for lab in [&lab, &fresh] {
        lab.run(&format!("ktrail export trace.ktr --format ti-perf --tid {tid} -o out"));
    }
    assert!(first.len() > 2 && logs(&lab) == logs(&fresh), "{:?}", logs(&lab));
    assert!(first.iter().all(|log| log == foreign || lab.size(&format!("out/{log}.old")) > 0));
}

const EXPORT: &str = "ktrail export trace.ktr --format parquet -o out";

fn export_with_signal(lab: &Lab, signal: &str, calls: &str) {
    let inject = format!("strace -e {calls} -e inject={calls}:signal={signal}:when=2");
    let ran = lab.attempt(&format!("{inject} {EXPORT}"));
    assert!(ran.err.contains(&format!("killed by SIG{signal}")), "{}", ran.err);
}

#[test]
fn a_signal_waits_for_the_whole_set() {
    let [lab, undisturbed] = [(); 2].map(|()| lab_with(&["sched.parquet", "loss.parquet"]));
    undisturbed.run(EXPORT);
    export_with_signal(&lab, "TERM", "renameat,renameat2");
    assert!(tree(&lab) == tree(&undisturbed), "{:?}", names(&lab));
}

#[test]
fn the_next_run_removes_what_a_kill_in_a_commit_left() {
    let [lab, undisturbed] = [(); 2].map(|()| lab_with(&["sched.parquet"]));
    export_with_signal(&lab, "KILL", "linkat");
    assert!(names(&lab).len() > 1 && lab.read("out/sched.parquet") == "sched.parquet");
    lab.run(EXPORT);
    undisturbed.run(EXPORT);
    assert_eq!(names(&lab), names(&undisturbed));
}
