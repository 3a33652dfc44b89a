use std::{collections::BTreeMap, fs, io};

use ktrail_trace::{testing::*, *};
use proptest::{prelude::*, sample::Index};

use super::{location::Location, record::*, text::general, *};

/// The file that TI's writer makes of the calls in a `.calls` vector.
fn encode_calls(calls: &str) -> Vec<u8> {
    let mut file = Vec::new();
    for line in calls.lines() {
        let fields: Vec<_> = line.split('\t').collect();
        let n = |at: usize| match fields[at].strip_prefix("0x") {
            Some(hex) => u32::from_str_radix(hex, 16).unwrap(),
            None => fields[at].parse::<i64>().unwrap() as u32,
        };
        let (word, module) = (|at| Word::from(n(at)), |at| Module::new(n(at)));
        let name = |at: usize| FourCc(fields[at].replace(' ', "_").as_bytes().try_into().unwrap());
        let float = |at: usize| fields[at].parse().unwrap();
        let record = match fields[0] {
            "create" => {
                let start = word(4) * MICROS + word(5);
                Header { kind: n(1), id: name(2), pid: n(3), start }
                    .encode(WordSize::Four, &mut file);
                continue;
            }
            "loc" => {
                let place = Location::new(fields[1].as_bytes(), n(2), fields[3].as_bytes());
                Record::Location(place).encode(0, WordSize::Four, &mut file);
                continue;
            }
            "boundary" => Record::Boundary(n(2)),
            "thread" => Record::Thread { tid: n(2), name: name(3) },
            "log" => Record::Log(n(2), word(3), word(4)),
            "sync" => Record::SyncAv { operation: n(4), audio: float(2), video: float(3) },
            "cmd" => {
                let direction = Direction::new(n(2));
                Record::Command {
                    direction,
                    module: module(3),
                    command: word(5),
                    argument: word(4),
                }
            }
            "buf" => {
                let route = match n(2) {
                    4 => Route::Transfer { from: module(4), to: module(5) },
                    direction => Route::Own(Direction::new(direction), module(4)),
                };
                let second = (fields[8] != "-").then(|| word(8));
                Record::Buffer(Buffer {
                    route,
                    frame: n(3) == 1,
                    size: n(6),
                    address: word(7),
                    second,
                })
            }
            "done" => Record::Done,
            other => panic!("no call is named {other}"),
        };
        record.encode(n(1), WordSize::Four, &mut file);
    }
    file
}

#[test]
fn the_encoder_writes_what_the_original_writer_did() {
    let Some(folder) = reference("vectors/ti-perf") else { return };
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let calls: Vec<_> = paths.filter(|path| path.extension().unwrap() == "calls").collect();
    assert!(calls.len() >= 9);
    for path in calls {
        let expected = fs::read(path.with_extension("trace")).unwrap();
        assert_eq!(encode_calls(&fs::read_to_string(&path).unwrap()), expected, "{path:?}");
    }
}

const HEADER: Header = Header { kind: 0x8_0005, id: FourCc(*b"VE_T"), pid: 7, start: 5 * MICROS };

fn encode(header: Header, records: &[(u32, Record)]) -> Vec<u8> {
    let mut file = Vec::new();
    header.encode(WordSize::Four, &mut file);
    records.iter().for_each(|(delta, record)| record.encode(*delta, WordSize::Four, &mut file));
    file
}

/// The records of the first log with their times, and what ended it early.
fn decode(file: &[u8]) -> (Vec<(u64, Record)>, Option<Fault>) {
    let (mut reader, mut records) = (Reader::new(file), Vec::new());
    let mut fault = reader.header().err();
    while fault.is_none() && !matches!(records.last(), Some((_, Record::Done))) {
        fault = reader.record().map(|record| records.push((reader.now(), record))).err();
    }
    (records, fault)
}

