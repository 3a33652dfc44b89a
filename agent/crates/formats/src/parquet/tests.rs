//! What no recording can be made to hold on demand. DuckDB reads the rest, in the integration suite.

use std::{fs::File, sync::Arc};

use ktrail_trace::{FutexWait, Lock, LockKind, Tid, testing::Script};
use parquet::file::reader::SerializedFileReader;

use super::*;

#[test]
fn a_lock_wait_has_its_name_holder_and_time() {
    let (word, kind) = (0x4040, LockKind::Mutex);
    let owner = Some((kind, Tid(11)));
    let wait = || Kind::FutexWait(FutexWait { word, owner, ..FutexWait::default() });
    let lock = Arc::new(Lock { address: word, kind, symbol: Name::new("queue"), internal: false });
    let mut script = Script::new();
    script.thread(10, 10, "waiter").thread(11, 10, "holder").add(10, Kind::Lock { word, lock });
    script.at(100).add(10, wait()).at(110).add(10, Kind::FutexEnd { result: -11, waker: Tid(0) });
    script.at(200).add(10, wait()).at(900).add(10, Kind::FutexEnd { result: 0, waker: Tid(11) });
    script.at(1000).add(10, wait()).at(1050).tick();

    let folder = tempfile::tempdir().unwrap();
    let create = |name: &str| File::create(folder.path().join(name));
    let mut writer = Writer::new(create, &Meta::default(), Selection::default()).unwrap();
    let tracker = script.replay(&mut writer);
    writer.finish(&tracker, &tracker.integrity(), None).unwrap();

    let file = SerializedFileReader::try_from(&*folder.path().join("locks.parquet")).unwrap();
    let rows: Vec<_> = file.into_iter().map(|row| row.unwrap().to_string()).collect();
    let [whole, open] = &rows[..] else { panic!("{rows:?}") };
    for part in [
        "host: null",
        "time: null, ts_ns: 200",
        r#"name: "queue", kind: "mutex", address: 16448, wait_ns: 700, whole: true, ret: 0"#,
        "holder_tid: 11, waker_tid: 11",
    ] {
        assert!(whole.contains(part), "{whole}");
    }
    assert!(open.contains("wait_ns: 50, whole: false, ret: null"), "{open}");
}
