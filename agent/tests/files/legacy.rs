//! The successors of kmonparse and of TI's reader, beside the originals and their output.

use std::{env, fs, path::Path};

use ktrail_tests::{Lab, built, folder::TRACE, of_kind};
use ktrail_trace::testing::skipped;

fn kmon_record(cpu: u8, ns: u64, blob: &[u8]) -> Vec<u8> {
    [&[cpu][..], &ns.to_le_bytes(), &(blob.len() as u16).to_le_bytes(), blob].concat()
}

/// Two CPUs' batches, out of order: thread 5 sleeps for 2 ms, until thread 6 wakes it.
fn old_kmon_log() -> Vec<u8> {
    let records: [(u8, u64, &[u8]); 7] = [
        (1, 3, &[4, 6, 0, 5, 0]),
        (1, 3, &[9, 1, 2]),
        (0, 1, &[2, 5, 0]),
        (0, 1, &[3, 5, 0, 0, 0]),
        (0, 3, &[1, 5, 0]),
        (0, 4, &[3, 0, 0, 5, 0, 0xee]),
        (1, 5, &[3, 6, 0, 0, 0]),
    ];
    records.map(|(cpu, ms, blob)| kmon_record(cpu, ms * 1_000_000, blob)).concat()
}

fn lab_with(files: &[(&str, &[u8])]) -> Lab {
    let lab = Lab::new();
    files.iter().for_each(|(name, bytes)| fs::write(lab.path(name), bytes).unwrap());
    lab
}

#[test]
fn kmonparse_equals_the_original() {
    if !built("original-kmonparse").exists() {
        return skipped("it runs the original kmonparse, which needs KTRAIL_REFERENCE_DIR");
    }
    let mut state = 1u64;
    let mut random = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state >> 24
    };
    let mut log = kmon_record(0, 0, &[1, 1, 0]);
    for n in 0..30_000 {
        let kind = if n % 3 == 0 { n / 3 } else { 1 + random() % 4 } as u8;
        let len = if n % 5000 == 77 { 65534 } else { 4 + random() % 4 };
        let blob: Vec<_> = [kind].into_iter().chain((0..len).map(|_| random() as u8)).collect();
        log.extend(kmon_record(random() as u8, random() << (n % 25), &blob));
    }
    let lab =
        lab_with(&[("random", &log), ("old", &old_kmon_log()), ("empty", b""), ("x.ktr", TRACE)]);
    lab.run("ktrail export x.ktr --format kmon -o plain");
    lab.run("ktrail export x.ktr --format kmon --kmon-extended -o extended");
    // Both run under one name, which their messages have.
    for (folder, program) in [("theirs", "original-kmonparse"), ("ours", "ktrail")] {
        fs::create_dir(lab.path(folder)).unwrap();
        std::os::unix::fs::symlink(built(program), lab.path(folder).join("kmonparse")).unwrap();
    }
    for flags in [
        "-i random",
        "-s 1 <random",
        "-s7x -s 333ns -irandom",
        "-i old",
        "-i empty",
        "-i plain",
        "-i extended",
        "-i old -o out && cat out",
        "-h",
        "-s 5 -h",
        "-i absent",
        "-i old -o no/out",
        "-i .",
        "-qi old",
        "-i old -s",
        "-i old -- -h",
    ] {
        let [theirs, ours] = ["theirs", "ours"].map(|folder| {
            let ran = lab.attempt(&format!("sh -c 'PATH={folder}:$PATH; kmonparse {flags}'"));
            (ran.code, ran.out, ran.err)
        });
        assert!(theirs == ours, "{flags}: {:?} {:.200} {:.200}", ours.0, ours.2, theirs.2);
    }
}

