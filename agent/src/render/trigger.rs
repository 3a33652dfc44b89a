//! Why a snapshot was written.

use ktrail_trace::{Meta, Name, Trigger};

use super::{clock::Clock, units::duration};

/// None unless the trace is a snapshot.
pub fn text(meta: &Meta, clock: &Clock) -> Option<String> {
    meta.trigger.as_ref().map(|trigger| describe(trigger, clock))
}

/// `runq>20ms at 4.100000: redis 812 waited for a CPU for 48.0 ms`.
pub fn describe(trigger: &Trigger, clock: &Clock) -> String {
    let delay = trigger.delay.as_ref().map(|delay| {
        let (bound, length) =
            (if delay.whole { "" } else { "at least " }, duration(delay.to.since(delay.from)));
        format!(": {} {} {} for {bound}{length}", delay.comm, delay.tid, delay.doing)
    });
    let text =
        format!("{} at {}{}", trigger.rule, clock.text(trigger.fired), delay.unwrap_or_default());
    Name::new(text).to_string()
}