/// The lines and the realtime report of a whole log.
fn print(file: &[u8], ini: &str) -> (String, String) {
    let (settings, (mut lines, mut report)) =
        (settings(ini.as_bytes()), <(Vec<u8>, Vec<u8>)>::default());
    let header = Reader::new(file).header().unwrap().unwrap();
    let mut printer = Printer::start(&header, 1, settings.csv, &mut lines).unwrap();
    let mut realtime = Realtime::new(&header, settings.analysis).unwrap();
    for (now, record) in decode(file).0 {
        printer.record(now, &record, &mut lines).unwrap();
        realtime.record(now, &record, &mut report).unwrap();
    }
    (String::from_utf8(lines).unwrap(), String::from_utf8(report).unwrap())
}

fn settings(ini: &[u8]) -> Settings {
    let (settings, complaints) = Settings::read(ini).unwrap();
    assert_eq!(complaints, [""; 0]);
    settings
}

fn any_records() -> impl Strategy<Value = Vec<(u32, Record)>> {
    // Any words are some record. The shift makes the small types as likely as the large.
    let record = (any::<[u32; 8]>(), 0..5).prop_map(|([first, tag, rest @ ..], shift)| {
        let mut rest = rest.into_iter().map(Word::from);
        Record::decode(first, tag >> shift, || rest.next().ok_or(())).unwrap()
    });
    let record =
        record.prop_filter("NaN or the end", |record| record.eq(record) && *record != Record::Done);
    let records = prop::collection::vec((1..4_000_000_000u32, record), 0..40);
    records.prop_map(|records| [records, vec![(1, Record::Done)]].concat())
}

