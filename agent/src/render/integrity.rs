//! The sentences that say how far a result can be trusted.

use ktrail_trace::{Integrity, Limit, Unreported};

use super::{overview, units::counted};

/// One line, with no line break. Every report ends with it.
pub fn text(integrity: &Integrity) -> String {
    let cut = (!integrity.complete).then(|| {
        "INCOMPLETE: the trace is cut short or damaged, so this covers only a part of the run."
            .to_owned()
    });
    let lost = match integrity.declared {
        None => Some("A plain kmon log cannot say whether events were lost.".into()),
        Some(lost) if lost.total() > 0 => Some(format!(
            "LOST {}. Counts lack them, and nothing is timed across a gap.",
            overview::loss(lost)
        )),
        Some(_) => integrity.complete.then(|| "No events were lost.".into()),
    };
    let hidden = unreported(integrity.unreported);
    let hidden = hidden.map(|events| format!("The kernel did not report {events}."));
    let limits = Vec::from_iter(integrity.limits.iter().map(Limit::effect)).join("; ");
    let limits = (!limits.is_empty()).then(|| format!("On the kernel that was traced, {limits}."));
    Vec::from_iter([cut, lost, hidden, limits].into_iter().flatten()).join(" ")
}

/// `1 switch and 2 wake-ups`, or None if there are none.
pub fn unreported(Unreported { switches, wakeups }: Unreported) -> Option<String> {
    let parts = [(switches, "switch"), (wakeups, "wake-up")].into_iter();
    let parts = parts.filter(|part| part.0 > 0).map(|(count, noun)| counted(count, noun));
    parts.reduce(|first, second| format!("{first} and {second}"))
}
