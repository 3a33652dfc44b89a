//! Reports, each as text and as JSON.

pub mod locks;
pub mod processes;
pub mod profile;
pub mod sched;
pub mod syscalls;

use ktrail_trace::{Integrity, ThreadLabel};
use serde::{Serialize, Serializer};
use serde_json::Value;

/// The members of two objects.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

/// A row about a thread.
pub fn about(thread: &ThreadLabel, row: Value) -> Value {
    merged(serde_json::json!(thread), row)
}

/// A report whose rows are made one at a time, as they are written.
#[derive(Serialize)]
#[serde(bound = "F: Fn() -> I, I: Iterator<Item: Serialize>")]
struct Rows<F: Fn() -> I, I> {
    #[serde(flatten)]
    integrity: Integrity,
    #[serde(serialize_with = "one_at_a_time")]
    rows: F,
    #[serde(flatten)]
    more: Value,
}

impl<F: Fn() -> I, I> Rows<F, I> {
    fn new(integrity: Integrity, more: Value, rows: F) -> Self {
        Self { integrity, rows, more }
    }
}

fn one_at_a_time<S: Serializer, I: Iterator<Item: Serialize>>(
    rows: &impl Fn() -> I,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(rows())
}
