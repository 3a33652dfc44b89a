//! The text and the JSON of each result give the same figures.

use serde_json::Value;

use crate::{VERSION_1, VERSION_1_ALL, ktrail};

const WHOLE_SYSTEM: &[u8] = include_bytes!("../../../tests/fixtures/whole-system.ktr");
const FIXTURES: [&[u8]; 3] = [VERSION_1, VERSION_1_ALL, WHOLE_SYSTEM];

struct Views {
    text: String,
    json: Value,
}

/// Also checks that both views say the same of loss.
fn views(command: &str, trace: &[u8]) -> Views {
    let [text, json] = ["-", "--json -"].map(|rest| {
        let output = ktrail(&format!("{command} {rest}"), trace);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    });
    let json: Value = serde_json::from_str(&json).unwrap();
    let loss = text.lines().rfind(|line| line.starts_with("Lost ") || line.starts_with("LOST "));
    assert_eq!(loss.map_or(0, |line| integer(words(line)[1])), json["lost"], "{text}");
    Views { text, json }
}

impl Views {
    /// The lines after the one that contains `heading`, up to the next empty one, as words.
    fn table(&self, heading: &str) -> Vec<Vec<&str>> {
        let lines = self.text.lines().skip_while(|line| !line.contains(heading)).skip(1);
        let lines = lines.take_while(|line| !line.is_empty());
        lines.filter(|line| !line.starts_with("--")).map(words).collect()
    }

