#![no_main]

use ktrail::fuzz::{kernel, start};

libfuzzer_sys::fuzz_target!(init: start(kernel::seeds), |input: &[u8]| kernel::run(input));
