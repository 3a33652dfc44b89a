//! Runs ktrail's commands on a file named `in`. What they write goes in the folder `out`.

use std::fs;

use crate::cli;

/// Every way to read a trace.
pub const READERS: &[&str] = &[
    "info in",
    "info --json --from 1us --to 1s in",
    "dump in",
    "dump --wall-clock --syscalls %file in",
    "dump --json in",
    "dump --failed --json --comm *a? in",
    "report syscalls in",
    "report syscalls --by process --wall-clock --from 1us in",
    "report syscalls --json in",
    "report files in",
    "report files --json --from 1us --to 1s in",
    "report sched in",
    "report sched --json --cpu 1 --to 1s in",
    "report requests in",
    "report requests --json --pid 1 --from 1us in",
    "report processes in",
    "report processes --json in",
    "report profile in",
    "report profile --tree --wall in",
    "report profile --json --by module in",
    "report locks in",
    "report locks --json in",
    "why in",
    "why --worst --all --wall-clock in",
    "why --json --tid 1 in",
    "top --batch -n 20 -i in",
    "export in -o out/file --format kmon",
    "export in -o out/file --format kmon --kmon-extended",
    "export in -o out/file --format ktop --interval 1day",
    "export in -o out --format ti-perf",
    "export in -o out/file --format perfetto",
    "export in -o out/file --format html",
    "diff in in -o out/file.html -o out/file.svg",
    "export in -o out/file --format ozone",
    "export in -o out/file --format gmon",
    "export in -o out/file --format pprof",
    "export in -o out/file --format folded",
    "export in -o out/file --format flamegraph",
    "export in -o out --format parquet",
    "export in -o out/file --format ptt",
    "export in -o out/file --format paje",
];

/// A command may refuse its input. It may not panic, hang or exhaust memory.
pub fn run(command: &'static str, input: &[u8]) {
    fs::write("in", input).unwrap();
    if command.starts_with("export") {
        _ = fs::remove_dir_all("out");
        fs::create_dir("out").unwrap();
    }
    _ = cli::fuzz::run(command);
}

/// The logs that an export makes of each sample trace.
pub fn exported(command: &'static str) -> Vec<Vec<u8>> {
    let mut logs = Vec::new();
    for trace in super::events::samples() {
        run(command, &trace.file());
        let paths = fs::read_dir("out").unwrap().map(|entry| entry.unwrap().path());
        let paths = paths.filter(|path| !path.to_string_lossy().contains("pids"));
        let paths = paths.filter(|path| !path.ends_with("file.aliases"));
        logs.extend(paths.take(2).map(|path| fs::read(path).unwrap()));
    }
    assert!(!logs.is_empty(), "`{command}` made no seed");
    logs
}
