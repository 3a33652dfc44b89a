//! Values of flags as people type them.

use super::{VERSION_1, json, ktrail, text};

/// A word of `words` has `_` for each space in it.
fn typed(words: &str) -> std::process::Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ktrail"));
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");
    command.args(words.split(' ').map(|word| word.replace('_', " "))).current_dir(fixtures);
    command.output().unwrap()
}

#[test]
fn filters_take_what_people_type() {
    let rows = &json("report processes --json -")["rows"];
    let (first, second) = (&rows[0]["pid"], &rows[1]["pid"]);
    let both = format!("--pid {first},{second}");
    let spellings = [
        ("--from 0.026033", "--from 26033us"),
        ("--to .05S", "--to 50ms"),
        ("--cpu 0,2-3", "--cpu 0,2,3"),
        (&format!("--pid {first}_{second}"), &both),
        (&format!("--pid {first}\n{second}\n"), &both),
        (&format!("--pid {first},_{second},"), &both),
        ("--syscalls read,\nwrite", "--syscalls read,write"),
    ];
    for (spelling, plain) in spellings {
        let expected = text(&format!("dump {plain} -"));
        assert!(!expected.is_empty() && expected != text("dump -"), "{plain}");
        let output = typed(&format!("dump {spelling} version-1.ktr"));
        assert!(output.stdout == expected.as_bytes(), "{spelling}: {output:?}");
    }
}

/// A missing command shows that the flags were taken, and nothing is traced.
#[test]
fn recording_takes_what_people_type() {
    for flags in [
        "record -d 5 -F 99Hz -e sched,_syscalls",
        "record -d .5s -F 1.5kHz --pthread mutex_cond --buffer-size 65536",
        "daemon --dir /no/such -d 5S --trigger runq>=20MS --trigger lock_>_1.5_s",
    ] {
        let output = typed(&format!("{flags} -- /no/such/command"));
        assert_eq!(output.status.code(), Some(127), "{flags}: {output:?}");
    }
}

#[test]
fn an_ambiguous_value_gets_a_spelling_that_works() {
    let cases = [
        ("record -d 5M", "5m for minutes"),
        ("record -d 1_5s", "1 has no unit"),
        ("record --rotate-size 100", "100M"),
        ("record --buffer-size 8", "8M"),
        ("record -e sched,sycalls", "syscalls"),
        ("daemon --dir /no/such --max-size 500", "500M"),
        ("daemon --dir /no/such --trigger runq>20", "20ms"),
        ("daemon --dir /no/such --trigger runq>1_5ms", "1 has no unit"),
        ("record -p _", "empty"),
    ];
    for (flags, advice) in cases {
        let output = typed(&format!("{flags} -- /no/such/command"));
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(advice), "{message}");
    }
}

#[test]
fn a_stopwatch_time_is_not_taken_for_a_time_of_day_far_from_the_trace() {
    for (flag, advice) in
        [("--from 00:01", " 1s"), ("--to 0:00:01.5", " 1.5s"), ("--to 23:59", " 1439s")]
    {
        let output = ktrail(&format!("report sched {flag} -"), VERSION_1);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            !output.status.success() && output.stdout.is_empty() && message.contains(advice),
            "{message}"
        );
    }
    let start = json("info --json -")["recording"]["wall_start_ns"].as_u64().unwrap();
    let minute = jiff::Timestamp::from_nanosecond(start.into()).unwrap().strftime("%H:%M");
    assert_eq!(text(&format!("dump --from {minute} -")), text("dump -"));
}
