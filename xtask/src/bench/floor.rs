//! The least that any tracer of syscalls can cost: a probe that only filters and reads the clock.

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use anyhow::{Context, Result};

const PROG_LOAD: i32 = 5;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const RAW_TRACEPOINT: u64 = 17;

fn bpf(command: i32, request: &[u64]) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads the request, and both commands return a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_bpf, command, request.as_ptr(), size_of_val(request)) {
            -1 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

/// Probes the entry and exit of syscalls, until it is dropped. For process `pid` it reads the clock.
pub fn attach(pid: u32) -> Result<[OwnedFd; 2]> {
    let instruction =
        |code: u64, offset: u64, value: u32| code | offset << 16 | u64::from(value) << 32;
    let program = [
        instruction(0x85, 0, 14),  // r0 = get_current_pid_tgid()
        instruction(0x77, 0, 32),  // r0 >>= 32
        instruction(0x55, 1, pid), // skip one if r0 != pid
        instruction(0x85, 0, 5),   // ktime_get_ns()
        instruction(0xb7, 0, 0),   // r0 = 0
        instruction(0x95, 0, 0),   // exit
    ];
    let request = [
        RAW_TRACEPOINT | (program.len() as u64) << 32,
        program.as_ptr() as u64,
        c"Dual MIT/GPL".as_ptr() as u64,
    ];
    let program = bpf(PROG_LOAD, &request).context("cannot load the floor's probe")?;
    let open = |name: &std::ffi::CStr| {
        bpf(RAW_TRACEPOINT_OPEN, &[name.as_ptr() as u64, program.as_raw_fd() as u64])
    };
    Ok([open(c"sys_enter")?, open(c"sys_exit")?])
}
