use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use ktrail_trace::{
    Function, FutexWait, Kind, Lock, LockKind, Name, Observer, PthreadCall, PthreadLevel, Selected,
    Selection, Tid, Time, Tracker, errno,
    testing::{Script, any_events, reference, seeded, skipped},
};
use proptest::{prelude::*, sample::Index, test_runner::TestRunner};

use super::{
    layout::HEADER_SIZE,
    table::{Type, VERSION},
    *,
};
use crate::{aliases::Aliases, legacy::paje};

fn any_records(width: Width) -> impl Strategy<Value = Vec<Record>> {
    let narrow = move |value: u64, of| match (of, width) {
        (Type::Long, _) | (Type::Pointer, Width::Bits64) => value,
        _ => u64::from(value as u32),
    };
    let event = prop::sample::select(Event::all().collect::<Vec<_>>());
    let record = (event, 0..1u64 << 60, any::<(u32, u64, [u64; 3])>());
    let record = record.prop_map(move |(event, ns, (pid, thread, values))| {
        let mut args = [0; 3];
        for (i, &field) in event.fields().iter().enumerate() {
            let value = if field == Field::Version { VERSION.into() } else { values[i] };
            args[i] = narrow(value, field.describe().1);
        }
        Record { event, ns, pid: Tid(pid), thread: narrow(thread, Type::Pointer), args }
    });
    prop::collection::vec(record, 1..60)
}

fn any_file() -> impl Strategy<Value = (Width, Vec<Record>)> {
    let width = prop::sample::select(vec![Width::Bits32, Width::Bits64]);
    width.prop_flat_map(|width| (Just(width), any_records(width)))
}

/// Returns the first file.
fn write(folder: &Path, width: Width, size: Option<u64>, records: &[Record]) -> PathBuf {
    let path = |part| part_path(&folder.join("t"), part);
    let mut writer = Writer::new(width, Time(5 << 40), size, |part| File::create(path(part)));
    records.iter().for_each(|record| writer.push(record).unwrap());
    writer.close().unwrap();
    path(size.is_some().into())
}

fn read(path: &Path) -> (Vec<Record>, Option<Fault>) {
    let mut records = Vec::new();
    let mut read_all = || {
        let mut reader = Reader::open(File::open(path).unwrap(), "first".into(), path)?;
        while let Some(record) = reader.read()? {
            records.push(record);
        }
        Ok(())
    };
    let fault = read_all().err();
    (records, fault)
}

/// How many records end within `len` bytes, and where the next begins.
fn whole_within(width: Width, records: &[Record], len: usize) -> (usize, usize) {
    let ends = records.iter().scan(HEADER_SIZE, |end, record| {
        *end += 4 * width.record_words(record.event);
        Some(*end)
    });
    (1..).zip(ends).take_while(|end| end.1 <= len).last().unwrap_or((0, HEADER_SIZE))
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn records_come_back_whole_or_split(
        (width, records) in any_file(),
        size in prop::option::of(1..600u64),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (found, fault) = read(&write(folder.path(), width, size, &records));
        prop_assert_eq!((found, fault.map(|fault| fault.to_string())), (records, None));
    }

    #[test]
    fn a_cut_gives_every_whole_record((width, records) in any_file(), cut: Index) {
        let folder = tempfile::tempdir().unwrap();
        let path = write(folder.path(), width, None, &records);
        let bytes = fs::read(&path).unwrap();
        let len = cut.index(bytes.len());
        fs::write(&path, &bytes[..len]).unwrap();
        let ((found, fault), (whole, next)) = (read(&path), whole_within(width, &records, len));
        prop_assert_eq!(&found, &records[..whole]);
        prop_assert_eq!(fault.map(|fault| fault.offset), (len != next).then_some(next.min(len) as u64));
    }

    #[test]
    fn a_flipped_bit_is_found_at_its_record((width, records) in any_file(), at: Index, bit in 0..8) {
        let folder = tempfile::tempdir().unwrap();
        let path = write(folder.path(), width, None, &records);
        let mut bytes = fs::read(&path).unwrap();
        let at = HEADER_SIZE + at.index(bytes.len() - HEADER_SIZE);
        bytes[at] ^= 1u8 << bit;
        fs::write(&path, bytes).unwrap();
        let ((found, fault), (whole, next)) = (read(&path), whole_within(width, &records, at));
        prop_assert_eq!(&found, &records[..whole]);
        prop_assert_eq!(fault.map(|fault| fault.offset), Some(next as u64));
    }
}

