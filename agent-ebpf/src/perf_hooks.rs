//! The busiest probes once more, on perf's tracepoints, where no kernel preempts them.
//!
//! Each has the name of the probe that it replaces, and `_by_perf`.

use ktrail_common::perf_hook::*;

use crate::{
    kernel::{Address, Task, Typed},
    locks,
    sockets::{self, Sock},
    syscalls,
};

/// Defines probes, each with the record that it is given.
macro_rules! probes {
    ($($name:ident($record:ident) $work:block)+) => {$(
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "tracepoint")]
        extern "C" fn $name($record: Typed) -> u32 {
            $work
            // aya's macro returns 0, which hides the event from all other users of perf.
            1
        }
    )+};
}

#[inline(always)]
fn number(record: Typed) -> i32 {
    record.at::<i64>(CALL_NUMBER) as i32
}

#[inline(always)]
fn socket(record: Typed) -> Option<Sock<Address>> {
    Some(Sock(Address(record.at(SOCKET))))
}

probes! {
    sys_enter_by_perf(record) {
        syscalls::enter_call(Task::user_regs, number(record));
    }
    sys_exit_by_perf(record) {
        syscalls::exit_call(Task::user_regs, record.at(CALL_RESULT));
    }
    futex_enter_by_perf(record) {
        locks::enter_futex(Task::current().user_regs(), number(record));
    }
    futex_exit_by_perf(record) {
        locks::exit_futex(Task::current().user_regs(), record.at(CALL_RESULT));
    }
    socket_received_by_perf(record) {
        sockets::receive(socket(record), record.at(TRANSFER_RESULT), record.at(TRANSFER_FLAGS));
    }
    socket_sent_by_perf(record) {
        sockets::send(socket(record), record.at(TRANSFER_RESULT));
    }
}
