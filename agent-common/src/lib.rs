//! What ktrail's probes and its agent must agree on.
//!
//! This crate is internal to ktrail. Its layouts are never stored, and they change with the probes.
#![no_std]
#![doc(hidden)]

pub mod config;
pub mod futex;
pub mod python;
pub mod reason;
pub mod record;
pub mod resource;
pub mod restart;
pub mod ring;
pub mod socket;
pub mod user_stack;
