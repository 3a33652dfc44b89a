#![no_main]

use ktrail::fuzz::{ktr, start};

libfuzzer_sys::fuzz_target!(init: start(ktr::seeds), |input: &[u8]| ktr::run(input));
