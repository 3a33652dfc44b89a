//! Stacks: on a timer, and where a thread leaves its CPU. The agent unwinds the user part from a
//! copy, since most programs have no frame pointers.

use core::ffi::c_void;

use aya_ebpf::{
    EbpfContext,
    btf_maps::PerCpuArray,
    helpers::generated,
    macros::{btf_map, btf_tracepoint, perf_event},
    programs::{BtfTracePointContext, PerfEventContext},
};
use ktrail_common::{
    config::Field,
    record::{KERNEL_FRAMES, RecordType, Stack, flag},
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
    if let Some(timers) = timers() {
        timers.sampling = core::mem::take(&mut timers.expiring);
    }
    take(ctx.as_ptr(), RecordType::Sample, flag::ON_CPU, KERNEL_FRAMES);
    0
}

/// The addresses of two of a CPU's timers.
#[repr(C)]
struct Timers {
    /// The one whose function runs, until [`sample`] does.
    expiring: u64,
    sampling: u64,
}

#[btf_map]
static TIMERS: PerCpuArray<Timers, 1> = PerCpuArray::new();

#[inline(always)]
fn timers() -> Option<&'static mut Timers> {
    // SAFETY: array elements are never freed, and each member is written in one store.
    TIMERS.get_ptr_mut(0).map(|timers| unsafe { &mut *timers })
}

#[btf_tracepoint(function = "hrtimer_expire_entry")]
fn note_timer(ctx: BtfTracePointContext) {
    if let Some(timers) = timers() {
        timers.expiring = Address(ctx.arg(0)).untyped().0;
    }
}

/// The kernel leaves [`sample`] out while a probe on one of perf's tracepoints runs. The time was
/// that probe's, so this sample's one kernel frame is a probe's too.
#[btf_tracepoint(function = "hrtimer_expire_exit")]
fn skipped_sample(ctx: BtfTracePointContext) {
    if let Some(timers) = timers()
        && timers.sampling != 0
        && core::mem::take(&mut timers.expiring) == timers.sampling
    {
        take(ctx.as_ptr(), RecordType::Sample, flag::ON_CPU, 1);
    }
}

#[btf_tracepoint(function = "sched_switch")]
fn off_cpu(ctx: BtfTracePointContext) {
    let task = Task::current();
    let is_agent = config!(trace_self) == 0 && task.pid() == control!(agent_pid);
    if leaving_state(&ctx) != TASK_DEAD && !is_agent {
        take(ctx.as_ptr(), RecordType::OffCpu, 0, KERNEL_FRAMES);
    }
}

#[inline(always)]
fn take(ctx: *mut c_void, kind: RecordType, flags: u32, frames: usize) {
    let task = Task::current();
    if !is_open() || !Scheduled::new(task).observe(flags) {
        return;
    }
    // Stacks are large, and must not crowd out the scheduler's events.
    if is_crowded() {
        return count_loss(this_cpu(), kind);
    }
    emit_stack(ctx, kind, task, frames);
}

/// The current thread's user stack, as the place of a wait.
#[inline(always)]
pub fn emit_wait_site(task: Task) {
    emit_stack(core::ptr::null_mut(), RecordType::WaitSite, task, 0);
}

/// It has at most `frames` of the kernel's.
#[inline(always)]
fn emit_stack(ctx: *mut c_void, kind: RecordType, task: Task, frames: usize) {
    let python = if task.is_kernel() { 0 } else { emit_python_frames() * flag::PYTHON };
    match kind {
        RecordType::Sample => emit_copy::<{ RecordType::Sample as u8 }>(ctx, task, python, frames),
        RecordType::OffCpu => emit_copy::<{ RecordType::OffCpu as u8 }>(ctx, task, python, frames),
        _ => emit_copy::<{ RecordType::WaitSite as u8 }>(ctx, task, python, frames),
    }
}

/// A chain of calls has 512 bytes of stack, so this large frame must not lie under Python's. The
/// type is a constant, since a caller with a `WaitSite` may have no `ctx`.
#[inline(never)]
fn emit_copy<const KIND: u8>(ctx: *mut c_void, task: Task, flags: u32, frames: usize) {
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
            let (buffer, size) = (stack.kernel.as_mut_ptr().cast(), 8 * frames as u32);
            stack.kernel_len = if kind == RecordType::WaitSite {
                0
            } else {
                // SAFETY: the size is within the buffer.
                unsafe { generated::bpf_get_stack(ctx, buffer, size, 0) as i32 }
            };
            user_stack::copy(&stack.parts, stack.registers.fp, &mut record.chunks);
        },
    );
}