const DEAD: Record = Record {
    event: Event::Inner(Inner::ThreadDead),
    ns: 1000,
    pid: Tid(42),
    thread: 0xb7e0_0740,
    args: [9, 0, 0],
};

#[test]
fn a_record_is_its_words_and_their_xor() {
    let mut bytes = Vec::new();
    DEAD.encode(Width::Bits32, Time(1 << 32), &mut bytes);
    let words = [4u32, 1000, 1, 42, 0xb7e0_0740, 9, 0xb7e0_048e];
    assert_eq!(bytes, words.map(u32::to_le_bytes).as_flattened());
}

#[test]
fn a_fault_in_a_later_part_is_named_after_the_earlier_records() {
    let folder = tempfile::tempdir().unwrap();
    let second = part_path(&folder.path().join("t"), 2);
    for (spoilt, cause) in [
        (Some(1), "offset 1: the byte order"),
        (Some(5), "offset 5: wrong version 101.0"),
        (Some(17), "offset 17: the header says that this is part 3"),
        (Some(21), "offset 21: not one of ktrail's"),
        (Some(25), "offset 0: this part is of another trace"),
        (Some(40), "offset 33: wrong checksum"),
        (None, "offset 0: this part is missing, so part 3"),
    ] {
        let first = write(folder.path(), Width::Bits64, Some(100), &[DEAD; 6]);
        let mut bytes = fs::read(&second).unwrap();
        fs::remove_file(&second).unwrap();
        if let Some(at) = spoilt {
            bytes[at] ^= 1;
            fs::write(&second, bytes).unwrap();
        }
        let (records, fault) = read(&first);
        let fault = fault.unwrap().to_string();
        assert!(records == [DEAD; 2] && fault.contains(&format!("t-0002.bin: {cause}")), "{fault}");
    }
}

#[test]
fn no_part_is_written_that_ptt_cannot_read() {
    let mut writer = Writer::new(Width::Bits64, Time(0), Some(1), |_| Ok(io::sink()));
    assert_eq!((0..20_000).position(|_| writer.push(&DEAD).is_err()), Some(9998));
}

#[track_caller]
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn raw(records: &[Record]) -> String {
    let mut text = Vec::new();
    records.iter().for_each(|record| super::raw(&mut text, record, &<_>::default()).unwrap());
    String::from_utf8(text).unwrap()
}

#[test]
fn the_original_reader_decodes_what_we_write() {
    let Some(originals) = reference("originals") else { return };
    let folder = tempfile::tempdir().unwrap();
    let print = include_str!("../../../../../../tests/workload/ptt_print.c");
    for (name, text) in headers::files().into_iter().chain([("print.c", print.into())]) {
        fs::write(folder.path().join(name), text).unwrap();
    }
    for (width, flags) in [
        (Width::Bits64, "-O0"),
        (Width::Bits64, "-O2 -D_FORTIFY_SOURCE=2"),
        (Width::Bits32, "-O2 -m32 -idirafter /usr/include/x86_64-linux-gnu"),
    ] {
        if width == Width::Bits32 && !Path::new("/usr/lib32/crt1.o").exists() {
            return skipped("the reader at 32 bits needs libc6-dev-i386");
        }
        let mut gcc = Command::new("gcc");
        gcc.current_dir(&folder).args(flags.split(' ')).args(["-I.", "print.c", "tables.c"]);
        output(gcc.arg(originals.join("ptt_read.c")));
        let cases = (any_records(width), prop::option::of(1..600u64));
        let check = |(records, size): (Vec<_>, _)| {
            let files = tempfile::tempdir().unwrap();
            let first = write(files.path(), width, size, &records);
            let theirs = output(Command::new(folder.path().join("a.out")).arg(first));
            prop_assert_eq!(theirs, raw(&records), "{}", flags);
            Ok(())
        };
        TestRunner::new(seeded(30)).run(&cases, check).unwrap();
    }
}

