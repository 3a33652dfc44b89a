//! The probe on signals, which tells who sent one to a traced thread.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use ktrail_common::{config::Field, record::RecordType, resource::Signal};

use crate::{
    kernel::{Address, Task, Typed},
    resources::label_process,
    ring::emit,
    settings::is_open,
    targets::observe,
};

#[btf_tracepoint(function = "signal_generate")]
fn signal_generate(ctx: BtfTracePointContext) {
    const IGNORED: i32 = 1;
    const QUEUE_FULL: i32 = 3;
    let (signal, target) = (ctx.arg::<i32>(0), Task::new(ctx.arg(2)));
    if !is_open()
        || matches!(ctx.arg::<i32>(4), IGNORED | QUEUE_FULL)
        || target.has_exited()
        || !observe(target, 0)
    {
        return;
    }
    emit(RecordType::Signal, target.tid(), |record: &mut Signal| {
        record.signal = signal as u64;
        if is_from_current(signal, Address(ctx.arg(1)).untyped(), target) {
            label_process(Task::current().0.address(), &mut record.sender);
        }
    });
}

/// Whether the current process sends the signal, and does not merely run while the kernel does.
#[inline(always)]
fn is_from_current(signal: i32, info: Address, target: Task) -> bool {
    const SEND_SIG_NOINFO: u64 = 0;
    const SEND_SIG_PRIV: u64 = 1;
    const SI_USER: i32 = 0;
    const SI_QUEUE: i32 = -1;
    const SI_TKILL: i32 = -6;
    const SIGCHLD: i32 = 17;
    let current = Task::current();
    let is_child = || Task(current.0.get::<Typed>(Field::TaskParent)).pid() == target.pid();
    match info.0 {
        _ if current.is_kernel() => false,
        SEND_SIG_NOINFO => true,
        SEND_SIG_PRIV => false,
        _ => {
            matches!(info.get(Field::SignalCode), SI_USER | SI_QUEUE | SI_TKILL)
                || signal == SIGCHLD && is_child()
        }
    }
}
