//! Whole stacks and right names, however a program was built.
//!
//! Each test records many builds at once. They are told apart by the names of their programs.

use std::fs;

use crate::{folded::Folded, harness::*};

const SOURCES: [(&str, &str); 6] = [
    ("frames.c", include_str!("../../workload/native/frames.c")),
    ("other.c", include_str!("../../workload/native/other.c")),
    ("scopes.cc", include_str!("../../workload/native/scopes.cc")),
    ("go/switches.go", include_str!("../../workload/native/switches.go")),
    ("go/switches.c", include_str!("../../workload/native/switches.c")),
    ("go/go.mod", "module switches\ngo 1.19\n"),
];

/// `build NAME FLAGS` compiles frames.c. `as NAME PROGRAM ARGS` has a copy of a program recorded.
const SHELL_FUNCTIONS: &str = r#"set -e
echo 'int imported(int x) { return x + 1; }' | gcc -O2 -shared -fPIC -xc - -o libimported.so
build() { out=$1; shift; gcc -O2 -g frames.c other.c -o $out -L. -limported -Wl,-rpath,$PWD "$@"; }
run() { echo "./$*" >>commands; }
as() { cp $2 $1; out=$1; shift 2; run $out "$@"; }
"#;

/// Runs `script`, and then records the programs that it has named.
fn record(lab: &Lab, script: &str) -> Folded {
    fs::create_dir(lab.path("go")).unwrap();
    SOURCES.iter().for_each(|(name, text)| fs::write(lab.path(name), text).unwrap());
    fs::write(lab.path("script"), format!("{SHELL_FUNCTIONS}{script}")).unwrap();
    lab.run("sh script");
    Folded::record(lab, 997)
}

#[test]
fn names_are_found_wherever_they_are_kept() {
    let folded = record(
        &tracing!(),
        r#"build plain
        for way in zlib zlib-gnu zstd; do objcopy --compress-debug-sections=$way plain $way; done
        cp plain dwz; cp plain twin; dwz -m $PWD/common dwz twin
        cp plain dwz-5; cp plain twin; dwz -5 -m common-5 dwz-5 twin
        mkdir .debug; objcopy --only-keep-debug plain .debug/linked; cp .debug/linked twin
        dwz -m .debug/common -M common .debug/linked twin
        objcopy --strip-all --add-gnu-debuglink=.debug/linked plain dwz-linked
        cp plain dwz-stale; cp plain twin; dwz -m $PWD/stale dwz-stale twin; cp plain stale
        build dwo -gsplit-dwarf
        build dwp -gsplit-dwarf -gdwarf-4; dwp -e dwp; rm dwp-*.dwo
        build cached -Wl,--build-id=0x1234abcd; mkdir -p cache/1234abcd
        objcopy --only-keep-debug cached cache/1234abcd/debuginfo; strip cached
        objcopy --only-keep-debug plain symbols; objcopy -S -K hot -K mid -K main symbols; xz symbols
        objcopy --strip-all --add-section .gnu_debugdata=symbols.xz plain mini
        for it in zlib zlib-gnu zstd dwz dwz-5 dwz-linked dwz-stale dwo dwp cached mini; do run $it; done"#,
    );
    for program in "zlib zlib-gnu zstd dwz dwz-5 dwz-linked dwo dwp cached".split(' ') {
        folded.assert_whole(program, "hot", ";main;mid;hot;inner;");
    }
    for program in ["mini", "dwz-stale"] {
        folded.assert_whole(program, "hot", ";main;mid;hot;");
        folded.assert_none(program, ";hot;;");
    }
}

