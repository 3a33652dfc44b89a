//! A version-2 file gives the same results by its index, from a pipe, and in parts.

use ktrail_trace::{
    Kind, Name, PathArg, Source, Tracker,
    store::{Reader, Writer},
    testing::{ASLEEP, Script},
};

use super::*;

/// The events of `VERSION_1_ALL` and one of each type that it lacks, with checkpoints and an index.
const VERSION_2_ALL: &[u8] = include_bytes!("../fixtures/version-2-all.ktr");
const PATH: &str = "tests/fixtures/version-2-all.ktr";

const COMMANDS: [&str; 12] = [
    "report files --json",
    "dump --json",
    "report syscalls --json",
    "report sched --json",
    "report profile --wall --json",
    "report locks --json",
    "report processes --json",
    "why --json",
    "why --worst --json",
    "export --format folded -o -",
    "export --format ktop -o -",
    "top -b -i",
];

#[track_caller]
pub fn printed(words: &str, input: &[u8]) -> String {
    let output = ktrail(words, input);
    assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn info(files: &str) -> Value {
    serde_json::from_str(&printed(&format!("info --json {files}"), &[])).unwrap()
}

/// Writes the events of `trace` as parts of `each` events, and returns their paths.
fn rotate_into(folder: &std::path::Path, trace: &[u8], each: u64) -> Vec<String> {
    let mut paths = Vec::new();
    let mut create = || {
        let path = folder.join(format!("{}.ktr", paths.len())).display().to_string();
        fs::File::create(paths.push_mut(path))
    };
    let mut reader = Reader::open(trace).unwrap();
    let mut writer = Writer::new(create().unwrap(), reader.meta()).unwrap();
    let (mut tracker, mut batch, mut end) = (Tracker::new(reader.meta().clone()), Vec::new(), each);
    while reader.read(&mut batch).unwrap() {
        for event in &batch {
            if tracker.events == end {
                writer.continue_in(&mut create, &tracker).unwrap();
                end += each;
            }
            tracker.apply(event, &mut writer).unwrap();
        }
    }
    writer.finish().unwrap();
    paths
}

#[test]
fn a_version_2_trace_gives_every_type_of_event_as_it_always_has() {
    let events = GzDecoder::new(&include_bytes!("../fixtures/version-2-all.jsonl.gz")[..]);
    assert_same_events(VERSION_2_ALL, &std::io::read_to_string(events).unwrap());
    let info = info(PATH);
    assert_eq!(info["events_by_kind"].as_object().unwrap().len(), 34);
    assert!(info["version"] == 2 && info["complete"] == true && info["lost"] == 10_419, "{info}");
}

/// The types that `VERSION_2_ALL` lacks, and the later fields of those that it has.
#[test]
fn a_version_2_trace_gives_its_waits_and_resources_as_it_always_has() {
    const WAITS: &str = "tests/fixtures/version-2-waits.ktr";
    assert_same_events(
        &fs::read(WAITS).unwrap(),
        include_str!("../fixtures/version-2-waits.jsonl"),
    );
    let [earlier, later] = [PATH, WAITS].map(info);
    for &(_, name) in &Kind::TYPES[1..] {
        let has = |info: &Value| info["events_by_kind"].get(name).is_some();
        assert!(has(&earlier) || has(&later), "no fixture has {name}");
    }
}

#[test]
fn a_window_is_the_same_by_the_index_as_from_a_cut_file() {
    let tenth = info(PATH)["duration_ns"].as_u64().unwrap() / 10;
    // Without its end block, the index cannot be found.
    let cut = &VERSION_2_ALL[..VERSION_2_ALL.len() - 1];
    for (command, start) in COMMANDS.iter().flat_map(|command| [(command, 2), (command, 7)]) {
        let window = format!("--from {}ns --to {}ns", start * tenth, (start + 1) * tenth);
        let [by_index, by_pipe] = [(PATH, &[][..]), ("-", cut)].map(|(file, input)| {
            let text = printed(&format!("{command} {file} {window}"), input);
            // A cut file cannot vouch that it lost nothing.
            match serde_json::from_str::<serde_json::Map<_, _>>(&text) {
                Ok(mut json) => {
                    json.retain(|key, _| !["complete", "lost", "lost_by_kind"].contains(&&**key));
                    Value::from(json).to_string()
                }
                Err(_) => text,
            }
        });
        assert!(by_index == by_pipe, "{command} {window}");
    }
}

#[test]
fn parts_in_any_order_give_what_the_whole_does() {
    let folder = tempfile::tempdir().unwrap();
    let mut parts = rotate_into(folder.path(), VERSION_2_ALL, 3000);
    parts.reverse();
    assert!(parts.len() > 3);
    for command in COMMANDS {
        let [joined, whole] =
            [&parts.join(" "), PATH].map(|files| printed(&format!("{command} {files}"), &[]));
        assert!(joined == whole, "{command}");
    }
}

#[test]
fn a_missing_part_is_declared_and_another_recording_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let parts = rotate_into(folder.path(), VERSION_2_ALL, 3000);
    let files = format!("{} {}", parts[0], parts[2]);
    let output = ktrail(&format!("info --json {files}"), &[]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("a part of the recording is missing"));
    let info = info(&files);
    assert!(info["complete"] == false && info["lost_by_kind"]["unknown"] == 3000, "{info}");

    let output = ktrail(&format!("info {} tests/fixtures/version-1.ktr", parts[0]), &[]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("are not parts of one recording"));
    assert_eq!(output.status.code(), Some(1));

    fs::write(&parts[1], &VERSION_2_ALL[..100]).unwrap();
    let output = ktrail(&format!("info {} {}", parts[0], parts[1]), &[]);
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("1.ktr is cut or damaged at its start")
    );
}

#[test]
fn a_wait_keeps_its_call_and_file_on_both_sides_of_a_missing_part() {
    let path = |path| Kind::Path(PathArg { arg: 0, cut: false, path: Name::new(path) });
    let mut script = Script::new();
    script.at(1).thread(1, 1, "reader").thread(2, 2, "opener").thread(3, 3, "busy");
    script.enter(1, "open", &[1, 0]).add(1, path("/open")).leave(1, "open", 5);
    script.enter(1, "read", &[5]).switch(1, ASLEEP, 2);
    script.enter(2, "open", &[1, 0]).add(2, path("/opening")).switch(2, ASLEEP, 3);
    for ms in 1..=100 {
        script.at(ms * 1_000_000).enter(3, "getpid", &[]).leave(3, "getpid", 3);
    }
    let mut writer = Writer::new(Vec::new(), &script.meta).unwrap();
    script.events.iter().for_each(|event| writer.push(event).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let parts = rotate_into(folder.path(), &writer.finish().unwrap(), 71);
    for window in ["--to 20ms", "--from 40ms"] {
        for (tid, wait) in [(1, "blocked in read on /open"), (2, "blocked in open on /opening")] {
            let why = printed(&format!("why --tid {tid} {window} {} {}", parts[0], parts[2]), &[]);
            assert!(why.contains(wait), "{window}: {why}");
        }
    }
}
