//! ktrail's times against the kernel's own accounts. An emulator's times mean nothing.

use crate::{
    harness::*,
    sched::{row_of, rows},
};

/// The kernel leaves out time that a hypervisor took, so a disturbed run is tried again.
const TRIES: usize = 5;

#[test]
fn running_and_waiting_are_within_3_percent_of_the_kernels() {
    let lab = tracing!();
    let worst_error = || {
        let spinners = lab.record("workload one-cpu 1000").reports("spinner");
        let rows = rows(&lab, "trace.ktr");
        let errors = spinners.iter().flat_map(|thread| {
            let row = row_of(&rows, thread[0]);
            [("running_ns", thread[3]), ("runnable_ns", thread[4])]
                .map(|(field, truth)| number(&row[field]).abs_diff(truth) as f64 / truth as f64)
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
