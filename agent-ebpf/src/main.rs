//! ktrail's probes. They decide whether a thread is traced and put records into the CPU's ring.
#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target has no stable atomic operations")]

mod arch;
mod exec;
mod hotplug;
mod interrupts;
mod kernel;
mod locks;
mod messages;
mod perf_hooks;
mod polls;
mod python;
mod reaped;
mod reasons;
mod resources;
mod ring;
mod sched;
mod settings;
mod signals;
mod snapshot;
mod sockets;
mod spares;
mod stacks;
mod syscalls;
mod targets;
mod tasks;
mod user_stack;
mod waits;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier rejects this loop, so a probe that could panic does not load.
    loop {}
}
