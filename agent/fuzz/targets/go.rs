#![no_main]

use ktrail::fuzz::{go, start};

libfuzzer_sys::fuzz_target!(init: start(go::seeds), |input: &[u8]| go::run(input));
