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
    record::{RecordType, STACK_LIMIT, Stack, flag},
};

use crate::{
    arch,
    kernel::{Address, Task, this_cpu},
    reaped::Scheduled,
    ring::{count_loss, emit_part, is_crowded},
    sched::TASK_DEAD,
    settings::{config, control, is_open, patched},
};

/// A read is all or nothing, so each stays within one page.
const CHUNK: usize = 1024;

#[repr(C)]
struct WithCopy {
    stack: Stack,
    chunks: [[u8; CHUNK]; STACK_LIMIT / CHUNK],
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
    if ctx.arg::<u32>(3) != TASK_DEAD && !is_agent {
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
    let memory: Address = task.0.address().get(Field::TaskMm);
    let registers = if memory.0 == 0 || task.is_kernel() {
        bytemuck::Zeroable::zeroed()
    } else {
        arch::registers(task.user_regs())
    };
    let base = registers.sp & !(CHUNK as u64 - 1);
    // The stack ends at whichever lies nearer above: the main thread's start, or a thread's storage.
    let to_start = memory.get::<u64>(Field::MmStackStart).wrapping_sub(base);
    let depth =
        to_start.min(arch::thread_pointer(task).wrapping_sub(base)).min(STACK_LIMIT as u64 - 1);
    let chunks = if base == 0 { 0 } else { depth / CHUNK as u64 + 1 };
    let size = size_of::<Stack>() + chunks as usize * CHUNK;
    emit_part(kind, task.tid(), size, |record: &mut WithCopy| {
        let stack = &mut record.stack;
        (stack.pid, stack.registers) = (task.pid(), registers);
        if kind == RecordType::Sample {
            stack.nr = arch::call_in_progress(task.user_regs());
            stack.flags = u32::from(arch::in_compat_call(task)) * flag::COMPAT;
        }
        (stack.base, stack.len) = (base, chunks * CHUNK as u64);
        let (frames, size) = (stack.kernel.as_mut_ptr().cast(), size_of_val(&stack.kernel) as u32);
        // SAFETY: the helpers check the addresses, and the sizes are the buffers'. A page that was
        // never touched fails to read, and the chunk is then zeroed, as the page would be.
        unsafe {
            stack.kernel_len = if kind == RecordType::WaitSite {
                0
            } else {
                generated::bpf_get_stack(ctx, frames, size, 0) as i32
            };
            for (index, chunk) in record.chunks.iter_mut().enumerate() {
                // Read anew, or the compiler merges the two bounds into one that old verifiers lose.
                if (index * CHUNK) as u64 >= patched(&stack.len) {
                    break;
                }
                let source = (base + (index * CHUNK) as u64) as *const _;
                generated::bpf_probe_read_user(chunk.as_mut_ptr().cast(), CHUNK as u32, source);
            }
        }
    });
}
