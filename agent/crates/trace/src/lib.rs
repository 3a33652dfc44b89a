//! Reads the traces of ktrail, a Linux scheduler and syscall tracer, on any machine.
//!
//! A trace is a stream of [`Event`]s in time order. Three parts turn it into answers:
//!
//! - A [`Source`] yields the events. [`store::Reader`] is the one for .ktr files.
//! - The [`Tracker`] follows each thread through them. It pairs syscalls with their exits, splits
//!   each thread's time into [`Span`]s, and never times anything across a gap.
//! - An [`Observer`], which you write, gets the events and what the tracker makes of them.
//!
//! [`replay`] connects the three. [`Selected`] narrows what an observer gets to some threads or a
//! window of time, and [`Integrity`] says how far the result can be trusted.
//!
//! # Example
//!
//! This adds up the time in each syscall.
//!
//! ```
//! use std::{collections::BTreeMap, fs::File};
//!
//! use ktrail_trace::{Call, Flow, Observer, Outcome, Thread, replay, store::Reader};
//!
//! #[derive(Default)]
//! struct TimeByCall(BTreeMap<String, u64>);
//!
//! impl Observer for TimeByCall {
//!     fn call_ended(&mut self, _: &Thread, call: &Call, outcome: &Outcome) -> Flow {
//!         // A call that a gap cuts has no exact time.
//!         if let Some(ns) = outcome.elapsed.exact() {
//!             *self.0.entry(call.syscall.to_string()).or_default() += ns;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/version-1.ktr");
//! let mut trace = Reader::open(File::open(path)?)?;
//! let mut times = TimeByCall::default();
//! let tracker = replay(&mut trace, &mut times)?;
//!
//! assert_eq!(tracker.integrity().lost(), Some(0));
//! assert!(times.0["clock_nanosleep"] > times.0["close"]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Names and paths from the traced system may hold any bytes. They come as [`Name`]s, which are
//! safe to print.

#![deny(missing_docs)]

mod abi;
mod address;
mod container;
mod duration;
mod event;
mod exit;
mod features;
mod ids;
mod integrity;
#[macro_use]
mod kind;
mod limit;
mod lock;
mod loss;
mod meta;
mod name;
mod observer;
mod operand;
mod pthread;
mod replay;
mod resource;
mod restart;
mod selection;
pub mod store;
mod symbols;
mod syscall;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod thread;
mod tracker;
mod traffic;
mod transfer;
mod waiting;
mod wake;

pub use abi::*;
pub use address::*;
pub use container::*;
pub use duration::*;
pub use event::*;
pub use exit::*;
pub use features::*;
pub use ids::*;
pub use integrity::*;
pub use kind::*;
pub use limit::*;
pub use lock::*;
pub use loss::*;
pub use meta::*;
pub use name::*;
pub use observer::*;
pub use operand::*;
pub use pthread::*;
pub use replay::*;
pub use resource::*;
pub use restart::*;
pub use selection::*;
pub use symbols::*;
pub use syscall::*;
pub use thread::*;
pub use tracker::*;
pub use traffic::*;
pub use transfer::*;
pub use waiting::*;
pub use wake::*;
