//! Stacks and names in Debian's own programs, against gdb and llvm-symbolizer.

use std::{fs, path::Path};

use ktrail_elf::{Binary, Image, Parts};

use crate::harness::*;

/// Prints each thread's id and functions. gdb infers tail calls, which leave no frame.
const BACKTRACES: &str = "
gdb.execute('set backtrace past-main on')
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, names = gdb.newest_frame(), []
    while frame:
        names += [frame.name() or '?'] * (frame.type() != gdb.TAILCALL_FRAME)
        frame = frame.older()
    print('stack', thread.ptid[1], *names)
";

#[test]
fn each_sleeping_thread_has_the_frames_that_gdb_shows() {
    let lab = tracing!();
    fs::write(lab.path("backtraces.py"), BACKTRACES).unwrap();
    for command in [
        "redis-server --port 0 --unixsocket redis.sock --hz 1",
        "perl -e '@sorted = sort { <STDIN> } 1, 2'",
        "bash -c 'wait_for_it() { if true; then read; fi; }; wait_for_it'",
    ] {
        let program = lab.spawn(command);
        program.wait_until_asleep();
        let agent = lab.start_recording(&format!("-e waits -p {}", program.pid()));
        let stack_of = |events: &[serde_json::Value], tid: u64| {
            let site = of_kind(events, "wait_site").filter(|it| it["tid"] == tid).last()?;
            let names = site["functions"].as_array()?.iter().filter_map(|it| it.as_str());
            Some(
                Vec::from_iter(names.map(|it| if it.starts_with('[') { "?" } else { it }))
                    .join(" "),
            )
        };
        wait_until("each thread has a stack", || {
            let (events, threads) = (lab.events(), format!("/proc/{}/task", program.pid()));
            let ids = fs::read_dir(threads).unwrap().flatten();
            let mut ids = ids.map(|it| it.file_name().to_str().unwrap().parse().unwrap());
            ids.all(|tid| stack_of(&events, tid).is_some())
        });
        agent.interrupt().ok();
        let gdb = lab.run(&format!("gdb -nx -batch -p {} -x backtraces.py", program.pid())).out;
        let stacks = gdb.lines().filter_map(|line| line.strip_prefix("stack ")?.split_once(' '));
        let (events, stacks) = (lab.events(), Vec::from_iter(stacks));
        assert!(!stacks.is_empty(), "{gdb}");
        for (tid, expected) in stacks {
            assert_eq!(stack_of(&events, tid.parse().unwrap()).unwrap(), expected, "{command}");
        }
        fs::remove_file(lab.path("trace.ktr")).unwrap();
    }
}

/// A file's name, and a line.
fn place(file: &str, line: &str) -> String {
    format!("{}:{line}", Path::new(file).file_name().unwrap_or_default().display())
}

#[test]
fn the_c_library_has_the_lines_and_inlined_calls_that_llvm_finds() {
    let lab = Lab::new();
    let library = format!("/lib/{}-linux-gnu/libc.so.6", std::env::consts::ARCH);
    let notes = lab.run(&format!("readelf -n {library}")).out;
    let id = notes.split_once("Build ID: ").unwrap().1.lines().next().unwrap();
    let debug = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    let open = |path: &str| Image::open(&fs::File::open(path).unwrap());
    let mut binary = Binary::new(Parts {
        program: open(&library).unwrap(),
        debug: open(&debug),
        supplements: Vec::new(),
        package: None,
        open_split: Box::new(|_| Vec::new()),
    });
    // The middle of each function.
    let symbols = lab.run(&format!("nm -S --defined-only {debug}")).out;
    let middle = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        [start, size, "T" | "t", _] => {
            Some(u64::from_str_radix(start, 16).ok()? + u64::from_str_radix(size, 16).ok()? / 2)
        }
        _ => None,
    };
    let addresses = Vec::from_iter(symbols.lines().filter_map(middle));
    let listed = Vec::from_iter(addresses.iter().map(|address| format!("{address:#x}")));
    let llvm = lab
        .json(&format!("llvm-symbolizer-14 --output-style=JSON -e {debug} {}", listed.join(" ")));
    let mut inlined = 0;
    for (&address, answer) in addresses.iter().zip(llvm.as_array().unwrap()) {
        let (ours, theirs) = (binary.frames(address), answer["Symbol"].as_array().unwrap());
        let our_places =
            ours.iter().map(|it| place(&String::from_utf8_lossy(&it.file), &it.line.to_string()));
        let their_places = theirs
            .iter()
            .map(|it| place(it["FileName"].as_str().unwrap(), &it["Line"].to_string()));
        if theirs[0]["Line"] != 0 {
            assert_eq!(Vec::from_iter(our_places), Vec::from_iter(their_places), "{address:#x}");
        }
        // The outermost function has aliases, among which each tool chooses its own way.
        for (our, their) in ours.iter().zip(&theirs[..theirs.len() - 1]) {
            assert_eq!(their["FunctionName"], our.function, "{address:#x}");
            inlined += 1;
        }
    }
    assert!(addresses.len() > 3000 && inlined > 500, "{} and {inlined}", addresses.len());
}
