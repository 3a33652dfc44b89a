//! Has spin check the model of the rings' memory order.

use std::process::Command;

use crate::{
    setup,
    shell::{Run, root},
};

/// Whether spin finds an error in the model, once `defined` is.
fn fails(defined: &str) -> bool {
    let work = tempfile::tempdir().unwrap();
    let script = format!("spin -D{defined} -a \"$0\" && gcc -DSAFETY -w pan.c && ./a.out");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script]).arg(root().join("agent-common/ring.pml")).current_dir(&work);
    let report = shell.read().unwrap();
    assert!(report.contains("errors: ") && !report.contains("too small"), "{report}");
    !report.contains("errors: 0")
}

#[test]
fn the_rings_are_whole_under_a_weak_memory_order_and_need_each_barrier() {
    setup::packages(&["spin", "gcc"]).unwrap();
    assert!(!fails("NOTHING"));
    for barrier in ["SEAL", "SEAL_LOAD", "LIMIT", "RESERVE", "COUNT", "COUNT_LOAD"] {
        assert!(fails(&format!("PLAIN_{barrier}")), "{barrier}");
    }
}
