#![no_main]

use ktrail::fuzz::{python, start};

libfuzzer_sys::fuzz_target!(init: start(python::seeds), |input: &[u8]| python::run(input));
