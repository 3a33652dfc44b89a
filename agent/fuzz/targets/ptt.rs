#![no_main]

use ktrail::fuzz::{ptt, start};

libfuzzer_sys::fuzz_target!(init: start(ptt::seeds), |input: &[u8]| ptt::run(input));
