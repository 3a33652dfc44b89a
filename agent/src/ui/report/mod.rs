//! Reports, each as text and as JSON.

pub mod syscalls;

use super::overview;
use crate::model::LossCounts;

/// Every report ends with this.
pub fn loss_line(lost: LossCounts, is_known: bool) -> String {
    match lost.total() {
        0 if is_known => "No events were lost.\n".into(),
        0 => "A plain kmon log cannot say whether events were lost.\n".into(),
        _ => format!(
            "LOST {}. Counts lack them, and nothing is timed across a gap.\n",
            overview::loss(lost)
        ),
    }
}