    fn rows(&self, name: &str) -> &[Value] {
        self.json[name].as_array().unwrap()
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn integer(word: &str) -> u64 {
    word.replace(',', "").parse().unwrap_or_else(|_| panic!("{word} is no integer"))
}

/// The durations among `words`, in nanoseconds. A dash is none at all.
fn durations(words: &[&str]) -> Vec<f64> {
    let duration = |pair: &[&str]| {
        let units = [("ns", 1.0), ("us", 1e3), ("ms", 1e6), ("s", 1e9)];
        let unit = units.iter().find(|unit| unit.0 == pair[1].trim_end_matches(','))?.1;
        Some(pair[0].trim_start_matches('>').parse::<f64>().ok()? * unit)
    };
    words
        .windows(2)
        .filter_map(|pair| if pair[0] == "-" { Some(0.0) } else { duration(pair) })
        .collect()
}

/// Text has three significant digits.
#[track_caller]
fn assert_shows(shown: f64, exact: &Value) {
    let exact = exact.as_f64().unwrap();
    assert!((shown - exact).abs() <= exact * 0.0051, "{shown} for {exact}");
}

fn sum<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> Value {
    rows.into_iter().map(|row| row[field].as_u64().unwrap()).sum::<u64>().into()
}

#[test]
fn info() {
    for trace in FIXTURES {
        let info = views("info", trace);
        let line = |label| words(info.text.lines().find(|line| line.starts_with(label)).unwrap());
        assert_eq!(integer(line("Events")[1]), info.json["events"]);
        assert_eq!(integer(line("Traced")[1]), info.json["threads"]);
        assert_shows(durations(&line("Duration"))[0], &info.json["duration_ns"]);
        assert_shows(
            durations(&info.table("busiest threads")[0])[0],
            &info.json["busiest"][0]["running_ns"],
        );
    }
}

#[test]
fn syscalls() {
    for trace in [VERSION_1, VERSION_1_ALL] {
        let report = views("report syscalls", trace);
        let lines = report.table("% time");
        assert!(lines.len() > 5);
        for line in lines.iter().filter(|line| line.last() == Some(&"total")) {
            assert_eq!(integer(line[3]), sum(report.rows("rows"), "calls"));
            assert_eq!(integer(line[4]), sum(report.rows("rows"), "errors"));
        }
        assert_eq!(lines.iter().filter(|line| line.last() == Some(&"total")).count(), 1);
        let slowest = report.table("began at");
        assert_eq!(slowest.len(), 5);
        for (line, row) in slowest.iter().zip(report.rows("slowest")) {
            assert_shows(durations(line)[0], &row["duration_ns"]);
            assert_eq!(integer(line[3]), row["tid"]);
        }
    }
}

#[test]
fn sched() {
    for trace in FIXTURES {
        let report = views("report sched", trace);
        let lines = report.table("runnable");
        assert_eq!(lines.len(), report.rows("rows").len());
        for (line, row) in lines.iter().zip(report.rows("rows")) {
            assert_eq!(integer(line[0]), row["tid"]);
            let fields = ["wall", "running", "runnable", "sleeping", "uninterruptible", "unknown"];
            let shown = durations(line);
            for (column, field) in fields.iter().enumerate() {
                assert_shows(shown[column], &row[format!("{field}_ns")]);
            }
        }
    }
}

#[test]
fn processes() {
    for trace in FIXTURES {
        let report = views("report processes", trace);
        let lines = report.table("+children");
        assert_eq!(lines.len(), report.rows("rows").len());
        for (line, row) in lines.iter().zip(report.rows("rows")) {
            assert_eq!(integer(line[0]), row["pid"]);
            assert_eq!(line[2].starts_with('>'), row["lower_bound"]);
            assert_shows(durations(line)[0], &row["duration_ns"]);
            assert_shows(durations(line)[1], &row["cpu_ns"]);
        }
    }
}

#[test]
fn profile() {
    let report = views("report profile --on-cpu --top 100000", VERSION_1_ALL);
    assert_eq!(integer(words(&report.text)[0]), report.json["samples"]);
    let lines = report.table("self  ");
    assert!(!lines.is_empty() && lines.len() == report.rows("rows").len());
    for (line, row) in lines.iter().zip(report.rows("rows")) {
        assert_eq!(integer(line[2]), row["self"]);
    }
}

#[test]
fn locks() {
    let report = views("report locks --top 100000", VERSION_1_ALL);
    let threads = report.table("mostly for");
    assert!(!threads.is_empty() && threads.len() == report.rows("threads").len());
    for (line, row) in threads.iter().zip(report.rows("threads")) {
        assert_shows(durations(line)[0], &row["wait_ns"]);
        assert_eq!(integer(line[3]), row["waits"]);
    }
    let worst = report.rows("rows").iter().find(|row| row["kind"] == "mutex").unwrap();
    let contended = report.table("Contention");
    let line = contended.iter().find(|line| line.contains(&"mutex")).unwrap();
    assert_shows(durations(line)[0], &worst["wait_ns"]);
    assert_eq!(integer(line[3]), worst["waits"]);
}

/// Each number in the first paragraph is in the evidence too. Ids in the opening and the advice are not figures.
fn assert_figures_are_in_the_evidence(text: &str) {
    let (answer, rest) = text.split_once("\n\n").unwrap();
    let evidence = &rest[..rest.find("\nRecorded for").unwrap()];
    let causes = answer
        .lines()
        .skip_while(|line| !line.contains("% of that"))
        .filter(|line| !line.starts_with("Try "));
    for word in causes
        .flat_map(str::split_whitespace)
        .filter(|word| word.contains(|it: char| it.is_ascii_digit()))
    {
        assert!(
            evidence.contains(word.trim_matches(['(', ')', '.', ',', ';', ':'])),
            "{word} in {text}"
        );
    }
}

#[test]
fn why() {
    for trace in FIXTURES {
        let why = views("why --all", trace);
        let answer = why.rows("answer").iter().map(|sentence| sentence.as_str().unwrap());
        assert!(why.text.contains(&Vec::from_iter(answer).join("\n")), "{}", why.text);
        assert_figures_are_in_the_evidence(&why.text);

        let opening = why.text.lines().find(|line| line.contains(", from ")).unwrap();
        assert!(opening.contains(&format!(" {} ", why.json["tid"])), "{opening}");
        assert_shows(durations(&words(opening))[0], &why.json["wall_ns"]);

        let causes = why.table("What it was doing");
        let shown = |lines: &[Vec<&str>], phrase: &str| -> f64 {
            let lines = lines.iter().filter(|line| line[0].ends_with('%'));
            let lines = lines.filter(|line| line[3..].join(" ").starts_with(phrase));
            lines.map(|line| durations(line)[0]).sum()
        };
        let running = why.rows("causes").iter().filter(|cause| cause["state"] == "running");
        assert_shows(shown(&causes, "on CPU"), &sum(running, "ns"));
        assert_shows(shown(&causes, ""), &sum(why.rows("causes"), "ns"));

        let path = why.rows("critical_path");
        if path.iter().any(|step| step["tid"] != why.json["tid"]) {
            assert_shows(shown(&why.table("Critical path"), ""), &sum(path, "ns"));
        }
    }
}
