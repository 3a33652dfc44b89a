//! Why a snapshot was written.

use ktrail_trace::{Meta, Name};

use super::{clock::Clock, units::duration};

/// `runq>20ms at 4.100000: redis 812 waited for a CPU for 48.0 ms`.
pub fn text(meta: &Meta, clock: &Clock) -> Option<String> {
    let trigger = meta.trigger.as_ref()?;
    let delay = trigger.delay.as_ref().map(|delay| {
        let (bound, length) =
            (if delay.whole { "" } else { "at least " }, duration(delay.to.since(delay.from)));
        format!(": {} {} {} for {bound}{length}", delay.comm, delay.tid, delay.doing)
    });
    let text =
        format!("{} at {}{}", trigger.rule, clock.text(trigger.fired), delay.unwrap_or_default());
    Some(Name::new(text).to_string())
}
