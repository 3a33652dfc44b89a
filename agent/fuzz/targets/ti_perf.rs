#![no_main]

use ktrail::fuzz::{start, ti_perf};

libfuzzer_sys::fuzz_target!(init: start(ti_perf::seeds), |input: &[u8]| ti_perf::run(input));
