//! Syscall counts, names and times, against strace and against known answers.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use ktrail_trace::{ArgDirection, ArgKind, Syscall};
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;

pub fn rows(lab: &Lab) -> Vec<Value> {
    lab.json("ktrail report syscalls --json trace.ktr")["rows"].as_array().unwrap().clone()
}

fn sum(rows: &[Value], syscall: &str, field: &str) -> u64 {
    rows.iter().filter(|row| row["syscall"] == syscall).map(|row| number(&row[field])).sum()
}

fn counts(rows: &[Value], syscall: &str) -> (u64, u64) {
    (sum(rows, syscall, "calls"), sum(rows, syscall, "errors"))
}

/// Calls and errors by name, from a table whose fourth and fifth columns have them.
fn table(text: &str) -> BTreeMap<String, (u64, u64)> {
    let row = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        Some((
            words.last()?.to_string(),
            (words.get(3)?.parse().ok()?, words[4].parse().unwrap_or(0)),
        ))
    };
    text.lines().filter_map(row).filter(|row| row.0 != "total").collect()
}

#[test]
fn counts_and_errors_equal_straces() {
    let lab = tracing!();
    fs::create_dir(lab.path("tree")).unwrap();
    for file in 0..40 {
        let lines: String =
            (0..file * 20).map(|line| format!("{}\n", line * 7919 % 1000)).collect();
        fs::write(lab.path(&format!("tree/{file}")), lines).unwrap();
    }
    // Each write to a pipe is read whole, whoever runs first.
    let pipeline = "dash -c 'sort tree/9 | sort -rn | sort -u -o /dev/null'";
    for program in
        ["tar cf /dev/zero tree", "sort --parallel=1 -n -o /dev/zero tree/39 tree/20", pipeline]
    {
        lab.run(&format!("strace -c -f -o counts {program}"));
        let mut theirs = table(&lab.read("counts"));
        lab.record(program);
        let rows = rows(&lab);
        let names = rows.iter().map(|row| row["syscall"].as_str().unwrap());
        let mut ours: BTreeMap<_, _> =
            names.map(|name| (name.to_owned(), counts(&rows, name))).collect();
        // strace counts a call when it returns, which this one never does.
        assert_eq!(ours.remove("exit_group").unwrap().0, ours["execve"].0);
        if program == pipeline {
            // Children that exit together raise one SIGCHLD or several, and the shell polls after each.
            for name in ["rt_sigreturn", "wait4"] {
                assert!(ours.remove(name).is_some() && theirs.remove(name).is_some());
            }
        }
        if IS_ARM64 {
            // The loader trims each library's mapping to an alignment that it may have by chance.
            assert!(ours.remove("munmap").is_some() && theirs.remove("munmap").is_some());
        }
        assert!(ours.len() > 10 && ours.values().any(|counts| counts.1 > 0));
        assert_eq!(ours, theirs, "{program}");
    }
}

/// A 32-bit program for this machine that calls getpid and then exit.
fn narrow_program() -> Vec<u8> {
    const BASE: u32 = 0x0804_8000;
    let i386 = [0xb8, 20, 0, 0, 0, 0xcd, 0x80, 0xb8, 1, 0, 0, 0, 0x31, 0xdb, 0xcd, 0x80];
    let arm = [0xe3a0_7014_u32, 0xef00_0000, 0xe3a0_7001, 0xe3a0_0000, 0xef00_0000];
    let (machine, flags, code) = match IS_ARM64 {
        true => (40, 0x0500_0000, arm.map(u32::to_le_bytes).concat()),
        false => (3, 0, i386.to_vec()),
    };
    let (kind, len) = (machine << 16 | 2, 84 + code.len() as u32);
    let header =
        [0x464c_457f, 0x0001_0101, 0, 0, kind, 1, BASE + 84, 52, 0, flags, 0x0020_0034, 1, 0];
    let segment = [1, 0, BASE, BASE, len, len, 5, 4096];
    header.into_iter().chain(segment).flat_map(u32::to_le_bytes).chain(code).collect()
}