#[test]
fn kmonparse_prints_a_log_as_it_lies_and_warns_of_a_cut() {
    let lab = lab_with(&[("cut", &old_kmon_log()[..50])]);
    let ran = lab.run("ktrail legacy kmonparse -i cut");
    let expected = "KMON log v1.0\ncpu=1,ts=0,op=WAK,from=6,to=5\ncpu=1,ts=0,(unknown record 9)\n\
                    cpu=0,ts=18446744073707551,op=DEQ,pid=5\n";
    let warnings = "backward time: base=3000000 curr=1000000\n\
                    ktrail: warning: cut: the record at offset 44 is cut short\n";
    assert_eq!((&*ran.out, &*ran.err), (expected, warnings));
    lab.attempt("ktrail legacy kmonparse -i cut -s 0").failed(2, &["-s", "above 0"]);
}

#[test]
fn kmonparse_prints_the_added_records_on_request() {
    let lab = lab_with(&[("trace.ktr", TRACE)]);
    lab.run("ktrail export trace.ktr --format kmon --kmon-extended -o log");
    let [plain, all] = ["", "--extended"]
        .map(|flag| lab.run(&format!("ktrail legacy kmonparse {flag} -i log")).out);
    assert!(
        !all.contains("(unknown record")
            && all.contains(",op=META,{")
            && all.ends_with(",op=END\n")
    );
    assert!(plain.lines().zip(all.lines()).all(|(a, b)| a == b || a.contains("(unknown record")));
    let exits = all.lines().filter_map(|line| line.split_once(",op=SYS_EXIT,"));
    let exits: Vec<serde_json::Value> =
        exits.map(|line| serde_json::from_str(line.1).unwrap()).collect();
    assert!(!exits.is_empty() && exits.iter().eq(of_kind(&lab.events(), "sys_exit")));
}

#[test]
fn an_old_kmon_log_is_read_with_the_names_in_its_pid_file() {
    let pids = b"0\t[IDLE]\r\n5\t/usr/bin/make;-j4;\r\n6\t[kjournald]";
    let lab = lab_with(&[
        ("log", &old_kmon_log()),
        ("pids", pids),
        ("bad", b"5 a;\nsix b;\n"),
        ("x.ktr", TRACE),
    ]);
    let why = lab.json("sh -c 'cat pids | ktrail why log --pids /dev/stdin --tid 5 --json'");
    assert!(why["causes"][0]["ns"] == 2_000_000 && why["causes"][0]["by_tid"] == 6, "{why}");
    for command in ["info", "dump", "report sched"] {
        assert!(lab.run(&format!("ktrail {command} log --pids pids")).out.contains("make"));
    }
    lab.attempt("ktrail info log --pids bad").failed(1, &["bad", "line 2"]);
    lab.attempt("ktrail info x.ktr --pids pids").failed(2, &["--pids"]);
    lab.attempt("ktrail export log --pids pids --format kmon -o sorted").failed(1, &["displace"]);
    lab.attempt("ktrail legacy ptt-view log").failed(1, &["kmonparse"]);
    lab.run("ktrail export log --pids pids --format perfetto -o timeline");
    let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") else {
        return skipped("the part that runs Perfetto's importer, which needs KTRAIL_REFERENCE_DIR");
    };
    let tool = Path::new(&reference).join("tools/perfetto-sql");
    let query =
        "select name, dur from thread_state join thread using (utid) where tid = 5 and state = 'S'";
    let rows = lab.json(&format!("node {} --json timeline \"{query}\"", tool.display()));
    assert_eq!(rows, serde_json::json!([{"name": "make", "dur": 2_000_000}]));
}

/// Without what differs from run to run: the handle, and the place of a Done that the file lacks.
fn masked(text: &str, is_cut: bool) -> Vec<String> {
    let line = |line: &str| {
        let mut line = line.to_owned();
        if let Some(at) =
            line.find(", name: ").or(line.match_indices(',').nth(2).map(|comma| comma.0))
            && !line.starts_with("time,")
        {
            line.drain(at - 8..at);
        }
        line.truncate(line.find("Done").filter(|_| is_cut).map_or(line.len(), |at| at + 4));
        line
    };
    text.split_inclusive('\n').map(line).collect()
}

