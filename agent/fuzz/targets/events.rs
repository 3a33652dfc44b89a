#![no_main]

use ktrail::fuzz::{events, start};

libfuzzer_sys::fuzz_target!(init: start(events::seeds), |input: &[u8]| events::run(input));
