//! What ktrail's probes and its agent must agree on.
//!
//! This crate is internal to ktrail. Its layouts are never stored, and they change with the probes.
#![no_std]
#![doc(hidden)]

pub mod config;
pub mod futex;
pub mod perf_hook;
pub mod python;
pub mod reason;
pub mod record;
pub mod resource;
pub mod restart;
pub mod ring;
pub mod socket;
pub mod user_stack;

/// Whether the traced machine is an arm64. Otherwise it is an x86-64.
pub const IS_ARM64: bool = cfg!(any(target_arch = "aarch64", feature = "arm64"));
