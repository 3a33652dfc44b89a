//! Lockdown lasts until the VM stops, so this runs after all other tests.

use crate::harness::*;

#[test]
#[ignore = "runs in the VM"]
fn is_named_with_its_fix() {
    let lab = Lab::for_whole_system();
    std::fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
    let words = ["lockdown", "lockdown=integrity"];
    lab.attempt("ktrail record -d 1s").failed(1, &words);
    assert!(lab.attempt("ktrail doctor").out.contains("FAIL  lockdown"));
    lab.run("umount /sys/kernel/security");
    lab.attempt("ktrail record -d 1s").failed(1, &words);
}