#[test]
fn the_abi_belongs_to_the_call() {
    let lab = tracing!();
    fs::write(lab.path("narrow"), narrow_program()).unwrap();
    fs::set_permissions(lab.path("narrow"), fs::Permissions::from_mode(0o755)).unwrap();
    if !in_vm() && lab.attempt("./narrow").code != Some(0) {
        return skipped("this kernel runs no 32-bit calls");
    }
    // Each call has the number of one that the other ABI would misname it as.
    let (abi, programs, others): (_, &[_], _) = match IS_ARM64 {
        true => ("arm", &["./narrow"], ["epoll_create1", "fcntl64"]),
        false => ("i386", &["workload int80", "./narrow"], ["writev", "oldolduname"]),
    };
    for program in programs {
        lab.record(program);
        let (rows, dump) = (rows(&lab), lab.run("ktrail dump --json trace.ktr").out);
        let getpid =
            rows.iter().find(|row| row["abi"] == abi && row["syscall"] == "getpid").unwrap();
        assert_eq!((number(&getpid["calls"]), counts(&rows, "execve")), (1, (1, 0)));
        assert!(others.iter().all(|name| !dump.contains(name)), "{dump}");
        let line = format!("getpid[{abi}]() = {} <", getpid["pid"]);
        assert!(lab.run("ktrail dump trace.ktr").out.contains(&line));
    }
}

#[test]
fn a_sigreturn_has_its_name_and_is_no_error() {
    let lab = tracing!();
    lab.record("workload signals");
    let rows = rows(&lab);
    assert_eq!((counts(&rows, "rt_sigreturn"), counts(&rows, "kill")), ((100, 0), (100, 0)));
    assert!(
        rows.iter().all(|row| row["syscall"].as_str().unwrap().starts_with(char::is_alphabetic))
    );
}

#[test]
fn an_error_is_what_the_program_sees_as_one() {
    let lab = tracing!();
    // Rust polls its standard descriptors at the start, and on arm64 that is the same call.
    let pauses = 3 + u64::from(IS_ARM64);
    for flags in ["", &format!("--syscalls {},read", call_of("pause"))] {
        lab.run(&format!("ktrail record --buffer-size 1M {flags} -- workload interrupted"));
        let rows = rows(&lab);
        assert_eq!(
            rows.iter().find(|row| row["syscall"] == call_of("pause")).unwrap()["errors_by_name"]["EINTR"],
            3
        );
        assert_eq!(
            (
                counts(&rows, call_of("pause")),
                sum(&rows, "read", "errors"),
                sum(&rows, "rt_sigreturn", "errors")
            ),
            ((pauses, 3), 0, 0)
        );
    }
}

#[test]
fn a_call_that_seccomp_refuses_borrows_no_duration() {
    let lab = tracing!();
    lab.record("workload seccomp");
    let rows = rows(&lab);
    let refused = rows.iter().find(|row| row["syscall"] == "getppid").unwrap();
    assert_eq!(
        (counts(&rows, "getppid"), number(&refused["errors_by_name"]["EPERM"])),
        ((10, 10), 10)
    );
    assert_eq!((number(&refused["total_ns"]), counts(&rows, "clock_nanosleep")), (0, (1, 0)));
}

#[test]
fn an_exec_from_a_second_thread_is_one_call_and_tracing_goes_on() {
    let lab = tracing!();
    lab.record("workload exec-from-thread");
    let (rows, events) = (rows(&lab), lab.events());
    assert_eq!((counts(&rows, "execve"), counts(&rows, "getppid")), ((2, 0), (7, 0)));
    let entry = entries(&events, "execve").last().unwrap();
    let exit =
        of_kind(&events, "sys_exit").filter(|exit| exit["syscall"] == "execve").last().unwrap();
    assert!(entry["tid"] != exit["tid"] && exit["tid"] == entry["pid"]);
    assert_eq!(exit["duration_ns"], number(&exit["ts_ns"]) - number(&entry["ts_ns"]));
}

#[test]
fn execs_from_second_threads_add_no_thread_also_in_a_bystander() {
    let lab = tracing!();
    let execs = if in_vm() { 30 } else { 3000 };
    let _bystander = lab.spawn("workload exec-chain 1000000");
    lab.run(&format!("ktrail record -e sched -- workload exec-chain {execs}"));
    let (info, events) = (lab.info(), lab.events());
    let stand_ins = 1_004_194_304..;
    let stands_in = |switch: &&Value| stand_ins.contains(&number(&switch["tid"]));
    assert_eq!(of_kind(&events, "switch").find(stands_in), None);
    assert!(info["threads"] == 2 * execs + 1 && info["processes"] == 1, "{info}");

    // A thread that often waits for a CPU has the bystander's switches recorded.
    lab.run(&format!("ktrail record -e sched -- workload naps {}", 5 * execs));
    assert_eq!(lab.info()["threads"], 1);
}

