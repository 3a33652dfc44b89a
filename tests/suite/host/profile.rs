//! Profiles of C programs with known answers, read by the real tools.

use std::{
    cmp::Reverse, collections::BTreeMap, fs, os::unix::process::CommandExt, process::Command,
};

use serde_json::Value;

use crate::{harness::*, profile::share};

const GO: &str = "/usr/lib/go-1.19/bin/go";

fn compile(lab: &Lab, flags: &str) {
    fs::write(lab.path("split.c"), include_str!("../../workload/split.c")).unwrap();
    lab.run(&format!("gcc -O2 -g -fomit-frame-pointer -falign-loops=64 -o split split.c {flags}"));
}

fn profile(lab: &Lab, words: &str) -> Value {
    lab.json(&format!("ktrail profile --json -F 997 -o trace.ktr {words}"))
}

fn fraction(report: &Value, field: &str) -> f64 {
    number(&report[field]) as f64 / number(&report["samples"]) as f64
}

#[test]
fn a_known_split_comes_out_with_its_callers() {
    let lab = tracing!();
    for (flags, mode, caller) in [
        ("-pie", "", "caller"),
        ("-no-pie", "", "caller"),
        ("-static", "", "caller"),
        ("", "qsort", "qsort"),
    ] {
        compile(&lab, flags);
        let report = profile(&lab, &format!("-- ./split 3000 {mode}"));
        let (heavy, light) = (share(&report, "heavy", "self"), share(&report, "light", "self"));
        assert!(
            (heavy - 0.75).abs() < 0.03 && (light - 0.25).abs() < 0.03,
            "{flags} {mode}: {heavy} {light}"
        );
        assert!(
            share(&report, caller, "total") > 0.95
                && share(&report, "main", "total") > 0.95
                && fraction(&report, "cut") < 0.05
        );
        fs::remove_file(lab.path("split")).unwrap();
        assert_eq!(lab.json("ktrail report profile --json trace.ktr"), report);
    }
}

#[test]
fn names_come_from_dwarf_debug_files_the_vdso_and_jit_maps() {
    let lab = tracing!();
    compile(&lab, "");
    assert!(share(&profile(&lab, "-- ./split 200 inline"), "folded_in", "self") > 0.9);
    assert!(
        share(&lab.json("ktrail report profile --json --by symbol trace.ktr"), "holder", "self")
            > 0.9
    );
    let line = &lab.json("ktrail report profile --json --by line trace.ktr")["rows"][0];
    assert!(
        lab.read("split.c")
            .lines()
            .nth(number(&line["line"]) as usize - 1)
            .unwrap()
            .contains("void folded_in")
    );
    lab.run("sh -c 'objcopy --only-keep-debug split split.debug && strip split && objcopy --add-gnu-debuglink=split.debug split'");
    assert!(share(&profile(&lab, "-- ./split 200"), "heavy", "self") > 0.6);
    let vdso = profile(&lab, "--by module -- ./split 0 vdso");
    assert!(
        share(&vdso, "[vdso]", "total") > 0.5 && share(&vdso, "split", "total") > 0.95,
        "{vdso}"
    );
    assert!(share(&profile(&lab, "-- workload jit"), "compiled;function", "self") > 0.8);
    assert!(
        lab.run("ktrail export trace.ktr --format folded -o -")
            .out
            .contains(";compiled\\x3bfunction ")
    );
}

#[test]
fn a_stripped_file_has_a_row_for_each_function() {
    let lab = tracing!();
    for flags in ["-pie", "-no-pie"] {
        compile(&lab, flags);
        let symbols = lab.run("nm split").out;
        let row = |name: &str| {
            let start = symbols.lines().find_map(|line| line.strip_suffix(&format!(" T {name}")));
            format!("[split+0x{}]", start.unwrap().trim_start_matches('0'))
        };
        lab.run("strip split");
        let report = profile(&lab, "-- ./split 1000");
        for (name, truth) in [("heavy", 0.75), ("light", 0.25)] {
            assert!((share(&report, &row(name), "self") - truth).abs() < 0.06, "{report}");
        }
        assert!(share(&report, &row("caller"), "total") > 0.95);
        assert!(fraction(&report, "unnamed") > 0.9);
        fs::remove_file(lab.path("split")).unwrap();
        assert_eq!(lab.json("ktrail report profile --json trace.ktr"), report);
        let modules = lab.json("ktrail report profile --json --by module trace.ktr");
        assert!(
            modules["rows"][0]["function"] == "split" && share(&modules, "split", "self") > 0.9
        );
    }
}

