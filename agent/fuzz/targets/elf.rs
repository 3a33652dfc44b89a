#![no_main]

use ktrail::fuzz::{elf, start};

libfuzzer_sys::fuzz_target!(init: start(elf::seeds), |input: &[u8]| elf::run(input));
