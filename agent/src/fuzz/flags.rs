//! The values of flags, OZ_PROFILE and HTTP requests. No command does its work on them.

use ktrail_analysis::triggers::Rule;
use ktrail_trace::{Meta, SyscallSet, Time};

use super::{Seeds, choose, chosen};
use crate::{cli::fuzz, render::clock::Moment};

type Parser = fn(&[u8]);

/// Each with samples.
const PARSERS: &[(Parser, &[&str])] = &[
    (fuzz::values, &["1h 2.5s", "512K", "1.5 GiB", "0x10:ff", "99", "LEVEL_MUTEX_ALL", "[::1]:80"]),
    (syscalls, &["getpid, %FILE"]),
    (rule, &["runq > 20ms", "syscall:fsync,%file>1s", "lock>100ms", "deadlock"]),
    (moment, &["1.5s", "14:03:27.5", "2026-01-31T14:03:27Z", "2026-01-31 14:03"]),
    (fuzz::ozone_setting, &["a,b.prof, 1000,0x2000,10"]),
    (fuzz::kmonparse_flags, &["-xiin -o out -s +12 --extended log"]),
    (fuzz::ptt_view_flags, &["-e mutex,COND -z 1:2 -Z :5 in"]),
    (fuzz::request, &["GET /metrics?a HTTP/1.1\r\nHost: a\r\n\r\n"]),
];

fn syscalls(text: &[u8]) {
    _ = String::from_utf8_lossy(text).parse::<SyscallSet>();
}

fn rule(text: &[u8]) {
    _ = String::from_utf8_lossy(text).parse::<Rule>();
}

fn moment(text: &[u8]) {
    let Ok(moment) = String::from_utf8_lossy(text).parse::<Moment>() else { return };
    for ns in [0, 1, 1 << 60, u64::MAX] {
        _ = moment.resolve(&Meta { start: Time(ns), wall_start_ns: ns, ..Meta::default() });
    }
}

pub fn seeds() -> Seeds {
    let samples = PARSERS.iter().map(|parser| parser.1).enumerate();
    samples.flat_map(|(choice, texts)| texts.iter().map(move |text| chosen(choice, text))).collect()
}

pub fn run(input: &[u8]) {
    let ((parse, _), text) = choose(PARSERS, input);
    parse(text);
}
