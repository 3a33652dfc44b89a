//! PTT traces, whole and in parts. The reader accepts any checksum when it is fuzzed.

use std::fs;

use super::{Seeds, choose, commands, with_each};

const VIEWS: [&str; 5] = [
    "legacy ptt-view in",
    "legacy ptt-view --raw in",
    "legacy ptt-view --stat in",
    "legacy ptt-view -e MUTEX,FUTEX -z 1:99 -Z 1: in",
    "legacy ptt-view in-0001.bin",
];

pub fn seeds() -> Seeds {
    let whole = commands::exported("export in -o out/file --format ptt");
    let mut parts = commands::exported("export in -o out/file --format ptt --split 200B");
    let len = parts.iter().map(Vec::len).max().unwrap();
    parts.iter_mut().for_each(|part| part.resize(len, 0));
    with_each(&VIEWS, &[whole, vec![parts.concat()]].concat())
}

pub fn run(input: &[u8]) {
    let (view, trace) = choose(&VIEWS, input);
    if view.ends_with(".bin") {
        let (first, second) = trace.split_at(trace.len() / 2);
        fs::write("in-0001.bin", first).and_then(|()| fs::write("in-0002.bin", second)).unwrap();
    }
    commands::run(view, trace);
}
