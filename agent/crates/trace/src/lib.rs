//! Events, and the one state machine that turns them into threads, states and calls.
//!
//! Sources produce [`Event`]s in time order. Consumers implement [`Observer`] and are driven by a
//! [`Tracker`]. Nothing here depends on the rest of the agent.

mod address;
mod duration;
mod event;
mod exit;
mod features;
mod ids;
mod integrity;
mod limit;
mod lock;
mod loss;
mod meta;
mod name;
mod observer;
mod pthread;
mod restart;
mod selection;
mod signatures;
pub mod store;
mod symbols;
mod syscall;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod thread;
mod tracker;
mod transfer;
mod wake;

pub use address::*;
pub use duration::*;
pub use event::*;
pub use exit::*;
pub use features::*;
pub use ids::*;
pub use integrity::*;
pub use limit::*;
pub use lock::*;
pub use loss::*;
pub use meta::*;
pub use name::*;
pub use observer::*;
pub use pthread::*;
pub use restart::*;
pub use selection::*;
pub use signatures::*;
pub use symbols::*;
pub use syscall::*;
pub use thread::*;
pub use tracker::*;
pub use transfer::*;
pub use wake::*;
