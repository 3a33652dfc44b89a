//! What people read: tables and decoded events.

pub mod call;
pub mod clock;
pub mod diff;
pub mod dump;
pub mod grid;
pub mod histogram;
pub mod html;
pub mod integrity;
pub mod kmonparse;
pub mod overview;
pub mod ptt;
pub mod report;
pub mod status;
pub mod table;
pub mod trigger;
pub mod why;

pub use ktrail_analysis::units;