#[test]
fn renaming_an_exited_main_thread_is_no_exec() {
    let lab = tracing!();
    lab.record("workload rename-exited");
    let info = lab.info();
    assert!(info["threads"] == 2 && info["processes"] == 1, "{info}");
}

#[test]
fn a_fork_is_one_call() {
    let lab = tracing!();
    lab.record("workload forks");
    assert_eq!(counts(&rows(&lab), "clone"), (100, 0));
}

#[test]
fn new_calls_have_names_and_unknown_ones_numbers() {
    let lab = tracing!();
    lab.record("workload new-numbers");
    let rows = rows(&lab);
    assert_eq!((counts(&rows, "clone3"), counts(&rows, "futex_waitv")), ((1, 1), (1, 1)));
    for number in ["9999", "-5"] {
        assert_eq!(
            rows.iter().find(|row| row["syscall"] == number).unwrap()["errors_by_name"]["ENOSYS"],
            1
        );
    }
}

#[test]
fn a_call_that_began_before_the_trace_is_a_lower_bound() {
    let lab = tracing!();
    let server = lab.start_server();
    let agent = lab.start_recording(&format!("--buffer-size 1M -p {}", server.pid()));
    thread::sleep(Duration::from_millis(500));
    agent.interrupt().ok();
    let row = rows(&lab).into_iter().find(|row| row["comm"] == "dormant").unwrap();
    assert!(
        row["syscall"] == "clock_nanosleep" && row["lower_bound"] == true && row["calls"] == 1,
        "{row}"
    );
    assert!((500_000_000..=number(&lab.info()["duration_ns"])).contains(&number(&row["total_ns"])));
    assert!(lab.run("ktrail report syscalls trace.ktr").out.contains("> is a lower bound"));
    let top = lab.run("ktrail top -b -n 1 --interval 500ms -i trace.ktr").out;
    assert!(
        top.lines().any(|line| line.contains("clock_nanosleep") && line.contains(" >")),
        "{top}"
    );
}

#[test]
fn paths_are_text_and_buffers_are_never_captured() {
    let lab = tracing!();
    lab.record("workload paths");
    let dump = lab.run("ktrail dump trace.ktr").out;
    let here = lab.path("").canonicalize().unwrap().display().to_string();
    let (open, page) = (format!("openat(AT_FDCWD<{here}>, \"page\""), format!("3<{here}/page>"));
    let expected: [&str; _] = [
        &format!("{open}, O_WRONLY|O_CREAT|O_TRUNC|O_CLOEXEC, 0666) = {page} <"),
        &format!("{open}, O_RDONLY|O_CLOEXEC) = {page} <"),
        &format!("mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, {page}, 0) = 0x"),
        "chdir(\"/on/a/cold/page\") = -1 ENOENT (No such file or directory) <",
        &format!(
            "\"{}\"...{}) = -1 ENOENT",
            "/x".repeat(128),
            if IS_ARM64 { ", AT_REMOVEDIR" } else { "" }
        ),
        "chdir(0x1) = -1 EFAULT",
        if IS_ARM64 {
            r#""old \"name\"\n", AT_FDCWD"#
        } else {
            r#"rename("old \"name\"\n", "new") = -1 ENOENT"#
        },
        ", 10) = -1 EBADF",
        "exit_group(0) = ?\n",
    ];
    for line in expected {
        assert!(dump.contains(line), "no {line} in\n{dump}");
    }
    assert!(!(dump + &lab.run("ktrail dump --json trace.ktr").out).contains("secret"));
}

#[test]
fn a_list_of_syscalls_is_chosen_in_the_kernel() {
    let lab = tracing!();
    lab.run("ktrail record --buffer-size 512K -e syscalls --syscalls %file,gettid -- workload counted 1 50000");
    let (rows, info) = (rows(&lab), lab.info());
    assert!(
        counts(&rows, "openat").0 > 0
            && counts(&rows, "gettid").0 > 0
            && counts(&rows, "execve") == (1, 0)
    );
    assert!(
        counts(&rows, "getppid") == (0, 0) && counts(&rows, "mmap") == (0, 0) && info["lost"] == 0
    );
}

#[test]
fn hostile_names_stay_text_in_reports_top_and_the_log() {
    let lab = tracing!();
    fs::copy(built("workload"), lab.path("a,\x1b\n")).unwrap();
    lab.record("'./a,\x1b\n' names");
    assert_eq!(rows(&lab).iter().filter(|row| row["syscall"] == "getppid").count(), 6);
    for command in ["report syscalls --by thread", "top -b -i", "export --format ktop -o -"] {
        let text = lab.run(&format!("ktrail {command} trace.ktr")).out;
        assert_no_control_characters(&text);
        assert_eq!(
            text.lines()
                .filter(|line| line.contains("getppid") && !line.contains("getppid("))
                .count(),
            6,
            "{text}"
        );
    }
}

