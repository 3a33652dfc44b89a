//! Runs the built ktrail against workloads whose right answer is known.
//!
//! Most tests trace only their own processes, so they can run both here and in the VMs. Those in
//! `vm` and `lockdown` touch the whole system and run only there; those in `host` need tools that
//! the VMs lack. `tests/places.txt` says where `cargo xtask test` runs each.

mod arm64;
mod bounded;
mod capabilities;
mod capture;
mod causes;
mod containers;
mod daemon;
mod diff;
mod facts;
mod failure;
mod folded;
mod harness;
mod job;
mod kmon;
mod lockdown;
mod locks;
mod old_kernels;
mod outputs;
mod profile;
mod python;
mod reasons;
mod requests;
mod resources;
mod rotation;
mod sched;
mod secrets;
mod syscalls;
mod system;
mod targets;
mod terminal;
mod vm;
mod waits;
mod why_live;

mod host {
    mod accuracy;
    mod daemon;
    mod debuggers;
    mod files;
    mod fleet;
    mod html;
    mod legacy;
    mod libcs;
    mod locks;
    mod native;
    mod outputs;
    mod perf_hooks;
    mod perfetto;
    mod profile;
    mod ptt;
    mod python;
    mod recording;
    mod requests;
    mod strace;
    mod top;
    mod waits;
}
