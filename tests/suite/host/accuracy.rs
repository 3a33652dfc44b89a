//! ktrail's times against the kernel's own accounts. An emulator's times mean nothing.

use crate::{
    harness::*,
    sched::{row_of, rows},
};

/// A disturbed run is tried again.
const TRIES: usize = 5;

/// Time that a hypervisor has taken from the workload's CPU, the last one allowed. The kernel leaves
/// it out of a thread's running time.
fn stolen_ns() -> u64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let line = stat.lines().find(|line| line.starts_with(&format!("cpu{cpu} "))).unwrap();
    line.split_whitespace().nth(8).unwrap().parse::<u64>().unwrap() * 10_000_000
}

#[test]
fn running_and_waiting_are_within_3_percent_of_the_kernels() {
    let lab = tracing!();
    let worst_error = || {
        let before = stolen_ns();
        let spinners = lab.record("workload one-cpu 1000").reports("spinner");
        let stolen = stolen_ns() - before;
        let rows = rows(&lab, "trace.ktr");
        let errors = spinners.iter().flat_map(|thread| {
            let row = row_of(&rows, thread[0]);
            [("running_ns", thread[3], stolen), ("runnable_ns", thread[4], 0)].map(
                |(field, truth, left_out)| {
                    let ours = number(&row[field]);
                    ours.abs_diff(ours.clamp(truth, truth + left_out)) as f64 / truth as f64
                },
            )
        });
        errors.fold(0.0, f64::max)
    };
    let mut errors = Vec::new();
    assert!(
        (0..TRIES)
            .map(|_| worst_error())
            .inspect(|error| errors.push(*error))
            .any(|error| error < 0.03),
        "{errors:?}"
    );
    println!("errors: {errors:?}");
}

#[test]
fn a_bursty_threads_running_time_is_within_10_percent_of_the_kernels() {
    let lab = tracing!();
    let ratio = || {
        let sleeper = &lab.record("workload bursts 5000").reports("sleeper")[0];
        let running = number(&row_of(&rows(&lab, "trace.ktr"), sleeper[0])["running_ns"]);
        running as f64 / sleeper[3] as f64
    };
    let ratios: Vec<_> = (0..TRIES).map(|_| ratio()).collect();
    assert!(ratios.iter().any(|ratio| (0.9..1.1).contains(ratio)), "{ratios:?}");
}

/// Each voluntary switch but the last is a sleep, which a recorded or a hidden wake-up ends.
#[test]
fn every_wake_up_is_recorded_or_counted_as_hidden() {
    let lab = tracing!();
    lab.record("workload naps 5000");
    let events = lab.events();
    let tid = &of_kind(&events, "exec").next().unwrap()["tid"];
    let is_sleep = |switch: &&serde_json::Value| {
        switch["tid"] == *tid && switch["state"] != "runnable" && switch["state"] != "dead"
    };
    let sleeps = of_kind(&events, "switch").filter(is_sleep).count() as u64;
    let woken = of_kind(&events, "waking").filter(|waking| waking["target_tid"] == *tid).count();
    let hidden = number(&lab.info()["unreported_wakeups"]);
    assert!(hidden <= sleeps && woken as u64 + hidden >= sleeps, "{sleeps} {woken} {hidden}");
}
