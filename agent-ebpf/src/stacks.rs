//! Stacks: on a timer, and where a thread leaves its CPU. The agent unwinds the user part from a
//! copy, since most programs have no frame pointers.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    helpers::generated,
    macros::{btf_tracepoint, perf_event},
    programs::{BtfTracePointContext, PerfEventContext},
};
use ktrail_common::{
    config::Field,
    record::{RecordType, Stack, flag},
    user_stack::Parts,
};

use crate::{
    arch,
    kernel::{Address, Task, this_cpu},
    python::emit_python_frames,
    reaped::Scheduled,
    ring::{count_loss, emit_part, is_crowded},
    sched::{TASK_DEAD, leaving_state},
    settings::{config, control, is_open},
    user_stack,
};

#[repr(C)]
struct WithCopy {
    stack: Stack,
    chunks: user_stack::Chunks,
}

/// Returning 0 keeps the sample out of the perf event's own buffer.
#[perf_event]
fn sample(ctx: PerfEventContext) -> u32 {
    take(ctx.as_ptr(), RecordType::Sample, flag::ON_CPU);
    0
}

#[btf_tracepoint(function = "sched_switch")]
fn off_cpu(ctx: BtfTracePointContext) {
    let task = Task::current();
    let is_agent = config!(trace_self) == 0 && task.pid() == control!(agent_pid);
    if leaving_state(&ctx) != TASK_DEAD && !is_agent {
        take(ctx.as_ptr(), RecordType::OffCpu, 0);
    }
}

#[inline(always)]
fn take(ctx: *mut c_void, kind: RecordType, flags: u32) {
    let task = Task::current();
    if !is_open() || !Scheduled::new(task).observe(flags) {
        return;
    }
    // Stacks are large, and must not crowd out the scheduler's events.
    if is_crowded() {
        return count_loss(this_cpu(), kind);
    }
    emit_stack(ctx, kind, task);
}

#[inline(always)]
pub fn emit_stack(ctx: *mut c_void, kind: RecordType, task: Task) {
    let python = if task.is_kernel() { 0 } else { emit_python_frames() * flag::PYTHON };
    match kind {
        RecordType::Sample => emit_copy::<{ RecordType::Sample as u8 }>(ctx, task, python),
        RecordType::OffCpu => emit_copy::<{ RecordType::OffCpu as u8 }>(ctx, task, python),
        _ => emit_copy::<{ RecordType::WaitSite as u8 }>(ctx, task, python),
    }
}

/// A chain of calls has 512 bytes of stack, so this large frame must not lie under Python's. The
/// type is a constant, since a caller with a `WaitSite` may have no `ctx`.
#[inline(never)]
fn emit_copy<const KIND: u8>(ctx: *mut c_void, task: Task, flags: u32) {
    let kind = RecordType::from_number(KIND);
    let memory: Address = task.0.address().get(Field::TaskMm);
    let registers = if memory.0 == 0 || task.is_kernel() {
        bytemuck::Zeroable::zeroed()
    } else {
        arch::registers(task.user_regs())
    };
    let mut parts = Parts::default();
    if registers.sp != 0 {
        user_stack::plan(task, memory, registers.sp, &mut parts);
    }
    let size = size_of::<Stack>() + parts.size();
    emit_part(
        kind,
        task.tid(),
        size,
        #[inline(always)]
        |record: &mut WithCopy| {
            let stack = &mut record.stack;
            (stack.pid, stack.registers) = (task.pid(), registers);
            if kind == RecordType::Sample {
                stack.nr = arch::call_in_progress(task.user_regs());
                stack.flags = u32::from(arch::in_compat_call(task)) * flag::COMPAT;
            }
            stack.flags |= flags;
            stack.parts = parts;
            arch::copy_general_registers(task.user_regs(), &mut stack.general_registers);
            let (frames, size) =
                (stack.kernel.as_mut_ptr().cast(), size_of_val(&stack.kernel) as u32);
            stack.kernel_len = if kind == RecordType::WaitSite {
                0
            } else {
                // SAFETY: the size is the buffer's.
                unsafe { generated::bpf_get_stack(ctx, frames, size, 0) as i32 }
            };
            user_stack::copy(&stack.parts, stack.registers.fp, &mut record.chunks);
        },
    );
}
