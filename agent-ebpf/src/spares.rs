//! A spare copy of each probe on a thread's life, for kernels that skip a probe while it is preempted.
//!
//! perf's tracepoints lack the tasks that these need. So the spare follows the probe on its hook, and
//! does the work if the probe has left no note. An event is lost only if the spare is skipped too.

use aya_ebpf::{btf_maps::Array, macros::btf_map};

use crate::kernel::Task;

/// By thread id, the number of the probe that has just run. The agent gives it its size.
#[btf_map]
static NOTED_RUNS: Array<[u8; 8], 1> = Array::new();

/// Replaces the current thread's note, and returns the earlier one.
#[inline(always)]
pub fn swap_note(note: u8) -> u8 {
    let tid = Task::current().tid();
    let Some(notes) = NOTED_RUNS.get_ptr_mut(tid / 8) else { return 0 };
    // SAFETY: array elements are never freed, and each thread has a byte of its own.
    core::mem::replace(unsafe { &mut (*notes)[tid as usize % 8] }, note)
}

/// Defines a probe and its spare, which both call `$work`. No interrupt may reach their hook.
macro_rules! probe_with_spare {
    ($probe:ident, $spare:ident, $work:ident, $record:expr) => {
        #[aya_ebpf::macros::btf_tracepoint]
        fn $probe(ctx: BtfTracePointContext) {
            $crate::spares::swap_note($record as u8);
            $work(ctx);
        }

        #[aya_ebpf::macros::btf_tracepoint]
        fn $spare(ctx: BtfTracePointContext) {
            if $crate::spares::swap_note(0) != $record as u8 {
                $work(ctx);
            }
        }
    };
}

pub(crate) use probe_with_spare;
