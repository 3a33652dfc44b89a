//! Where the records of perf's tracepoints have what the probes read.
//!
//! The verifier wants constants for these, so the agent can only check them against BTF.

pub const CALL_NUMBER: u32 = 8;
pub const CALL_RESULT: u32 = 16;
pub const SOCKET: u32 = 8;
pub const TRANSFER_RESULT: u32 = 20;
pub const TRANSFER_FLAGS: u32 = 24;

/// Each offset, with its member.
pub const MEMBERS: [(u32, &str); 5] = [
    (CALL_NUMBER, "trace_event_raw_sys_enter.id"),
    (CALL_RESULT, "trace_event_raw_sys_exit.ret"),
    (SOCKET, "trace_event_raw_sock_msg_length.sk"),
    (TRANSFER_RESULT, "trace_event_raw_sock_msg_length.ret"),
    (TRANSFER_FLAGS, "trace_event_raw_sock_msg_length.flags"),
];
