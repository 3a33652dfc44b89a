//! Each architecture reads the traces of both with the same output. These run on arm64 too.

use super::{version_2::printed, *};

/// A container's programs under `-e all`, recorded in the arm64 VM.
const ARM64: &[u8] = include_bytes!("../fixtures/arm64.ktr");
const X86_64: &[u8] = include_bytes!("../fixtures/version-2-waits.ktr");

#[test]
fn an_arm64_trace_gives_the_events_that_it_always_has() {
    let events = GzDecoder::new(&include_bytes!("../fixtures/arm64.jsonl.gz")[..]);
    assert_same_events(ARM64, &std::io::read_to_string(events).unwrap());
}

/// After a change of wording, read the file that this names, and copy it over the fixture.
#[test]
fn results_are_the_same_on_any_machine() {
    let mut found = String::new();
    for trace in [ARM64, X86_64] {
        for command in ["why", "report syscalls", "report files", "report sched", "dump --failed"] {
            found += &format!("$ ktrail {command}\n{}", printed(&format!("{command} -"), trace));
        }
    }
    if found != include_str!("../fixtures/architectures.txt") {
        let path = std::env::temp_dir().join("architectures.txt");
        fs::write(&path, found).unwrap();
        panic!("{} differs from tests/fixtures/architectures.txt", path.display());
    }
}
