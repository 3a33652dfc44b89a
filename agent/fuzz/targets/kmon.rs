#![no_main]

use ktrail::fuzz::{kmon, start};

libfuzzer_sys::fuzz_target!(init: start(kmon::seeds), |input: &[u8]| kmon::run(input));