#[test]
fn brief_processes_other_namespaces_and_unloaded_libraries_are_named() {
    let lab = tracing!();
    compile(&lab, "");
    let brief = profile(&lab, "-- sh -c 'for run in $(seq 20); do ./split 50; done'");
    assert!(
        share(&brief, "caller", "total") > 0.9 && fraction(&brief, "unnamed") < 0.05,
        "{brief}"
    );
    let hidden =
        "mount -t tmpfs tmpfs /mnt; cp split /mnt; for run in 1 2 3 4; do /mnt/split 100; done; :";
    assert!(
        share(&profile(&lab, &format!("-- unshare -m sh -c '{hidden}'")), "caller", "total") > 0.8
    );
    lab.run(
        "sh -c 'gcc -O2 -shared -fPIC -o a.so split.c && gcc -O1 -shared -fPIC -o b.so split.c'",
    );
    let report = profile(&lab, "-- ./split 100 dlopen ./a.so ./b.so ./a.so ./b.so");
    for (row, module) in report["rows"]
        .as_array()
        .unwrap()
        .iter()
        .take(2)
        .map(|row| (row, row["module"].as_str().unwrap()))
    {
        assert_eq!(
            row["function"],
            if module.ends_with("/a.so") { "heavy" } else { "light" },
            "{module}"
        );
    }
    assert!(share(&report, "heavy", "self") + share(&report, "light", "self") > 0.9);

    let running = lab.spawn("./split 100000");
    assert!(
        share(&profile(&lab, &format!("-d 300ms -p {}", running.pid())), "caller", "total") > 0.9
    );
}

#[test]
fn the_probes_own_code_is_named_as_bpf() {
    let lab = tracing!();
    // No kernel keeps samples out of the probe on renaming.
    let busy = "dd if=/dev/zero of=/proc/self/comm bs=1 count=500000";
    lab.run(&format!("ktrail record -e samples -F 997 -- {busy}"));
    let folded = lab.run("ktrail export trace.ktr --format folded -o -").out;
    let is_listed = fs::read_to_string("/proc/sys/net/core/bpf_jit_kallsyms").unwrap() == "1\n";
    let probe = if is_listed { "_task_rename_[k]" } else { "[kernel]_[k]" };
    let mut called = folded.lines().filter_map(|line| line.split_once(";bpf_trace_run"));
    assert!(called.any(|(_, inner)| inner.contains(probe)), "{folded}");
}

#[test]
fn stacks_go_on_through_signal_handlers() {
    let lab = tracing!();
    for flags in ["", "-static"] {
        compile(&lab, flags);
        for (mode, interrupted) in [("signal", "handler"), ("fault", "faulty")] {
            let report = profile(&lab, &format!("-- ./split 200 {mode}"));
            assert!(share(&report, interrupted, "total") > 0.9, "{report}");
            assert!(
                share(&report, "main", "total") > 0.9 && fraction(&report, "cut") < 0.05,
                "{report}"
            );
        }
        let apart = profile(&lab, "-- ./split 200 fault on-another-stack");
        assert!(
            share(&apart, "faulty", "total") > 0.9 && share(&apart, "main", "total") > 0.9,
            "{apart}"
        );
    }
}

#[test]
fn stacks_that_begin_in_the_loader_a_context_or_a_goroutine_are_whole() {
    let lab = tracing!();
    compile(&lab, "");
    lab.run("gcc -O2 -DEARLY -shared -fPIC -o early.so split.c");
    fs::write(lab.path("hot.go"), include_str!("../../workload/hot.go")).unwrap();
    lab.run(&format!("env GOCACHE={} {GO} build hot.go", lab.path("cache").display()));
    for (command, function) in [
        ("env LD_PRELOAD=./early.so true", "early"),
        ("./split 200 context", "caller"),
        ("./hot", "runtime.goexit"),
    ] {
        let report = profile(&lab, &format!("-- {command}"));
        assert!(
            share(&report, function, "total") > 0.8 && fraction(&report, "cut") < 0.1,
            "{report}"
        );
    }
}

