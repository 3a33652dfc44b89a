//! The exec probe. It copies the command line and the executable's path at once, because the
//! process may be gone before the agent could ask /proc.

use aya_ebpf::{helpers::generated, programs::BtfTracePointContext};
use aya_log_ebpf::warn;
use ktrail_common::{
    config::Field,
    record::{ARGS_LIMIT, Exec, RecordType, flag},
};

use crate::{
    kernel::{Address, Task},
    resources::copy_path,
    ring::emit,
    settings::is_open,
    spares::probe_with_spare,
    targets::{MARKED, fire_if_armed, observe, slot},
};

probe_with_spare!(sched_process_exec, sched_process_exec_spare, exec, RecordType::Exec);

#[inline(always)]
fn exec(ctx: BtfTracePointContext) {
    let task = Task::new(ctx.arg(0));
    fire_if_armed(task);
    if !is_open() || !observe(task, flag::ON_CPU) {
        return;
    }
    if let Some(slot) = slot(task.tid()) {
        // Paths that could not be read at entry went with the old address space.
        slot.marks &= MARKED;
    }
    let memory: Address = task.0.address().get(Field::TaskMm);
    let mut readable = true;
    emit(RecordType::Exec, task.tid(), |record: &mut Exec| {
        record.old_tid = ctx.arg(1);
        record.allowed_cpus = task.0.get::<u32>(Field::TaskAllowedCpus).into();
        let filename: Address = Address(ctx.arg(2)).get(Field::BinprmFilename);
        filename.copy_string(&mut record.filename);
        copy_path(memory.get(Field::MmExeFile), &mut record.exe);
        readable = copy_arguments(memory, record);
    });
    if !readable {
        warn!(&ctx, "the command line of process {} could not be read", task.pid());
    }
}

#[inline(always)]
fn copy_arguments(memory: Address, record: &mut Exec) -> bool {
    let start: u64 = memory.get(Field::MmArgStart);
    let len = memory.get::<u64>(Field::MmArgEnd).wrapping_sub(start);
    let (buffer, size) = (record.args.as_mut_ptr().cast(), len.min(ARGS_LIMIT as u64) as u32);
    // SAFETY: the helper checks the address, and the size is within the buffer.
    let read = unsafe { generated::bpf_probe_read_user(buffer, size, start as *const _) } == 0;
    record.args_len = if read { len as u32 } else { 0 };
    read
}