fn widened(file: &[u8]) -> Vec<u8> {
    file.chunks(4).flat_map(|word| [word, &[0; 4]].concat()).collect()
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn records_come_back_with_their_times_in_both_word_sizes(records in any_records()) {
        let (file, mut now) = (encode(HEADER, &records), HEADER.start);
        let timed = records.into_iter().map(|(delta, record)| {
            now += if matches!(record, Record::Location(_)) { 0 } else { u64::from(delta) };
            (now, record)
        });
        let expected: Vec<_> = timed.collect();
        for file in [widened(&file), file] {
            prop_assert!(recognises(&file));
            prop_assert_eq!(&decode(&file).0, &expected);
        }
    }

    #[test]
    fn a_cut_log_gives_its_whole_records_and_the_offset(records in any_records(), cut: Index) {
        let file = encode(HEADER, &records);
        let cut = 20 + cut.index(file.len() - 20);
        let (found, fault) = decode(&file[..cut]);
        let end = |count| encode(HEADER, &records[..count]).len();
        prop_assert_eq!(&found[..], &decode(&file).0[..found.len()]);
        prop_assert!((end(found.len())..end(found.len() + 1)).contains(&cut));
        match fault {
            Some(Fault::Unfinished) => prop_assert_eq!(cut, end(found.len())),
            Some(Fault::Cut("record", offset)) => prop_assert_eq!(offset as usize, end(found.len())),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn any_bytes_print_as_text_with_rising_times(words: Vec<u32>, id in any::<[u8; 4]>()) {
        let start = encode(HEADER, &[(0, Record::Thread { tid: 1, name: FourCc(id) })]);
        let file = [&start, bytemuck::cast_slice(&words)].concat();
        let (lines, _) = print(&file, "rt_detailed = 2\nrt_debug = 263");
        prop_assert!(!lines.contains(|c: char| c.is_control() && c != '\n'));
        prop_assert_eq!(lines.lines().nth(2).unwrap().split(',').count(), 14);
        let times = lines.lines().skip(1).map(|line| line.split(',').next().unwrap().parse::<f64>().unwrap());
        prop_assert!(times.is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn settings_mean_the_same_however_they_are_saved(
        window in 1..16u64, debug in 0..512u32, end in "\r\n|\n|\r", space in "[ \t]{0,2}", mark in "\u{feff}?", upper: bool,
    ) {
        let lines = [("replay.csv", "off".into()), ("rt_granularity", window.to_string()), ("rt_debug", format!("${debug:x}")), ("rt_file", "\"stdout\" # with the records".into())];
        let text = mark + &lines.map(|(key, value)| format!("{space}{key}{space}={space}{value}{space}")).join(&end);
        let analysis = ini::Analysis { window_seconds: window, debug, ..Settings::default().analysis };
        let expected = Settings { csv: false, rt_file: Destination::Stdout, analysis, ..Settings::default() };
        prop_assert_eq!(settings(if upper { text.to_uppercase() } else { text }.as_bytes()), expected);
    }

    #[test]
    fn cut_settings_keep_their_whole_lines(cut: Index) {
        let text = "csv = 0\n# rates\nrealtime = on\nrt_summary = 0\n";
        let cut = cut.index(text.len());
        let (found, complaints) = Settings::read(&text.as_bytes()[..cut]).unwrap();
        prop_assert_eq!((!found.csv, found.realtime), (cut >= 7, cut >= 29));
        prop_assert!(complaints.len() <= 1);
    }

    #[test]
    fn any_trace_gives_whole_logs(events in any_events(150, 300 * SECOND)) {
        for file in export(&Script::of(events)).values() {
            let (records, fault) = decode(file);
            prop_assert!(recognises(file) && fault.is_none());
            let untimed: Vec<_> = records.iter().map(|record| (0, record.1)).collect();
            prop_assert_eq!(encode(HEADER, &untimed).len(), file.len());
            prop_assert!(records[records.len() - 1].0 - records[0].0 < 2147 * MICROS);
        }
    }
}

#[test]
fn a_comment_is_no_part_of_a_file_name() {
    let found = settings(b"replay_file = STDERR\t# here\nrt_file = a#b ; report");
    let expected = (Destination::Stderr, Destination::Files("a#b".into()));
    assert_eq!((found.replay_file, found.rt_file), expected);
}

#[test]
fn a_bad_setting_is_named_with_its_line_and_has_no_effect() {
    let ini = "VE_T.csv = 0\n\ncsv\nrealtime = yes\ncolour = 1\nrt_file =\nmask = 0xff\n";
    let (found, complaints) = Settings::read(ini.as_bytes()).unwrap();
    let numbers: Vec<_> = complaints.iter().map(|complaint| &complaint[..6]).collect();
    assert_eq!(
        (found, numbers),
        (Settings::default(), vec!["line 3", "line 4", "line 5", "line 6"])
    );
    assert!(Settings::read(io::repeat(b'#')).unwrap_err().to_string().contains("1 MiB"));
}

#[test]
fn time_that_stands_still_or_steps_back_is_repaid() {
    let deltas = [0, 0, 5, -10, 4, 20].map(|delta: i32| (delta as u32, Record::Boundary(0)));
    let times = decode(&encode(HEADER, &deltas)).0.into_iter().map(|(now, _)| now - HEADER.start);
    assert_eq!(times.collect::<Vec<_>>(), [1, 2, 5, 6, 7, 19]);
}

#[test]
fn reals_print_as_in_c() {
    let values = [0.0, 50.0, 999.6, 0.000_123_45, 0.000_012_345, -1e100, f64::INFINITY, f64::NAN];
    let expected = ["0", "50", "1e+03", "0.000123", "1.23e-05", "-1e+100", "inf", "nan"];
    assert_eq!(values.map(|value| general(value, 3)), expected);
}

#[test]
fn a_cameras_gaps_are_told_apart_by_burst() {
    let frame = |delta, direction, size| {
        let route = Route::Own(direction, Module::HARDWARE);
        (delta, Record::Buffer(Buffer { route, frame: true, size, address: 0, second: None }))
    };
    let burst = [
        vec![frame(1, Direction::Sending, 64), frame(1, Direction::Sending, 0x20_0800)],
        [2, 1, 1, 3, 1]
            .map(|seconds| frame(seconds * 1_000_000, Direction::Received, 0x20_0000))
            .into(),
    ];
    let records = [burst.concat(), burst.concat(), vec![(1, Record::Done)]].concat();
    assert_eq!(
        print(&encode(Header { id: FourCc(*b"CAMT"), ..HEADER }, &records), "").1,
        "rtPERF: Avg. modified burst shot-to-shot[0x200000]: 3 +- 0.00391 s (2 samples)\n\
         rtPERF: Avg. raw burst shot-to-shot[0x200000]: 1.5 +- 0.866 s (8 samples)\n\
         rtPERF: Avg. single shot-to-shot[0x200000]: 2\n"
    );
}

type Files = BTreeMap<String, Vec<u8>>;

impl Store for &mut Files {
    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.entry(name.into()).or_default().extend(bytes);
        Ok(())
    }
}

fn export(script: &Script) -> Files {
    let mut files = Files::new();
    script.replay(&mut Writer::new(&mut files, WordSize::Four, &script.meta, Selection::default()));
    files
}

#[test]
fn a_threads_life_reads_as_its_records() {
    let mut script = Script::new();
    script.thread(42, 40, "=a,b0").program(42, "/bin/srv").on(1);
    script.at(10_000).enter(42, "socket", &[2]).leave(42, "socket", 5).enter(
        42,
        "read",
        &[5, 0x1003],
    );
    script.switch(42, ASLEEP, 0).at(50_000).wake(9, 42).switch(0, RunState::Runnable, 42);
    script.leave(42, "read", 1 << 32).gap(0).add(42, Kind::Exit { status: 3 << 8 });
    let lines = print(&export(&script)["ktrail-00042-00000028-VE_T.trace"], "csv = 0").0;
    assert!(
        lines.starts_with("<0.000000> {42-00000001, name: VE_T, domain: +VE, module: Application}")
    );
    let events: Vec<_> = lines.lines().map(|line| line.split_once("} ").unwrap().1).collect();
    assert_eq!(
        events,
        [
            "Create",
            "Thread(pid=42 name=_a_b) in bin/srv:line 0:_a_bO()",
            "Log(0x1000000, 0x28, 0x0)",
            "Boundary(0x3 = started Steady)",
            "Command(sending to=System cmd=0x10029(0x2) = <unknown>) in syscall:line 41:socket()",
            "Command(received from=System cmd=0x10029(0x5) = <unknown>) in syscall:line 41:socket()",
            "Command(sending to=System cmd=0x10000(0x5) = <unknown>) in syscall:line 0:read()",
            "Buffer(sending buffer to=Hardware size=0x0 addr=0x10 addr=0x0)",
            "Log(0x5000000, 0x1, 0x78)",
            "Buffer(xfering buffer from=System to=Application size=0x0 addr=0x10 addr=0x9)",
            "Buffer(received buffer from=Hardware size=0x0 addr=0x10 addr=0x0)",
            "Command(received from=System cmd=0x10000(0x0) = <unknown>) in syscall:line 0:read()",
            "Log(0x3000000, 0x1, 0x0)",
            "Buffer(received frame from=SocketNode size=0xffffff addr=0x1000)",
            "Log(0x7000000, 0x0, 0x1)",
            "Boundary(0x10003 = completed Steady)",
            "Boundary(0x2 = started Cleanup)",
            "Log(0x6000000, 0x0, 0x3)",
            "Boundary(0x10002 = completed Cleanup)",
            "Done",
        ]
    );
}

#[test]
fn an_hour_of_writes_is_split_into_logs_with_the_true_rate() {
    let mut script = Script::new();
    for n in 0..3600 * 20 {
        script.at(n * SECOND / 20).enter(7, "write", &[1]).leave(7, "write", 8 + n as i64 % 99);
    }
    let files = export(&script);
    assert!(
        files.keys().eq(["ktrail-00007-00000007-VE_T.trace", "ktrail.2-00007-00000007-VE_T.trace"])
    );
    for file in files.values() {
        let expected =
            "rtPERF: VE_T sending 35999+ frames[0xBEEFED] to LLMM: 20 +- 0.00391 fps (s=1)\n";
        assert_eq!(print(file, "").1, expected);
    }
}
