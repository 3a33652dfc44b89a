//! The OpenMetrics 1.0 text format.
//!
//! `prometheus-client` wants to own the counters, and these are kept by the draining thread.

use std::fmt::{self, Display};

use ktrail_analysis::metrics::{BOUNDS, Durations, RequestRow, Row};
use ktrail_trace::SocketRole;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `name="value"`.
pub fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

fn durations<'a>((labels, row): &'a (String, &Row)) -> (&'a String, &'a Durations) {
    (labels, &row.durations)
}

/// A page is kept in pieces. In one, it would leave megabytes of holes in the heap as it grew.
const PIECE: usize = 32 << 10;

#[derive(Default)]
pub struct Exposition(Vec<String>);

impl Exposition {
    fn line(&mut self, line: fmt::Arguments) {
        let line = line.to_string();
        let roomy = self.0.pop_if(|piece| piece.len() + line.len() < PIECE);
        self.0.push(roomy.unwrap_or_else(|| String::with_capacity(PIECE)) + &line + "\n");
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.line(format_args!("# TYPE ktrail_{name} {kind}\n# HELP ktrail_{name} {help}"));
        if let Some(unit @ ("seconds" | "bytes")) = name.rsplit('_').next() {
            self.line(format_args!("# UNIT ktrail_{name} {unit}"));
        }
    }

    fn sample(&mut self, name: &str, suffix: &str, labels: &str, value: impl Display) {
        let (open, close) = if labels.is_empty() { ("", "") } else { ("{", "}") };
        self.line(format_args!("ktrail_{name}{suffix}{open}{labels}{close} {value}"));
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        self.sample(name, "", "", value);
    }

    pub fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.counters(name, help, [("", value)]);
    }

    /// Each value comes with its labels.
    pub fn counters(
        &mut self,
        name: &str,
        help: &str,
        values: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>,
    ) {
        self.family(name, "counter", help);
        values
            .into_iter()
            .for_each(|(labels, value)| self.sample(name, "_total", labels.as_ref(), value));
    }

    fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        rows: impl Iterator<Item = (impl AsRef<str>, &'a Durations)>,
    ) {
        self.family(name, "histogram", help);
        // The specification asks for bounds as Go prints them.
        let bounds = BOUNDS.map(|ns| format!("{:?}", seconds(ns)).replace("e-", "e-0"));
        for (labels, row) in rows {
            let (labels, mut count) = (labels.as_ref(), 0);
            for (bound, more) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(row.buckets)
            {
                count += more;
                self.sample(name, "_bucket", &format!("{labels},le=\"{bound}\""), count);
            }
            self.sample(name, "_count", labels, count);
            self.sample(name, "_sum", labels, seconds(row.sum_ns));
        }
    }

    /// The families about the traced threads.
    pub fn threads(&mut self, rows: &[Row]) {
        let labelled = rows.iter().map(|row| {
            let mut labels =
                vec![label("comm", &row.labels.comm), label("cgroup", &row.labels.cgroup)];
            let places = [("container", &row.labels.container), ("pod", &row.labels.pod)];
            labels.extend(
                places.into_iter().filter(|it| !it.1.is_empty()).map(|it| label(it.0, it.1)),
            );
            if let Some(call) = row.syscall {
                labels.extend([
                    label("syscall", call.known_name().unwrap_or("(unknown)")),
                    label("abi", call.abi.name()),
                ]);
            }
            (labels.join(","), row)
        });
        let (calls, sched): (Vec<_>, Vec<_>) = labelled.partition(|(_, row)| row.syscall.is_some());
        let counts =
            |index: usize| calls.iter().map(move |(labels, row)| (labels, row.counts[index]));
        self.counters("syscalls", "Syscalls that have ended.", counts(0));
        self.counters("syscall_errors", "Syscalls that failed.", counts(1));
        self.histograms(
            "syscall_duration_seconds",
            "From entry to exit.",
            calls.iter().map(durations),
        );
        let switches = sched.iter().flat_map(|(labels, row)| {
            ["voluntary", "involuntary"]
                .map(|kind| format!("{labels},{}", label("kind", kind)))
                .into_iter()
                .zip(row.counts)
        });
        self.counters("context_switches", "Times that a thread left its CPU.", switches);
        self.histograms(
            "runqueue_latency_seconds",
            "Waits for a CPU.",
            sched.iter().map(durations),
        );
    }

    pub fn requests(&mut self, rows: &[RequestRow]) {
        let labelled = rows.iter().map(|row| {
            let role = if row.role == SocketRole::Server { "server" } else { "client" };
            (format!("{},{}", label("role", role), label("address", &row.address)), &row.durations)
        });
        self.histograms("request_duration_seconds", "Requests that were served or made.", labelled);
    }

    pub fn finish(mut self) -> Vec<String> {
        self.line(format_args!("# EOF"));
        self.0
    }
}
