//! Stacks on arm64, of programs that tests/workload/native/arm64.sh has built.

use std::fs;

use crate::{folded::Folded, harness::*};

/// Records a copy of each program under a name of its own, with an argument or none.
fn record(lab: &Lab, runs: &[(&str, &str, &str)]) -> Folded {
    let mut commands = String::new();
    for (name, program, mode) in runs {
        fs::copy(built("native").join(program), lab.path(name)).unwrap();
        commands += &format!("./{name} {mode}\n");
    }
    fs::write(lab.path("commands"), commands).unwrap();
    Folded::record(lab, 199)
}

#[test]
#[ignore = "needs an arm64"]
fn stacks_are_whole_with_tables_or_pointers_and_with_signed_returns() {
    let features = fs::read_to_string("/proc/cpuinfo").unwrap();
    assert!(features.contains(" paca "), "this CPU signs nothing");
    let builds = ["pointers", "no-pointers", "no-tables", "signed", "signed-b", "signed-no-tables"];
    // A thread's name has at most 15 bytes.
    let name = |build: &'static str| &build[..build.len().min(15)];
    let folded = record(&tracing!(), &builds.map(|build| (name(build), build, "")));
    for build in builds {
        folded.assert_whole(name(build), "hot", ";main;mid;hot;");
    }
}

#[test]
#[ignore = "needs an arm64"]
fn every_kind_of_frame_is_followed() {
    let cases = [
        ("realigned", "no-pointers", "hot", ";main;realigned;takes;hot;"),
        ("large", "no-pointers", "hot", ";main;large;hot;"),
        ("three-large", "signed-b", "hot", ";main;large;large;large;hot;"),
        ("registers", "no-pointers", "in_registers", ";main;in_saved;in_registers;"),
        ("bare", "pointers", "bare_leaf", ";main;calls_bare;bare_leaf;"),
        ("pushing", "pointers", "pushing_leaf", ";main;calls_pushing;pushing_leaf;"),
        ("sizeless", "no-tables", "sizeless", ";main;sizeless;"),
        ("signalled", "signed", "handler", ";main;signalled;"),
        ("pointed", "fixed", "imported@plt", ";main;imported@plt;"),
        ("late", "pointers", "at_exit", ";main;jit;at_exit;"),
    ];
    let folded = record(&tracing!(), &cases.map(|(mode, build, ..)| (mode, build, mode)));
    for (mode, _, function, chain) in cases {
        folded.assert_whole(mode, function, chain);
    }
}

#[test]
#[ignore = "needs an arm64"]
fn go_is_followed_from_stack_to_stack() {
    let modes = ["hot", "system", "clock", "grow", "foreign"];
    let folded = record(&tracing!(), &modes.map(|mode| (mode, "switches", mode)));
    folded.assert_go_is_followed();
    // This one lowers the stack pointer below its saved link register.
    let [all, right] = [";runtime.callCgoMmap;", ";runtime.mmap.func1;runtime.callCgoMmap;"]
        .map(|text| modes.map(|mode| folded.samples(mode, |stack| stack.contains(text))));
    assert!(all == right && all != [0; 5], "{all:?} {right:?} {:#?}", folded.of("hot"));
}