#[test]
fn every_unwind_rule_is_followed_and_no_caller_is_made_up() {
    let folded = record(
        &tracing!(),
        r#"build plain; build pointers -fno-omit-frame-pointer
        for mode in realigned large registers; do as $mode plain $mode; done
        for mode in three-large bare pushing; do as $mode pointers $mode; done
        build debug-frame -fno-asynchronous-unwind-tables; run debug-frame
        objcopy --only-keep-debug --compress-debug-sections debug-frame apart.debug
        objcopy --strip-all --add-gnu-debuglink=apart.debug debug-frame apart; run apart
        build no-index -Wl,--no-eh-frame-hdr; run no-index
        build no-tables -g0 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer; run no-tables
        as tail-call no-tables tail-call"#,
    );
    for program in ["debug-frame", "apart", "no-index", "no-tables"] {
        folded.assert_whole(program, "hot", ";main;mid;hot;");
    }
    folded.assert_whole("tail-call", "mid", ";main;mid;hot;");
    folded.assert_whole("realigned", "hot", ";main;realigned;takes;hot;");
    folded.assert_whole("large", "hot", ";main;large;hot;");
    folded.assert_whole("three-large", "hot", ";main;large;large;large;hot;");
    folded.assert_whole("registers", "in_registers", ";main;in_saved;in_registers;");
    folded.assert_whole("bare", "bare_leaf", ";main;calls_bare;bare_leaf;");
    // Its frame pointer is that of `calls_pushing`, and leads straight to `main`.
    folded.assert_none("pushing", ";main;pushing_leaf;");
    assert!(folded.samples("pushing", |stack| stack == "pushing;[cut];pushing_leaf;") >= 5);
}

#[test]
fn code_has_the_name_of_its_own_function() {
    let folded = record(
        &tracing!(),
        r#"build plain; build symbols -g0; strip -N hidden symbols
        as sizeless symbols sizeless; as hidden symbols hidden
        as namesakes plain namesakes; as namesakes-g0 symbols namesakes
        for linker in bfd gold; do
            build dropped-$linker -ffunction-sections -Wl,--gc-sections -fuse-ld=$linker; run dropped-$linker
        done
        as plt plain imported; build plt-ibt -fcf-protection -Wl,-z,ibtplt; run plt-ibt imported
        g++ -O2 -g scopes.cc -o scopes; g++ -O2 -g -flto scopes.cc -o scopes-lto; run scopes; run scopes-lto"#,
    );
    folded.assert_whole("sizeless", "sizeless", ";main;sizeless;");
    folded.assert_none("hidden", ";sizeless;");
    assert!(folded.samples("hidden", |stack| stack.contains(";main;[hidden+0x")) >= 5);
    for program in ["namesakes", "namesakes-g0"] {
        folded.assert_whole(program, "helper (frames.c)", ";main;helper (frames.c);");
        folded.assert_whole(program, "helper (other.c)", ";other_unit;helper (other.c);");
    }
    for program in ["dropped-bfd", "dropped-gold"] {
        folded.assert_whole(program, "hot", ";main;mid;hot;");
        folded.assert_none(program, ";dropped;");
    }
    for program in ["plt", "plt-ibt"] {
        folded.assert_whole(program, "imported@plt", ";main;imported@plt;");
    }
    for (program, class) in [("scopes", "Parser"), ("scopes", "Writer"), ("scopes-lto", "Writer")] {
        let class = format!("app::(anonymous namespace)::{class}");
        let run = format!("{class}::run()");
        folded.assert_whole(program, &run, &format!(";main;{run};{class}::work;"));
    }
}

#[test]
fn jit_code_has_the_name_that_it_had_then() {
    let folded = record(&tracing!(), "build plain; as reused plain reused; as late plain late");
    for pid in folded.printed.lines().filter_map(|line| line.parse::<u32>().ok()) {
        fs::remove_file(format!("/tmp/perf-{pid}.map")).unwrap();
    }
    for (program, name) in [("reused", "first"), ("reused", "second"), ("late", "at_exit")] {
        folded.assert_whole(program, name, &format!(";main;jit;{name};"));
        folded.assert_none(program, "[jit]");
    }
}

#[test]
fn a_stripped_go_program_is_followed_from_stack_to_stack() {
    let folded = record(
        &tracing!(),
        r#"export GOCACHE=$PWD/go-cache GOFLAGS=
        (cd go; ${KTRAIL_TEST_GO:-/usr/lib/go-1.19/bin/go} build -o ../named)
        strip named -o stripped
        for mode in hot system clock grow; do as $mode stripped $mode; done
        as foreign named foreign"#,
    );
    folded.assert_go_is_followed();
    folded.assert_whole("hot", "main.inlined", ";main.main;main.hot;main.inlined;");
}