#[test]
fn the_perf_reader_prints_what_the_original_did() {
    let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") else {
        return skipped("it needs KTRAIL_REFERENCE_DIR");
    };
    let (folder, mut compared) = (Path::new(&reference).join("vectors/ti-perf"), 0);
    for entry in fs::read_dir(&folder).unwrap() {
        let file_name = entry.unwrap().file_name().into_string().unwrap();
        let Some(name) = file_name.strip_suffix(".trace") else { continue };
        let read = |suffix: &str| fs::read_to_string(folder.join(format!("{name}.{suffix}"))).ok();
        let narrow = fs::read(folder.join(&file_name)).unwrap();
        let wide: Vec<_> = narrow.chunks(4).flat_map(|word| [word, &[0; 4]].concat()).collect();
        for log in [narrow, wide] {
            let replay = |ini: &str| {
                lab_with(&[("log", &log), ("perf.ini", ini.as_bytes())])
                    .run("ktrail legacy perf-reader log")
            };
            for (form, ini) in [("csv", ""), ("txt", "csv=0\n")] {
                let (ran, is_cut) = (replay(ini), name.starts_with("cut-"));
                let mut expected =
                    masked(&read(&format!("split.{form}")).or(read(form)).unwrap(), is_cut);
                if name == "cut-mid-record" {
                    expected.remove(expected.len() - 2);
                }
                assert_eq!(masked(&ran.out, is_cut), expected, "{name}.{form}");
                let rest = ran.err.strip_prefix(&read("stderr").unwrap_or_default()).unwrap();
                assert_eq!(rest.is_empty(), !["cut-mid-record", "cut-stray-bytes"].contains(&name));
                compared += 1;
            }
            for (ini, report) in
                (0..).map_while(|n| read(&format!("rt{n}.ini")).zip(read(&format!("rt{n}.out"))))
            {
                assert_eq!(replay(&ini).err, report, "{name} with {ini}");
                compared += 1;
            }
        }
    }
    assert!(compared >= 72, "{compared}");
}

/// The log of component `TEST` in process 7, from second `start`: a boundary, then its end.
fn perf_log(start: u32) -> Vec<u8> {
    let words = [0x1_0005, u32::from_be_bytes(*b"TEST"), 7, start, 0, 10, 0x800_0001, 5, 0];
    words.map(u32::to_le_bytes).concat()
}

#[test]
fn joined_perf_logs_keep_their_times_and_a_cut_has_its_offset() {
    let lab = lab_with(&[("log", &[&perf_log(100)[..], &perf_log(200)[..23]].concat())]);
    fs::write(lab.path("perf.ini"), "\u{feff}CSV = Off\r\nrealtme = 1").unwrap();
    let ran = lab.run("sh -c 'ktrail legacy perf-reader absent - <log'");
    let who = |handle| format!("{{7-0000000{handle}, name: TEST, domain: +AD, module: Component}}");
    let (first, second) = (who(1), who(2));
    let expected = format!(
        "<100.000000> {first} Create\n<100.000010> {first} Boundary(0x1 = started Setup)\n\
         <100.000015> {first} Done\n<200.000000> {second} Create\n\
         <200.000000> {second} Done in end_of_input:line 0:incomplete_log()\n"
    );
    let warnings = "warning: incorrect line in configuration file: perf.ini line 2: unknown key: realtme = 1\n\
                    Could not open log file absent: 2\nIncomplete log ended...\n\
                    ktrail: warning: standard input: the record at offset 56 is cut short\n";
    assert_eq!((&*ran.out, &*ran.err), (&*expected, warnings));
    fs::write(lab.path("perf.ini"), "replay_file = out").unwrap();
    assert_eq!(lab.run("ktrail legacy perf-reader log").out, "");
    assert!(
        lab.read("out-00007-00000001-TEST.log")
            .ends_with("100.000015,7,00000001,TEST,AD,,,,,,Component,Done\n")
    );
}

