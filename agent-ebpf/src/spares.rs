//! Spare copies of probes that the kernel may skip, because an earlier run is preempted or interrupted.
//!
//! The spare follows the probe on its hook, and does the work if the probe has left no note. An event
//! is lost only if the spare is skipped too. The probes on a thread's life have one because perf's
//! tracepoints lack the tasks that they need.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::record::{RECORD_TYPES, RecordType};

use crate::{kernel::Task, settings::ordered_add};

/// By the type of its record, the skipped runs of a probe that its spare has made up for.
#[btf_map]
static RESCUES: Array<u64, RECORD_TYPES> = Array::new();

/// Only for a run that the kernel has certainly skipped, since the agent takes it off the loss.
#[inline(always)]
pub fn count_rescue(record: RecordType) {
    if let Some(count) = RESCUES.get_ptr_mut(record as u32) {
        // SAFETY: array elements are never freed, and the addition is atomic.
        ordered_add(unsafe { &mut *count }, 1);
    }
}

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
                $crate::spares::count_rescue($record);
                $work(ctx);
            }
        }
    };
}

pub(crate) use probe_with_spare;
