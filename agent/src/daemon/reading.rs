//! The daemon's figures at one moment, and their names at /metrics.

use ktrail_analysis::metrics::{RequestRow, Row};
use ktrail_formats::openmetrics::{Exposition, label, seconds};
use ktrail_trace::Unreported;

use crate::session::recording::{cpu_ns, heap_bytes};

pub struct Reading {
    pub rows: Vec<Row>,
    pub requests: Vec<RequestRow>,
    pub events: u64,
    pub lost: u64,
    pub unreported: Unreported,
    pub window_ns: u64,
    pub window_bytes: u64,
    pub ring_bytes: u64,
    /// With how many waits have broken each.
    pub rules: Vec<(String, u64)>,
    /// Written and failed.
    pub snapshots: [u64; 2],
}

impl Reading {
    pub fn text(&self) -> Vec<String> {
        let mut text = Exposition::default();
        text.threads(&self.rows);
        text.requests(&self.requests);
        text.counter("events", "Events that the agent has handled.", self.events);
        text.counter("lost_events", "Events that are missing from all other figures.", self.lost);
        text.counter(
            "unreported_switches",
            "Switches that the kernel hid.",
            self.unreported.switches,
        );
        text.counter(
            "unreported_wakeups",
            "Wake-ups that the kernel hid.",
            self.unreported.wakeups,
        );
        let rules = self.rules.iter().map(|(rule, waits)| (label("rule", rule), waits));
        text.counters("triggers", "Waits that broke a rule, with or without a snapshot.", rules);
        text.counter("snapshots", "Snapshots that were written.", self.snapshots[0]);
        text.counter(
            "snapshot_failures",
            "Snapshots that could not be written.",
            self.snapshots[1],
        );
        text.gauge(
            "window_seconds",
            "How far back a snapshot would reach.",
            seconds(self.window_ns),
        );
        text.gauge("window_bytes", "The memory that the window takes.", self.window_bytes);
        text.counter("cpu_seconds", "The agent's CPU time, without its probes.", seconds(cpu_ns()));
        if let Some(bytes) = heap_bytes() {
            text.gauge(
                "resident_memory_bytes",
                "The agent's memory, with its rings.",
                bytes + self.ring_bytes,
            );
        }
        text.finish()
    }
}
