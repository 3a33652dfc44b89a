//! The resources of a syscall: its descriptors, its working directory and its socket address.

use aya_ebpf::helpers::{bpf_probe_read_user, generated};
use ktrail_common::{
    config::{Field, SyscallRule, creates, role},
    record::RecordType,
    resource::{Operand, SocketAddress, place},
};

use super::{at, paths::path_ticket, ticket};
use crate::{
    arch,
    kernel::{Task, Typed},
    ring::{emit, emit_if},
};

/// No call has a descriptor or a socket address after its fifth argument.
const ARGS: usize = 5;

/// The first of the arguments in `mask`. The verifier needs a constant index for each register.
#[inline(always)]
fn first_of(regs: Typed, compat: bool, mask: u8) -> u64 {
    for index in 0..=ARGS {
        if mask >> index & 1 != 0 {
            return arch::argument(regs, compat, index);
        }
    }
    0
}

/// As [`first_of`], for the current task's call. Exported, its branches are verified once, and do
/// not multiply those of its callers.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn own_argument(mask: u32) -> u64 {
    let task = Task::current();
    first_of(task.user_regs(), arch::in_compat_call(task), mask as u8)
}

/// The ticket of the first descriptor of the call that the current task is entering.
#[inline(always)]
pub fn first_ticket(regs: Typed, compat: bool, rule: SyscallRule) -> u64 {
    descriptor_ticket(first_descriptor(regs, compat, rule))
}

#[inline(always)]
pub fn first_descriptor(regs: Typed, compat: bool, rule: SyscallRule) -> u32 {
    const IORING_ENTER_REGISTERED_RING: u64 = 1 << 4;
    if rule.role == role::RING_ENTER
        && arch::argument(regs, compat, 3) & IORING_ENTER_REGISTERED_RING != 0
    {
        return u32::MAX;
    }
    first_of(regs, compat, rule.descriptors) as u32
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn descriptor_ticket(fd: u32) -> u64 {
    ticket(at(Task::current(), fd))
}

/// Emits the second descriptor of a call, and its socket address. No call has a third descriptor.
#[inline(always)]
pub fn emit_arguments(rule: SyscallRule) {
    let others = rule.descriptors & rule.descriptors.wrapping_sub(1);
    if others != 0 {
        let ticket = descriptor_ticket(own_argument(others.into()) as u32);
        emit_operand(ticket, place::DESCRIPTOR, others.trailing_zeros());
    }
    if rule.address != 0 {
        let mask = u32::from(rule.address);
        let (address, len) = (own_argument(mask), own_argument(mask << 1));
        emit_address(rule.address.trailing_zeros(), address, len as u32);
    }
}

/// For a call that may have a relative path. Emits the working directory if a path starts there.
#[inline(always)]
pub fn emit_working_directory(task: Task, rule: SyscallRule) {
    const AT_FDCWD: i32 = -100;
    let is_cwd = |mask: u8| own_argument(mask.into()) as i32 == AT_FDCWD;
    let mask = rule.directories;
    if mask == 0 || is_cwd(mask) || is_cwd(mask & (mask - 1)) {
        let fs = task.0.get::<Typed>(Field::TaskFs).address();
        let ticket = path_ticket(fs.get(Field::FsCwdMount), fs.get(Field::FsCwdDentry), 0);
        emit_operand(ticket, place::WORKING_DIRECTORY, 0);
    }
}

/// Emits the descriptors that a call has made, now that it has succeeded with `result`.
#[inline(always)]
pub fn emit_created(regs: Typed, compat: bool, rule: SyscallRule, result: u32) {
    const F_DUPFD: u32 = 0;
    const F_DUPFD_CLOEXEC: u32 = 1030;
    let argument = |index| arch::argument(regs, compat, index);
    let pair = match rule.creates {
        creates::PAIR_AT_FIRST => argument(0),
        creates::PAIR_AT_FOURTH => argument(3),
        creates::BY_COMMAND if !matches!(argument(1) as u32, F_DUPFD | F_DUPFD_CLOEXEC) => return,
        _ => {
            emit_operand(descriptor_ticket(result), place::CREATED, result);
            return;
        }
    };
    // SAFETY: the helper checks the address.
    if let Ok(fds) = unsafe { bpf_probe_read_user(pair as *const [u32; 2]) } {
        for fd in fds {
            emit_operand(descriptor_ticket(fd), place::CREATED, fd);
        }
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_operand(ticket: u64, place: u32, detail: u32) -> u32 {
    let fill = |record: &mut Operand| {
        (record.ticket, record.place, record.detail) = (ticket, place, detail)
    };
    (ticket != 0 && emit(RecordType::Operand, Task::current().tid(), fill)).into()
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_address(arg: u32, address: u64, len: u32) -> u32 {
    let fill = |record: &mut SocketAddress| {
        let len = core::hint::black_box(len).min(record.bytes.len() as u32);
        (record.arg, record.len) = (arg, len);
        // SAFETY: the helper checks the address, and the size is within the buffer.
        unsafe {
            generated::bpf_probe_read_user(
                record.bytes.as_mut_ptr().cast(),
                len,
                address as *const _,
            ) == 0
        }
    };
    (address != 0 && emit_if(RecordType::SocketAddress, true, Task::current().tid(), fill)).into()
}