fn logged_calls(log: &str, syscall: &str) -> u64 {
    let lines = log.lines().map(|line| line.splitn(6, ',').collect::<Vec<_>>());
    lines
        .filter(|fields| fields[4] == syscall)
        .map(|fields| fields[2].parse::<u64>().unwrap())
        .sum()
}

#[test]
fn tops_log_has_every_call_with_the_last_partial_interval() {
    let lab = tracing!();
    let ran = lab.run("ktrail top --buffer-size 4M --interval 1h -l log -- workload counted 3 700");
    assert_eq!(logged_calls(&lab.read("log"), "getppid"), 6 * 700);
    assert!(
        ran.out.starts_with("Interval #1, ")
            && ran.out.contains(" 2100 ")
            && !ran.out.contains('\x1b')
    );
    let events = lab.run("ktrail top --buffer-size 4M -d -- workload counted 1 9").out;
    assert_eq!(events.matches("getppid() = ").count(), 9);
}

#[test]
fn top_and_the_report_declare_their_loss() {
    const CALLS: u64 = 20_000;
    let lab = tracing!();
    let mut server = lab.start_server();
    let flags = format!("--buffer-size 64K -e syscalls --syscalls getppid -p {}", server.pid());
    let (recorder, mut top) =
        (lab.start_recording(&flags), lab.spawn(&format!("ktrail top -l log {flags}")));
    std::io::BufRead::read_line(&mut top.output, &mut String::new()).unwrap();
    for agent in [&recorder, &top] {
        agent.signal(Signal::STOP);
        agent.wait_for_state('T');
    }
    server.request(CALLS);
    [&recorder, &top].iter().for_each(|agent| agent.signal(Signal::CONT));
    server.finish();
    recorder.finish().ok();
    let report = lab.json("ktrail report syscalls --json trace.ktr");
    assert_eq!(
        sum(&rows(&lab), "getppid", "calls") + number(&report["lost_by_kind"]["sys_enter"]),
        CALLS
    );
    assert!(lab.run("ktrail report syscalls trace.ktr").out.contains("LOST "));

    let top = top.finish().ok();
    let lost =
        top.err.split_once('(').unwrap().1.split_once(" sys_enter").unwrap().0.replace(',', "");
    assert_eq!(logged_calls(&lab.read("log"), "getppid") + lost.parse::<u64>().unwrap(), CALLS);
    assert!(top.out.contains(" LOST"), "{}", top.out);
}

#[test]
#[ignore = "needs tracefs, which the VM has"]
fn each_call_has_the_arguments_that_the_kernel_says() {
    // Releases rename arguments now and then, and the table follows this one.
    let has_our_names =
        fs::read_to_string("/proc/sys/kernel/osrelease").unwrap().starts_with("6.12.");
    let mut compared = 0;
    for call in Syscall::all_named().filter(|call| call.abi.name() == std::env::consts::ARCH) {
        let path = format!("/sys/kernel/tracing/events/syscalls/sys_enter_{call}/format");
        let Ok(format) = fs::read_to_string(path) else { continue };
        let fields = format.lines().skip_while(|line| !line.contains("__syscall_nr")).skip(1);
        // Recent kernels add copies of what some arguments point to.
        let fields: Vec<_> = fields
            .filter(|line| !line.contains("__data_loc"))
            .filter_map(|line| line.split_once("field:")?.1.split_once(';')?.0.rsplit_once(' '))
            .collect();
        let args = call.signature().args;
        // Since Linux 7, `bpf` reads two more if its command has a flag. Otherwise they are garbage.
        let optional = if call.to_string() == "bpf" && fields.len() == 5 { 2 } else { 0 };
        assert_eq!(args.len() + optional, fields.len(), "{call}");
        for (arg, (c_type, name)) in args.iter().zip(fields).filter(|_| has_our_names) {
            assert_eq!(arg.name, name, "{call}");
            if let ArgKind::Pointer(direction) = arg.kind {
                assert!(
                    direction == ArgDirection::In || !c_type.contains("const"),
                    "{call}: {name}"
                );
            }
        }
        compared += 1;
    }
    assert!(compared > 250);
}