impl Sink for Vec<Record> {
    fn step(&mut self, step: &Step) -> io::Result<()> {
        self.push(step.record);
        Ok(())
    }
}

fn translate<S: Sink>(script: &Script, selection: Selection, sink: S) -> S {
    let mut translator = Translator::new(sink, &script.meta);
    script.replay(&mut Selected::new(selection, &mut translator));
    translator.finish().unwrap()
}

/// Without the process, and the first record.
fn lines(script: &Script, selection: Selection) -> Vec<String> {
    let text = raw(&translate(script, selection, Vec::new())[1..]);
    text.lines().map(|line| line.replacen("\t1\t0x", " 0x", 1).replace('\t', " ")).collect()
}

fn call(name: &str, object: u64, other: u64) -> PthreadCall {
    let function = Function::all().find(|function| function.name().ends_with(name)).unwrap();
    PthreadCall { function, object, other }
}

fn whole_call(script: &mut Script, tid: u32, call: PthreadCall, result: i32) {
    script.add(tid, Kind::PthreadEnter(call)).add(tid, Kind::PthreadExit { call, result });
}

fn lock(word: u64, address: u64, kind: LockKind, symbol: &str) -> Kind {
    let (symbol, internal) = (Name::new(symbol), symbol.starts_with('_'));
    Kind::Lock { word, lock: Arc::new(Lock { address, kind, symbol, internal }) }
}

fn wait(word: u64, owner: Option<(LockKind, Tid)>) -> Kind {
    Kind::FutexWait(FutexWait { word, owner, ..FutexWait::default() })
}

fn two_threads(levels: &[PthreadLevel]) -> Script {
    let mut script = Script::new();
    (script.meta.features.locks, script.meta.features.pthread) = (true, levels.into());
    script.thread(1, 1, "main").thread(2, 1, "a \"b\" #c\n");
    script
}

/// Thread 2 waits from 2 to 5 us for a mutex that thread 1 holds.
fn contention() -> Script {
    let mut script = two_threads(&PthreadLevel::ALL);
    let (take, free) = (call("mutex_lock", 0x40, 0), call("mutex_unlock", 0x40, 0));
    script.at(1000).add(1, Kind::ThreadPointer { address: 0xa00 });
    whole_call(script.add(1, lock(0x40, 0x40, LockKind::Mutex, "queue")), 1, take, 0);
    script.at(2000).add(2, Kind::ThreadPointer { address: 0xb00 }).add(2, Kind::PthreadEnter(take));
    script.add(2, wait(0x40, Some((LockKind::Mutex, Tid(1)))));
    script
        .at(4000)
        .add(1, Kind::PthreadEnter(free))
        .add(1, Kind::FutexWake { word: 0x40, count: 1 });
    script.at(5000).add(2, Kind::FutexEnd { result: 0, waker: Tid(1) });
    script.add(2, Kind::PthreadExit { call: take, result: 0 });
    script.at(6000).add(1, Kind::PthreadExit { call: free, result: 0 });
    script.at(7000).gap(8000).at(9000).add(2, Kind::Exit { status: 0 });
    script
}