#[test]
fn a_file_in_another_format_is_told_which_command_reads_it() {
    let ptt =
        [&[8][..], &[1234, 1, 0, 1_000_000, 0, 0, 0, 0].map(u32::to_le_bytes).concat()].concat();
    let files: [(&str, &[u8]); 6] = [
        ("ktr", TRACE),
        ("kmon", &old_kmon_log()),
        ("ti", &perf_log(1)),
        ("ptt", &ptt),
        ("gmon", b"gmon\x01\0\0\0"),
        ("text", b"time,PID,handle,name,domAD\n"),
    ];
    let lab = lab_with(&files);
    let readers =
        ["`ktrail dump`", "kmonparse", "perf-reader", "`ktrail legacy ptt-view`", "`gprof`"];
    for ((file, _), reader) in files.into_iter().zip(readers) {
        for (command, own) in
            [("info", "ktr kmon"), ("legacy kmonparse -i", "kmon"), ("legacy perf-reader", "ti")]
        {
            if !own.contains(file) {
                lab.attempt(&format!("ktrail {command} {file}")).failed(1, &[file, reader]);
            }
        }
    }
    lab.attempt("sh -c 'cat ti | ktrail why -'").failed(1, &["perf-reader"]);
    lab.attempt("ktrail legacy perf-reader text").failed(1, &["no TI PERF log", "offset 0"]);
}

#[test]
fn a_64_bit_build_of_tis_reader_takes_8_byte_words() {
    let lab = lab_with(&[("trace.ktr", TRACE), ("perf_config.h", b"")]);
    let [narrow, wide] = [("", "32-bit"), ("--word-size 8", "64-bit")].map(|(flag, build)| {
        let export =
            lab.run(&format!("ktrail export trace.ktr --format ti-perf {flag} -o {build}"));
        assert!(export.err.contains(&format!("suit a {build} build")), "{}", export.err);
        lab.run(&format!("sh -c 'ktrail legacy perf-reader {build}/*'")).out
    });
    assert!(narrow == wide && wide.contains(",Command,") && wide.contains(",Buffer,"));
    lab.attempt("ktrail export trace.ktr --format ti-perf --word-size 64 -o x")
        .failed(2, &["or 8"]);
    lab.attempt("ktrail export trace.ktr --format kmon --word-size 8 -o x").failed(2, &["ti-perf"]);

    let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") else {
        return skipped("the part that runs TI's reader, which needs KTRAIL_REFERENCE_DIR");
    };
    fs::copy(Path::new(&reference).join("originals/ti_perf_reader.c"), lab.path("reader.c"))
        .unwrap();
    fs::write(lab.path("perf.h"), include_str!("../../../tests/workload/ti_perf_print.h")).unwrap();
    lab.run("gcc -D__PERF_READER__ -D__PERF_CUSTOMIZABLE__ -o reader reader.c");
    let theirs = lab.run("sh -c './reader 64-bit/*'");
    let ours: Vec<_> = wide.lines().filter(|line| !line.starts_with("time,")).collect();
    assert_eq!((theirs.out.lines().count(), &*theirs.err), (ours.len(), ""));
    for (theirs, ours) in theirs.out.lines().zip(ours) {
        // The time, the thread and the event, without the columns that describe the log.
        let columns: Vec<_> = ours.split(',').collect();
        assert!([&columns[..2], &columns[11..]].concat().join(",").starts_with(theirs), "{ours}");
    }
}

#[test]
fn ten_thousand_live_threads_need_few_descriptors() {
    // Enough that each log is written in several parts.
    let switches = (0..200_000u64).flat_map(|n| {
        let [prev, next] = [n, n + 1].map(|n| (1 + (n % 10_000) as u16).to_le_bytes());
        let blobs: [&[&[u8]]; 3] = [&[&[1], &next], &[&[2], &prev], &[&[3], &prev, &next]];
        blobs.map(|blob| kmon_record(0, n * 1000, &blob.concat())).concat()
    });
    let lab = lab_with(&[("log", &switches.collect::<Vec<_>>())]);
    lab.run("sh -c 'ulimit -n 16; ktrail export log --format ti-perf -o logs'");
    assert_eq!(fs::read_dir(lab.path("logs")).unwrap().count(), 10_000);
    let count =
        lab.run("sh -c 'cat logs/* | ktrail legacy perf-reader - | grep -c Buffer,sending'");
    assert_eq!((&*count.out, &*count.err), ("200000\n", ""));
    lab.attempt("ktrail export log --format ti-perf -o -").failed(2, &["folder"]);
}
