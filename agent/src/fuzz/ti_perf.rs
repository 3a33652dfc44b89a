//! TI PERF logs, printed and analysed.

use std::fs;

use super::{Seeds, choose, commands, with_each};

/// These are not fuzzed here, as they could name any file for output.
const SETTINGS: [&str; 4] = [
    "csv = 1",
    "csv = 0",
    "replay_file = NULL\nrealtime = 1",
    "replay_file = NULL\nrealtime = 1\nrt_detailed = 2\nrt_debug = 0x1ff\nrt_granularity = 15",
];
const ID_OFFSET: usize = 4;

pub fn seeds() -> Seeds {
    let mut logs = commands::exported("export in -o out --format ti-perf");
    // Only some components are analysed.
    for (log, id) in logs.clone().into_iter().zip([b"TMAC", b"T_DV", b"__EV", b"T_PV", b"T_EV"]) {
        logs.push([&log[..ID_OFFSET], id, &log[ID_OFFSET + id.len()..]].concat());
    }
    with_each(&SETTINGS, &logs)
}

pub fn run(input: &[u8]) {
    let (settings, log) = choose(&SETTINGS, input);
    fs::write("perf.ini", settings).unwrap();
    commands::run("legacy perf-reader in", log);
}
