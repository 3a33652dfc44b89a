#![no_main]

use ktrail::fuzz::{lines, start};

libfuzzer_sys::fuzz_target!(init: start(lines::seeds), |input: &[u8]| lines::run(input));
