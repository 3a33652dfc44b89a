//! The analyses of a ktrail trace, and their results.
//!
//! There are two layers.
//!
//! **Observers** are folds over the callbacks of a [`ktrail_trace::Tracker`]. They open no file, so
//! each works alike on a recording and on a live system. [`intervals`] feeds `top`, [`metrics`]
//! and [`triggers`] feed the daemon, and [`profile`], [`syscalls`] and [`locks`] are shared.
//!
//! **Results** are what a command answers with: [`why::Explanation`], [`diff::Diff`], and a `Report` in each module
//! of [`report`]. [`why::explain`] and each report's `run` take a [`Replay`], which is any way to
//! feed a trace to observers, and return one value. That value
//!
//! - carries the [`ktrail_trace::Integrity`] of the time that it covers;
//! - has its threads, locks, interrupts and functions named, so it outlives the trace;
//! - holds every decision: order, grouping, and what is unknown.
//!
//! Serialising a result gives the command's JSON. Text is a display of the same value, and so is
//! any other view.
//!
//! # Filters
//!
//! An observer is wrapped in [`ktrail_trace::Selected`], and takes no selection of its own. Of a
//! thread that it looks up in the tracker, it asks [`ktrail_trace::Tracker::selection`]. The
//! exceptions judge what is chosen by what is not, so they see the whole trace and are given the
//! selection: locks (a holder need not be chosen), stalls and the process tree (whole lives).

pub mod cpus;
pub mod diff;
pub mod directory;
pub mod files;
pub mod flame;
pub mod histogram;
pub mod intervals;
mod json;
pub mod ledger;
pub mod load;
pub mod locks;
pub mod metrics;
pub mod overview;
mod processes;
pub mod profile;
mod replay;
pub mod report;
pub mod requests;
mod sched;
pub mod syscalls;
pub mod tally;
pub mod triggers;
pub mod units;
pub mod unprobed;
pub mod why;

pub use replay::{Replay, Replayed, Rewind};
