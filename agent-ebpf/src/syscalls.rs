//! Syscall probes: the number and arguments at entry, the result at exit, and path arguments.

use aya_ebpf::{helpers::generated, macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{
    config::{role, scope},
    record::{PATH_ROOM, Path, RecordType, Syscall, flag},
};

use crate::{
    arch,
    kernel::{Task, Typed, this_cpu},
    messages::message_bytes,
    resources::operands,
    ring::{emit, emit_if, emit_part, sheds},
    settings::{atomic_add, config, control, cpu_state, is_open, rule},
    targets::{
        ARMED, MARKED, UNREAD_SHIFT, fire_if_armed, is_target, observe_as, process_marks, slot,
    },
};

#[repr(C)]
struct WithValues<const N: usize> {
    call: Syscall,
    values: [u64; N],
}

/// The tests are in the order in which they turn most calls of other processes away soonest.
#[inline(always)]
fn is_traced(task: Task, is_target: bool) -> bool {
    if (!is_target && config!(scope) != scope::CGROUP)
        || !is_open()
        || !observe_as(task, is_target, flag::ON_CPU)
    {
        return false;
    }
    let left_out = config!(scope) != scope::COMMAND
        && config!(trace_self) == 0
        && task.pid() == control!(agent_pid);
    if left_out && let Some(state) = cpu_state(this_cpu()) {
        atomic_add(&mut state.own_events, 1);
    }
    !left_out
}

#[btf_tracepoint(function = "sys_enter")]
fn sys_enter(ctx: BtfTracePointContext) {
    enter_call(|_| Typed(ctx.arg(0)), ctx.arg::<i64>(1) as i32);
}

/// `regs` is asked only for a traced thread.
#[inline(always)]
pub fn enter_call(regs: impl FnOnce(Task) -> Typed, nr: i32) {
    let task = Task::current();
    let is_target = if config!(scope) == scope::COMMAND {
        let marks = process_marks(task);
        let fires = marks & ARMED != 0 && rule(false, nr).role == role::EXEC;
        if fires {
            fire_if_armed(task);
        }
        fires || marks & MARKED != 0
    } else {
        is_target(task)
    };
    if !is_traced(task, is_target) {
        return;
    }
    let compat = arch::in_compat_call(task);
    let rule = rule(compat, nr);
    if rule.selected == 0 || sheds(RecordType::SysEnter) {
        return;
    }
    let regs = regs(task);
    if rule.descriptors == 0 {
        enter(task, regs, compat, nr, rule.args.into(), []);
    } else {
        let ticket = operands::first_ticket(regs, compat, rule);
        enter(task, regs, compat, nr, rule.args.into(), [ticket]);
        operands::emit_arguments(rule);
    }
    if rule.paths != 0 {
        let found = emit_paths(task.tid(), rule.paths);
        if let Some(slot) = slot(task.tid()) {
            slot.marks = slot.marks & MARKED | (found & !RELATIVE) << UNREAD_SHIFT;
        }
        // A path that could not be read may be relative, and `chdir` changes where that starts.
        if found != 0 {
            operands::emit_working_directory(task, rule);
        }
    }
}

#[repr(C)]
struct Entry<const TICKETS: usize> {
    call: Syscall,
    ticket: [u64; TICKETS],
    args: [u64; 6],
}

#[inline(always)]
fn enter<const TICKETS: usize>(
    task: Task,
    regs: Typed,
    compat: bool,
    nr: i32,
    args: usize,
    ticket: [u64; TICKETS],
) {
    let size = size_of::<Syscall>() + (TICKETS + args) * size_of::<u64>();
    // Out of line, the closure's captures would take stack that a ticket's chain of calls needs.
    emit_part(
        RecordType::SysEnter,
        task.tid(),
        size,
        #[inline(always)]
        |record: &mut Entry<TICKETS>| {
            record.call.nr = nr;
            record.call.flags =
                (u32::from(compat) * flag::COMPAT) | (TICKETS as u32 * flag::TICKET);
            record.ticket = ticket;
            for (index, value) in record.args.iter_mut().enumerate() {
                if index >= args {
                    break;
                }
                *value = arch::argument(regs, compat, index);
            }
        },
    );
}

#[btf_tracepoint(function = "sys_exit")]
fn sys_exit(ctx: BtfTracePointContext) {
    exit_call(|_| Typed(ctx.arg(0)), ctx.arg(1));
}

#[inline(always)]
pub fn exit_call(regs: impl FnOnce(Task) -> Typed, result: i64) {
    const EINTR: i64 = 4;
    let task = Task::current();
    if !is_traced(task, is_target(task)) {
        return;
    }
    let regs = regs(task);
    let (compat, nr) = (arch::in_compat_call(task), arch::syscall_number(regs));
    let rule = rule(compat, nr);
    // A sigreturn has lost its number by now. Its result is what the interrupted call returns to
    // the program, so an EINTR matters even if sigreturn itself is not selected.
    let ends_handler = nr == -1 && (config!(keep_sigreturn) != 0 || result as i32 == -EINTR as i32);
    if rule.selected == 0 && !ends_handler || sheds(RecordType::SysExit) {
        return;
    }
    // A probe cannot fault a page in, but the call itself has done so by now.
    if rule.paths != 0
        && let Some(slot) = slot(task.tid())
        && slot.marks >> UNREAD_SHIFT != 0
    {
        // After loss the marks may be an earlier call's.
        emit_paths(task.tid(), slot.marks >> UNREAD_SHIFT & rule.paths);
        slot.marks &= MARKED;
    }
    if rule.creates != 0 && result >= 0 {
        operands::emit_created(regs, compat, rule, result as u32);
    }
    let flags = u32::from(compat) * flag::COMPAT;
    if rule.role == role::MESSAGES
        && result > 0
        && let Some(bytes) = message_bytes(regs, compat, nr, result as u64)
    {
        return leave(task, nr, flags | flag::BYTES, [result as u64, bytes]);
    }
    leave(task, nr, flags, [result as u64]);
}

#[inline(always)]
fn leave<const N: usize>(task: Task, nr: i32, flags: u32, values: [u64; N]) {
    emit(RecordType::SysExit, task.tid(), |record: &mut WithValues<N>| {
        (record.call.nr, record.call.flags, record.values) = (nr, flags, values);
    });
}

/// Among the bits for paths that could not be read, this says that another path is relative.
const RELATIVE: u8 = 0x80;

/// Emits the current call's arguments in `mask` as paths. Returns the mask of those that could not be
/// read, and [`RELATIVE`].
#[inline(always)]
pub fn emit_paths(tid: u32, mask: u8) -> u8 {
    // No call has more than two paths.
    let second = mask & mask.wrapping_sub(1);
    (emit_path(tid, (mask ^ second).into()) | emit_path(tid, second.into())) as u8
}

/// Does what [`emit_paths`] does for at most one argument. Exported, it is verified only once.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_path(tid: u32, bit: u32) -> u32 {
    let (mut found, address) = (0, operands::own_argument(bit));
    if address != 0 {
        emit_if(RecordType::Path, true, tid, |record: &mut Path| {
            let (buffer, source) = (record.bytes.as_mut_ptr().cast(), address as *const _);
            // SAFETY: the helper checks the address, and the size is the buffer's.
            let len =
                unsafe { generated::bpf_probe_read_user_str(buffer, PATH_ROOM as u32, source) };
            record.arg = (bit as u8).trailing_zeros();
            record.len = len as u32;
            found = if len <= 0 {
                bit
            } else {
                u32::from(record.bytes[0] != b'/') * u32::from(RELATIVE)
            };
            len > 0
        });
    }
    found
}
