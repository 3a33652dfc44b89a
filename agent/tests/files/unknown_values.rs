//! A trace as a later release might write it, put together by hand from docs/ktr-format.md.

use std::collections::BTreeMap;

use ktrail_trace::{Kind, store::record::Output};
use serde_json::{Value, json};

use super::ktrail;

const STEP_NS: u64 = 1_000_000;

/// Each event's type, thread and body. They are a step apart, on CPU 0.
const EVENTS: [(u8, i32, &[u64]); 15] = [
    // A thread named "a", with unknown flags.
    (8, 7, &[7, 1, 0, 0, 0, 1 | 1 << 20, 1, 97]),
    (4, 0, &[7, 1, 0, 0, 0, 0, 0]),
    // Call 0 of ABI 6, which on x86-64 would be `read`.
    (1, 7, &[6, 0]),
    (2, 7, &[6, 0]),
    // A lock of kind 300, a call of function 300, and a wait.
    (28, 7, &[64, 64, 300, 0, 0]),
    (29, 7, &[300, 64, 0]),
    (24, 7, &[64, 0]),
    // A sleep of kind 20, ended from context 300.
    (4, 7, &[0, 20, 1, 0, 0, 0, 0]),
    (5, 0, &[7, 300, 1 << 40]),
    (4, 0, &[7, 1, 0, 0, 0, 0, 0]),
    (25, 7, &[0, 0]),
    // State 300, and then an event of type 200.
    (4, 7, &[0, 300, 0, 0, 0, 0, 0]),
    (200, 7, &[1, 2, 3]),
    (1, 7, &[39 << 3, 0]),
    // One `path` is lost, for cause 9.
    (17, 0, &[9, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0]),
];

/// Later fields of `sys_enter` and `switch`, and the counts of two further loss classes. All are
/// well past those that are in use.
const LATER_COLUMNS: [(u16, &[u8]); 3] = [
    (17 + 256 * 8, &[5, 5]),
    (20 + 256 * 9, &[1, 2, 3, 4]),
    (289, &[10, 0, 0, 0, 0, 0, 0, 0, 0, 30, 40]),
];

fn checksummed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn block(kind: u8, [from, to, before]: [u64; 3], events: u32, payload: &[u8]) -> Vec<u8> {
    let stored = zstd::bulk::compress(payload, 1).unwrap();
    let mut header = [&b"\xb7KTB"[..], &[2, 0, kind, 0]].concat();
    header.extend([stored.len(), payload.len()].iter().flat_map(|&len| (len as u32).to_le_bytes()));
    header.extend([from, to, before].into_iter().flat_map(u64::to_le_bytes));
    header.extend([events, 0, crc32fast::hash(&stored)].into_iter().flat_map(u32::to_le_bytes));
    [checksummed(header), stored].concat()
}

fn trace() -> Vec<u8> {
    let mut columns = BTreeMap::from(LATER_COLUMNS.map(|(id, bytes)| (id, bytes.to_vec())));
    let mut last_tid = 0;
    for (number, tid, body) in EVENTS {
        columns.entry(0).or_default().push(number);
        Output(columns.entry(1).or_default()).uint(STEP_NS);
        columns.entry(2).or_default().push(0);
        Output(columns.entry(3).or_default()).int(tid - std::mem::replace(&mut last_tid, tid));
        let column = columns.entry(16 + u16::from(number)).or_default();
        body.iter().for_each(|&value| _ = Output(column).uint(value));
    }
    let mut payload = Vec::new();
    columns.iter().for_each(|(&id, bytes)| _ = Output(&mut payload).uint(id).bytes(bytes));
    let description = json!({
        "cpus": 1, "sched": true, "syscalls": true, "locks": true, "pthread": ["mutex", "spin"],
        "target": {"kind": "system"},
    });
    let (count, end) = (EVENTS.len() as u64, (EVENTS.len() as u64 + 1) * STEP_NS);
    [
        checksummed(b"\x89KTR\r\n\x1a\n\x02\0\0\0".into()),
        block(1, [0; 3], 0, description.to_string().as_bytes()),
        block(2, [0, end, 0], count as u32, &payload),
        block(4, [end, end, count], 0, &[]),
    ]
    .concat()
}

fn run(words: &str, input: &[u8]) -> Vec<u8> {
    let output = ktrail(words, input);
    assert!(output.status.success(), "{words}: {output:?}");
    output.stdout
}

fn text(words: &str) -> String {
    String::from_utf8(run(words, &trace())).unwrap()
}

#[test]
fn dump_shows_unknown_values_as_unknown() {
    let dump = text("dump --json -");
    let events: Vec<Value> = dump.lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(events.len(), EVENTS.len() - 1);
    for (at, field, expected) in [
        (0, "traced", json!(true)),
        (0, "comm", json!("a")),
        (2, "abi", json!("unknown")),
        (2, "syscall", json!("0")),
        (4, "lock_kind", json!("unknown")),
        (5, "function", json!("unknown")),
        (7, "state", json!("unknown_sleep")),
        (8, "context", json!("unknown")),
        (11, "state", json!("unknown")),
        (12, "syscall", json!("getpid")),
        (13, "cause", json!("unknown")),
        (13, "lost", json!(71)),
    ] {
        assert_eq!(events[at][field], expected, "{}", events[at]);
    }
    let lines = text("dump -");
    for words in
        ["unknown(0x40)", "now unknown_sleep", "from unknown context", "70 of unknown kind"]
    {
        assert!(lines.contains(words), "{words} is not in {lines}");
    }
}

#[test]
fn reports_take_unknown_values_and_misname_none() {
    for command in ["info", "report syscalls", "report sched", "report locks", "why --all"] {
        let report: Value = text(&format!("{command} --json -")).parse().unwrap();
        assert!(report["complete"] == true && report["lost"] == 71, "{command}: {report}");
        let text = text(&format!("{command} -"));
        let mut words = text.split(|c: char| !c.is_alphanumeric());
        assert!(!words.any(|word| ["read", "fault"].contains(&word)), "{text}");
    }
    assert!(text("report locks -").contains("unknown 0x40"));
    assert!(text("why --tid 7 -").contains("unknown kind of sleep"));
}

#[test]
fn the_format_has_a_row_for_every_type_of_event() {
    let format = include_str!("../../../docs/ktr-format.md");
    for (number, name) in Kind::TYPES.iter().filter(|&&(number, _)| number != Kind::Tick.number()) {
        assert!(format.contains(&format!("\n| {number} | `{name}` |")), "{name}");
    }
}