#[test]
fn a_contended_mutex_changes_hands_in_order() {
    let expected = [
        "0 0xa00 THREAD_INIT 1",
        "0 0xb00 THREAD_INIT 2",
        "1 0xa00 MUTEX_LOCK_IN 0x40",
        "1 0xa00 MUTEX_STATE_REQUIER 0x40",
        "1 0xa00 MUTEX_STATE_TAKEN 0x40",
        "1 0xa00 MUTEX_LOCK_OUT 0x40 0",
        "2 0xb00 MUTEX_LOCK_IN 0x40",
        "2 0xb00 MUTEX_STATE_REQUIER 0x40",
        "2 0xb00 THREAD_STATE_WAIT 0x40 1 1",
        "4 0xa00 MUTEX_UNLOCK_IN 0x40",
        "4 0xa00 MUTEX_STATE_FREE 0x40",
        "4 0xa00 FUTEX_WAKE 0x40 1",
        "5 0xb00 THREAD_STATE_WAKE 0x40 0 1",
        "5 0xb00 MUTEX_STATE_TAKEN 0x40",
        "5 0xb00 MUTEX_LOCK_OUT 0x40 0",
        "6 0xa00 MUTEX_UNLOCK_OUT 0x40 0",
        "7 0 0x0 EVENTS_LOST 1 1000",
        "9 0xb00 THREAD_STATE_DEAD 0",
    ];
    assert_eq!(lines(&contention(), Selection::default()), expected);
    let window =
        Selection { tids: vec![Tid(2)], from: Time(3000), to: Time(5000), ..Selection::default() };
    let found = lines(&contention(), window);
    assert_eq!(found[..2], ["3 0xb00 THREAD_INIT 2", "3 0xb00 THREAD_STATE_WAIT 0x40 1 1"]);
    assert_eq!(found[2..], expected[12..15]);
}

fn names_and_args(script: &Script, with: &str) -> String {
    let lines = lines(script, Selection::default());
    let chosen = lines.iter().filter_map(|line| Some(line.split_once(with)?.1));
    chosen.collect::<Vec<_>>().join(", ")
}

#[test]
fn mutex_states_follow_recursion_failures_and_condition_waits() {
    let mut script = two_threads(&[PthreadLevel::Mutex]);
    script.add(1, lock(0x90, 0x90, LockKind::Mutex, "_rtld_global"));
    for (tid, name, object, other, result) in [
        (1, "mutex_lock", 0x90, 0, 0),
        (1, "mutex_unlock", 0x40, 0, 0),
        (1, "mutex_lock", 0x40, 0, 0),
        (1, "mutex_lock", 0x40, 0, 0),
        (2, "mutex_trylock", 0x40, 0, errno::EBUSY),
        (2, "mutex_unlock", 0x40, 0, errno::EPERM),
        (1, "mutex_unlock", 0x40, 0, 0),
        (1, "cond_timedwait", 0x80, 0x40, errno::ETIMEDOUT),
    ] {
        whole_call(&mut script, tid, call(name, object, other), result);
    }
    assert_eq!(
        names_and_args(&script, "MUTEX_STATE_").replace(" 0x40", ""),
        "FREE, REQUIER, TAKEN, REQUIER, REQUIER, FREE, TAKEN"
    );
    assert_eq!(names_and_args(&script, "MUTEX_COUNT_"), "INC 0x40 2, DEC 0x40 1");
    assert_eq!(names_and_args(&script, "COND_"), "");
}

#[test]
fn a_barrier_counts_down_and_is_known_by_a_late_description() {
    let (mut script, meet) = (two_threads(&[PthreadLevel::Barrier]), call("barrier_wait", 0x40, 0));
    whole_call(&mut script, 1, call("barrier_init", 0x40, 2), 0);
    whole_call(script.add(1, Kind::PthreadEnter(meet)), 2, meet, -1);
    script.add(1, Kind::PthreadExit { call: meet, result: 0 });
    assert_eq!(names_and_args(&script, "LEFT_"), "DEC 0x40 1, DEC 0x40 0, INC 0x40 1, INC 0x40 2");

    let mut script = two_threads(&[]);
    script.add(2, wait(0x44, None)).add(2, lock(0x44, 0x40, LockKind::Barrier, ""));
    script.add(2, Kind::FutexEnd { result: -11, waker: Tid(0) });
    assert_eq!(
        names_and_args(&script, "0x2 THREAD_STATE_"),
        "WAIT_BARRIER 0x40 5 0, WAKE_BARRIER 0x40 -11 0"
    );
}

