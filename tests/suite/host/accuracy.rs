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
