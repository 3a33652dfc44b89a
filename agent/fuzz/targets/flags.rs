#![no_main]

use ktrail::fuzz::{flags, start};

libfuzzer_sys::fuzz_target!(init: start(flags::seeds), |input: &[u8]| flags::run(input));