#[test]
fn a_thread_whose_pointer_comes_too_late_is_announced_again() {
    let mut early = two_threads(&[]);
    early.add(2, wait(0x44, None));
    (0..70_000).for_each(|_| _ = early.add(1, Kind::FutexWake { word: 8, count: 1 }));
    let mut translator = Translator::new(Vec::new(), &early.meta);
    let mut tracker = Tracker::new(early.meta.clone());
    early.events.iter().for_each(|event| tracker.apply(event, &mut translator).unwrap());
    translator.batch_ended(&tracker).unwrap();
    let mut late = Script::new();
    late.add(2, lock(0x44, 0x40, LockKind::Barrier, ""));
    late.add(2, Kind::FutexEnd { result: 0, waker: Tid(1) });
    late.add(2, Kind::ThreadPointer { address: 0xb00 });
    late.events.iter().for_each(|event| tracker.apply(event, &mut translator).unwrap());
    let records = translator.finish().unwrap();
    let second = records.iter().filter(|record| record.thread > 1);
    assert_eq!(
        Vec::from_iter(second.map(|record| (record.thread, record.event.name(), record.args[0]))),
        [
            (2, "THREAD_INIT", 2),
            (2, "THREAD_STATE_WAIT", 0x44),
            (2, "THREAD_STATE_WAKE", 0x44),
            (0xb00, "THREAD_INIT", 2)
        ]
    );
}

#[test]
fn statistics_count_events_and_objects() {
    let mut stats = Stats::default();
    translate(&contention(), Selection::default(), Vec::new()).iter().for_each(|r| stats.add(r));
    assert_eq!((stats.counts.values().sum::<u64>(), stats.last_ns), (19, 9000));
    let objects = stats.objects.iter().map(|(&kind, objects)| (kind, objects.len()));
    assert_eq!(Vec::from_iter(objects), [(None, 2), (Some(LockKind::Mutex), 1)]);
}

fn pj_dump(script: &Script) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    let writer = paje::Writer::new(&file, Aliases::default()).unwrap();
    translate(script, Selection::default(), writer).finish(10_000).unwrap();
    output(Command::new("pj_dump").arg(file.path()))
}

#[test]
fn pj_dump_finds_waits_holders_and_loss_and_accepts_any_trace() {
    if which::which("pj_dump").is_err() {
        return skipped("it needs pj_dump");
    }
    let (dump, second) = (pj_dump(&contention()), r"a \x22b\x22 #c\n 2");
    for line in [
        format!("State, {second}, State, 0.000002, 0.000005, 0.000003, 0.000000, Waits for queue"),
        "State, queue, Holder, 0.000001, 0.000004, 0.000003, 0.000000, Held by main 1".into(),
        "State, queue, Holder, 0.000007, 0.000010, 0.000003, 0.000000, Unknown".into(),
        format!("Link, trace, Wake, 0.000005, 0.000005, 0.000000, wake, main 1, {second}"),
        "Event, trace, Loss, 0.000007, 1 lost".into(),
    ] {
        assert!(dump.contains(&line), "{line} is not in\n{dump}");
    }
    let mut long_name = contention();
    long_name.add(1, lock(8, 8, LockKind::Cond, &"x".repeat(50_000))).add(1, wait(8, None));
    assert!(pj_dump(&long_name).contains("Waits for xxx"));
    let check = |events| {
        let mut script = Script::of(events);
        script.meta.features.pthread = PthreadLevel::ALL.into();
        prop_assert!(pj_dump(&script).contains("Container, 0, Trace"));
        Ok(())
    };
    TestRunner::new(seeded(60)).run(&any_events(600, 100), check).unwrap();
}