#[test]
fn a_debug_link_is_followed_in_another_namespace_but_only_to_the_same_build() {
    let lab = tracing!();
    fs::create_dir(lab.path("mnt")).unwrap();
    for flags in ["", "-Wl,--build-id=none"] {
        compile(&lab, &format!("-O1 {flags}"));
        lab.run("objcopy --only-keep-debug split stale.debug");
        compile(&lab, flags);
        lab.run("objcopy --only-keep-debug split split.debug");
        lab.run("objcopy --strip-all --add-gnu-debuglink=split.debug split");
        for (setup, is_found) in [
            ("cp ../split.debug .", true),
            ("cp ../stale.debug split.debug; mkdir .debug; cp ../split.debug .debug", true),
            ("cp ../split.debug real; ln -s $PWD/real split.debug", true),
            ("cp ../stale.debug split.debug", false),
            ("mkfifo split.debug", false),
        ] {
            let script =
                format!("mount -t tmpfs x mnt; cd mnt; cp ../split .; {setup}; ./split 300");
            let report = profile(&lab, &format!("-- unshare -m sh -c '{script}'"));
            let (named, unnamed) =
                (share(&report, "heavy", "self"), share(&report, "[split+", "self"));
            let (right, wrong) = if is_found { (named, unnamed) } else { (unnamed, named) };
            assert!(right > 0.5 && wrong < 0.05, "{flags} {setup}: {report}");
        }
    }
}

/// Makes `openat2` fail with ENOSYS in this process, as systemd's `DynamicUser` does.
fn refuse_openat2() -> std::io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};
    let step =
        |code: u32, skip_unless, k| sock_filter { code: code as u16, jt: 0, jf: skip_unless, k };
    let mut steps = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_openat2 as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the call, which copies it.
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &filter) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[test]
fn debug_files_are_found_where_openat2_is_refused() {
    let lab = tracing!();
    compile(&lab, "");
    lab.run("objcopy --only-keep-debug split split.debug");
    lab.run("objcopy --strip-all --add-gnu-debuglink=split.debug split");
    let mut command = lab.command("ktrail profile --json -F 997 -- ./split 300");
    // SAFETY: the hook makes one syscall and allocates nothing.
    let ran = Ran::from(unsafe { command.pre_exec(refuse_openat2) }.output().unwrap()).ok();
    let report = serde_json::from_str(&ran.out).unwrap();
    assert!(share(&report, "heavy", "self") > 0.5, "{report}");
}

#[test]
fn thousands_of_chains_stay_apart() {
    let lab = tracing!();
    compile(&lab, "");
    let folded = lab.run("ktrail profile -F 4999 --format folded -- ./split 1500 chains").out;
    let chains: Vec<_> =
        folded.lines().filter(|line| line.contains(";even ") || line.contains(";odd ")).collect();
    assert!(chains.len() > 2000, "{}", chains.len());
    for chain in chains {
        let (rights, lefts) = (chain.matches(";right").count(), chain.matches(";left").count());
        assert!(rights + lefts == 13 && chain.contains(";odd ") == (rights % 2 == 1), "{chain}");
    }
}

#[test]
fn a_deep_stack_garbage_and_corrupt_files_cost_only_names() {
    let lab = tracing!();
    compile(&lab, "");
    let deep = profile(&lab, "-- ./split 200 deep");
    assert!(fraction(&deep, "cut") > 0.9 && share(&deep, "deep", "total") > 0.9, "{deep}");
    assert!(
        lab.run("ktrail export trace.ktr --format folded -o -").out.contains("split;[cut];deep;")
    );
    assert!(fraction(&profile(&lab, "-- workload garbage"), "cut") > 0.5);

    // All that follows the loaded part, and the unwind tables, mean nothing to the program itself.
    let whole = fs::read(lab.path("split")).unwrap();
    let sections = lab.run("readelf -SW split").out;
    let offset = |name: &str| {
        let fields =
            sections.lines().find_map(|line| line.split_once(&format!(" {name} "))).unwrap().1;
        usize::from_str_radix(fields.split_whitespace().nth(2).unwrap(), 16).unwrap()
    };
    let tables = offset(".eh_frame_hdr")..offset(".eh_frame") + 300;
    for (seed, stride) in [(1, 3), (2, 17), (3, 61), (4, 251), (5, 7), (6, 997)] {
        let mut bytes = whole.clone();
        for at in tables.clone().chain(offset(".comment")..whole.len()).skip(seed).step_by(stride) {
            bytes[at] = (at * 131 * seed) as u8;
        }
        fs::write(lab.path("split"), bytes).unwrap();
        assert!(number(&profile(&lab, "-- ./split 100")["samples"]) > 50);
    }
}

