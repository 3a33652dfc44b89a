//! The memory that the first profile of a program with much debug information takes.

use std::fs;

use anyhow::{Result, ensure};

use super::{Bench, measure::at_most, why::run_watched};
use crate::{setup, shell::Run};

const DEBUG_BYTES: u64 = 500_000_000;
/// Its names are all local, so it can be linked in many times. Each copy runs at the start, and so
/// every unit of DWARF has samples and must be parsed.
const UNIT: &str = r#"#include <chrono>
#include <regex>
__attribute__((constructor)) static void search_for_a_while() {
    std::regex pattern("(a|b)*c");
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(15);
    while (std::chrono::steady_clock::now() < end) {
        std::regex_search("abababab", pattern);
        for (volatile int turn = 0; turn < 100000; turn = turn + 1) {}
    }
}
"#;

pub fn run(bench: &Bench) -> Result<()> {
    setup::packages(&["g++"])?;
    fs::write(bench.path("unit.cc"), UNIT)?;
    fs::write(bench.path("main.cc"), "int main() {}")?;
    bench.command("g++ -g -O2 -c unit.cc").run()?;
    let link = |copies| {
        bench.command(&format!("g++ -o large main.cc {}", "unit.o ".repeat(copies))).run()?;
        anyhow::Ok(bench.path("large").metadata()?.len())
    };
    let copies = DEBUG_BYTES.div_ceil(link(2)? - link(1)?) as usize;
    let megabytes = link(copies)? / 1_000_000;
    let (_, memory_mb) = run_watched(bench, "ktrail profile -o large.ktr -- ./large", || Ok(()))?;
    let lines = bench.command("ktrail report profile --by line large.ktr").read()?;
    ensure!(lines.contains("unit.cc:"), "the profile has no lines:\n{lines}");
    println!(
        "\nThe first profile of a C++ program of {megabytes} MB, with samples in its {copies} units"
    );
    at_most("peak resident memory, with the mapped file and the rings, MB", memory_mb, 1000.0);
    Ok(())
}
