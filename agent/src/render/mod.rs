//! What people read: tables, decoded events and screens.

mod call;
pub mod clock;
pub mod dump;
mod flags;
pub mod grid;
mod histogram;
pub mod integrity;
pub mod kmonparse;
pub mod overview;
pub mod ptt;
pub mod report;
pub mod status;
pub mod table;
pub mod top;
pub mod trigger;
pub mod units;
pub mod why;

pub(crate) use crate::say;