#[test]
fn gprof_addr2line_and_pprof_agree_with_the_report() {
    let lab = tracing!();
    for flags in ["-pie", "-no-pie"] {
        compile(&lab, flags);
        let report = profile(&lab, "-- ./split 600");
        let own = |name: &str| {
            number(
                &report["rows"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .find(|row| row["function"] == name)
                    .unwrap()["self"],
            )
        };
        let export = |words: &str| lab.run(&format!("ktrail export trace.ktr --format {words}"));
        let column = |text: &str, name: &str, column: usize| -> f64 {
            let line = text
                .lines()
                .find(|line| line.ends_with(&format!(" {name}")))
                .unwrap_or_else(|| panic!("{text}"));
            line.split_whitespace().nth(column).unwrap().parse().unwrap()
        };
        export("gmon -o gmon.out");
        export("pprof -o cpu.pb.gz");
        let gprof = lab.run("gprof -b -p split gmon.out").out;
        let raw = lab.run(&format!("{} -raw -symbolize=none cpu.pb.gz", pprof())).out;
        let pprof = lab
            .run(&format!("{} -top -symbolize=none -sample_index=samples cpu.pb.gz", pprof()))
            .out;
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
        let segments = lab.run("readelf -lW split").out;
        let code = segments.lines().find(|line| line.contains("LOAD") && line.contains("R E"));
        let [offset, start, size] =
            [1, 2, 4].map(|column| hex(code.unwrap().split_whitespace().nth(column).unwrap()));
        let mapping = format!("{start:#x}/{:#x}/{offset:#x} ", start + size);
        assert!(offset != 0 && raw.contains(&mapping), "{mapping} is not in {raw}");
        let ozone = export("ozone --step 0x1 -o -").out;
        let buckets: Vec<_> =
            ozone.lines().filter_map(|line| line.split_once('%')?.1.split_once(" : ")).collect();
        let addresses: Vec<_> = buckets.iter().map(|bucket| bucket.1).collect();
        let functions = lab.run(&format!("addr2line -f -e split {}", addresses.join(" "))).out;
        for name in ["heavy", "light"] {
            let total = share(&report, name, "total") * number(&report["samples"]) as f64;
            assert!((column(&gprof, name, 2) - total / 997.0).abs() < 0.011, "{gprof}");
            assert_eq!(column(&pprof, name, 0) as u64, own(name));
            let named =
                buckets.iter().zip(functions.lines().step_by(2)).filter(|bucket| bucket.1 == name);
            assert_eq!(
                named.map(|bucket| bucket.0.0.trim().parse::<f64>().unwrap()).sum::<f64>(),
                total.round()
            );
        }
        assert!(ozone.ends_with(&format!(" [total hits {}, exit status 0]\n", report["samples"])));
        assert!(export("flamegraph -o -").out.contains(&format!(
            "<title>heavy ({} samples",
            (share(&report, "heavy", "total") * number(&report["samples"]) as f64).round()
        )));
    }
}

fn pprof() -> String {
    let folder = Command::new(GO).args(["env", "GOTOOLDIR"]).output();
    format!(
        "{}/pprof",
        String::from_utf8(folder.expect("`cargo xtask test` installs pprof").stdout)
            .unwrap()
            .trim()
    )
}

#[test]
fn oz_profile_weighs_waiting_and_refuses_bad_values_by_name() {
    let lab = tracing!();
    compile(&lab, "");
    let run = |setting: &str| {
        lab.attempt(&format!("env 'OZ_PROFILE={setting}' ktrail profile -- ./split 1000 nap"))
    };
    assert_eq!(run("a,b.prof, 0x1000,2000 ,1").code, Some(7));
    let text = lab.read("a,b.prof");
    assert!(
        text.starts_with("0x00001000..00002000  /  0x1\n argv[  0]: ./split\n argv[  1]: 1000\n")
            && text.ends_with("exit status 7]\n")
    );
    let hits = text.lines().filter_map(|line| line.split_once('%')?.1.split_once(" : "));
    let in_nap = hits.filter(|bucket| {
        lab.run(&format!("addr2line -f -e split {}", bucket.1)).out.starts_with("napper")
    });
    assert!(
        in_nap.map(|bucket| bucket.0.trim().parse::<u64>().unwrap()).sum::<u64>() >= 9,
        "{text}"
    );
    run("x,2000,2000,10").failed(2, &["OZ_PROFILE", "range is empty"]);
    run("x,1000,2000,0x0").failed(2, &["OZ_PROFILE", "step is zero"]);
    run("x,1000").failed(2, &["four values"]);
}

#[test]
fn a_sleeping_process_has_an_ozone_profile() {
    let lab = tracing!();
    compile(&lab, "");
    let sleeper = lab.spawn("./split 0 pause");
    sleeper.wait_until_asleep();
    let words = format!("-d 1s -p {}", sleeper.pid());
    lab.run(&format!("env OZ_PROFILE=wall.oz,1000,2000,1 ktrail profile {words}"));
    let text = lab.read("wall.oz");
    let buckets = text.lines().filter_map(|line| line.strip_prefix("    100%")?.split_once(" : "));
    let addresses: Vec<_> = buckets.map(|bucket| bucket.1).collect();
    assert_eq!(addresses.len(), 2, "{text}");
    let functions = lab.run(&format!("addr2line -f -e split {}", addresses.join(" "))).out;
    assert_eq!(Vec::from_iter(functions.lines().step_by(2)), ["main", "_start"]);
    let on_cpu = lab.run(&format!("ktrail profile --format ozone {words}")).out;
    assert!(on_cpu.contains("[total hits 0,"), "{on_cpu}");
}

#[test]
fn a_file_that_cannot_be_written_leaves_the_report_and_the_path() {
    let lab = tracing!();
    compile(&lab, "");
    fs::write(lab.path("kept.oz"), "earlier").unwrap();
    for file in ["new.oz", "kept.oz"] {
        let ran = lab.attempt(&format!(
            "ktrail profile --format ozone --object nosuch -o {file} -- ./split 200"
        ));
        ran.failed(125, &["no object nosuch"]);
        assert!(ran.out.contains("heavy"), "{}", ran.out);
    }
    assert!(!lab.path("new.oz").exists() && lab.read("kept.oz") == "earlier");
}

#[test]
fn the_top_functions_of_a_real_program_are_perfs() {
    let lab = tracing!();
    let program = "/usr/bin/perl -e '$h{$_ % 5000} .= sprintf(q(%x), $_) for 1..20000000'";
    // Both sample one run, because a function's share can differ tenfold from one run to the next.
    let perf = "perf record -o perf.data -N -e cpu-clock -F 1009";
    let ktrail = "ktrail profile --json -F 997 -o trace.ktr --by symbol";
    let report = lab.json(&format!("{perf} -- {ktrail} -- {program}"));
    let theirs = lab.run("perf script -i perf.data --comms perl -F ip,sym").out;
    let mut counts = BTreeMap::<&str, usize>::new();
    for name in theirs.split_whitespace().filter(|word| word.starts_with("Perl_")) {
        *counts.entry(name).or_default() += 1;
    }
    let mut top = Vec::from_iter(counts);
    top.sort_by_key(|&(_, count)| Reverse(count));
    let rows = report["rows"].as_array().unwrap();
    for &(name, count) in &top[..3] {
        let row = rows.iter().find(|row| row["function"] == name).unwrap();
        let ours = number(&row["self"]) as f64 / number(&report["samples"]) as f64;
        let truth = count as f64 / theirs.lines().count() as f64;
        assert!((ours - truth).abs() < 0.05, "{name}: {ours} and {truth}");
    }
}
