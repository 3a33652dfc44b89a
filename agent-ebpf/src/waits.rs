//! Describes a wait at the switch that begins it, from the registers that the thread saved when it
//! entered the kernel. No probe on syscalls is needed.

use aya_ebpf::{btf_maps::Array, helpers::bpf_probe_read_user, macros::btf_map};
use ktrail_common::{
    config::{Field, SyscallRule, role},
    record::{FUTEX_RELEASE, LongWait, RecordType, Switch, Wait, flag},
};

use crate::{
    arch,
    kernel::{Address, Task, Typed},
    locks::{may_take_stack, read_lock},
    resources::{self, operands},
    ring::{emit_part, is_crowded, now},
    sched::TASK_DEAD,
    settings::{config, control, is_open, rule},
    stacks::emit_wait_site,
    syscalls::emit_paths,
    targets::is_target,
};

/// The syscall that a thread is in.
#[derive(Clone, Copy)]
pub struct Call {
    regs: Typed,
    compat: bool,
    pub rule: SyscallRule,
}

impl Call {
    #[inline(always)]
    pub fn of(task: Task) -> Option<Self> {
        let regs = task.user_regs();
        let (nr, compat) = (arch::call_in_progress(regs), arch::in_compat_call(task));
        (nr >= 0).then(|| Self { regs, compat, rule: rule(compat, nr) })
    }

    #[inline(always)]
    pub fn argument(self, index: usize) -> u64 {
        arch::argument(self.regs, self.compat, index)
    }

    /// The file that its first descriptor refers to, or 0.
    #[inline(always)]
    fn file(self, task: Task) -> Address {
        // `close` frees its number before it can block, and another thread may have taken that.
        if self.rule.descriptors == 0 || self.rule.role == role::CLOSE {
            return Address(0);
        }
        resources::at(task, operands::first_descriptor(self.regs, self.compat, self.rule))
    }
}

/// Stands for the resource of a call in which another thread than the current one may be asleep.
#[inline(always)]
pub fn sleeper_ticket(task: Task) -> u64 {
    match Call::of(task) {
        // The agent does not drain the rings while it lists the threads.
        Some(call) if task.state() != 0 && !is_crowded() => resources::ticket(call.file(task)),
        _ => 0,
    }
}

/// The descriptor that the current thread's `io_submit` works on, if its first and last requests
/// have the same one.
#[inline(always)]
fn submitted_descriptor(call: Call) -> Option<u32> {
    /// Of `aio_fildes` in `struct iocb`, in every ABI.
    const DESCRIPTOR_OFFSET: u64 = 20;
    let (count, list) = (call.argument(1), call.argument(2));
    // SAFETY: the helper checks each address.
    let descriptor = |index: u64| unsafe {
        let request = match call.compat {
            true => bpf_probe_read_user((list + 4 * index) as *const u32).ok()?.into(),
            false => bpf_probe_read_user((list + 8 * index) as *const u64).ok()?,
        };
        bpf_probe_read_user((request + DESCRIPTOR_OFFSET) as *const u32).ok()
    };
    descriptor(0).filter(|&first| descriptor(count.wrapping_sub(1)) == Some(first))
}

/// Stands for the resource of the current thread's call, if the thread is a target and the switch
/// that has these arguments blocks it.
///
/// This and the other exported functions are verified once, and not for each way to their call.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn own_ticket(preempt: u32, state: u32) -> u64 {
    let task = Task::current();
    if preempt != 0 || matches!(state, 0 | TASK_DEAD) || !is_open() || !is_target(task) {
        return 0;
    }
    let Some(call) = Call::of(task) else { return 0 };
    let file = match call.rule.role {
        role::AIO_SUBMIT => {
            submitted_descriptor(call).map_or(Address(0), |fd| resources::at(task, fd))
        }
        _ => call.file(task),
    };
    if file.0 == 0 { 0 } else { resources::ticket(file) }
}

/// Records the switch away from the current thread, as a wait if it is one. Returns the time of that
/// wait, or else 0. Both records share one path, which halves the verifier's work.
#[inline(always)]
pub fn emit_switch(
    ids: u32,
    flags: u32,
    state: u32,
    ticket: u64,
    fill_switch: impl FnOnce(&mut Switch),
) -> u64 {
    let (size, mut began) = (record_size(flags, state), 0);
    let kind = if size == size_of::<Switch>() { RecordType::Switch } else { RecordType::Wait };
    emit_part(kind, ids, size, |record: &mut LongWait| {
        fill_switch(&mut record.wait.switch);
        if kind == RecordType::Wait {
            (record.wait.ticket, began) = (ticket, record.wait.switch.head.ns());
            describe_wait(record, size);
        }
    });
    began
}

/// The size of the record for a switch away from the current thread, by the members of [`Switch`].
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn record_size(flags: u32, state: u32) -> usize {
    if flags & (flag::TRACED | flag::RUNNABLE) != flag::TRACED || state == TASK_DEAD {
        return size_of::<Switch>();
    }
    let is_long = Call::of(Task::current()).is_some_and(|call| call.rule.role >= role::FUTEX);
    if is_long { size_of::<LongWait>() } else { size_of::<Wait>() }
}

/// Fills in where the current thread is, within the first `size` bytes of `record`.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn describe_wait(record: *mut LongWait, size: usize) -> u32 {
    // SAFETY: the verifier checks that it is null or points to memory of its type's size.
    let Some(record) = (unsafe { core::hint::black_box(record).as_mut() }) else { return 0 };
    let (task, wait) = (Task::current(), &mut record.wait);
    let (regs, compat) = (task.user_regs(), arch::in_compat_call(task));
    wait.switch.flags |= u16::from(compat) * flag::COMPAT as u16;
    (wait.pid, wait.nr) = (task.pid(), arch::call_in_progress(regs));
    (wait.registers, wait.pointer) = (arch::registers(regs), arch::thread_pointer(task));
    for (index, arg) in wait.args.iter_mut().enumerate() {
        *arg = arch::argument(regs, compat, index);
    }
    if size == size_of::<LongWait>() {
        record.restart = task.0.address().get(Field::TaskRestart);
        read_lock(&mut record.memory, wait.args[0]);
    }
    0
}

/// Records the paths and the stack of the wait that the current thread `began` at this time. No
/// wake-up can end the wait before the switch is complete.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_to_wait(began: u64) -> u32 {
    let task = Task::current();
    if task.is_kernel() || config!(trace_self) == 0 && task.pid() == control!(agent_pid) {
        return 0;
    }
    // An exec may have replaced the memory that its arguments point to.
    if let Some(call) = Call::of(task)
        && call.rule.paths != 0
        && call.rule.role != role::EXEC
        && emit_paths(task.tid(), call.rule.paths) != 0
    {
        operands::emit_working_directory(task, call.rule);
    }
    if is_stack_due(task, began) {
        emit_wait_stack();
    }
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_wait_stack() -> u32 {
    emit_wait_site(Task::current());
    0
}

/// A place where one thread waits.
#[repr(C)]
struct Site {
    hash: u64,
    last_stack: u64,
}

const SITE_BITS: u32 = 14;

/// By the top bits of the hash. A site that another has pushed out counts as new.
#[btf_map]
static SITES: Array<Site, { 1 << SITE_BITS }> = Array::new();

#[inline(always)]
fn is_stack_due(task: Task, began: u64) -> bool {
    const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;
    let registers = arch::registers(task.user_regs());
    let mix = |hash: u64, value: u64| (hash.rotate_left(32) ^ value).wrapping_mul(MIXER);
    let hash =
        mix(mix(mix(0, task.tid().into()), registers.ip ^ registers.link << 16), registers.sp);
    let Some(site) = SITES.get_ptr_mut((hash >> (u64::BITS - SITE_BITS)) as u32) else {
        return false;
    };
    // SAFETY: array elements are never freed. A race only changes which waits get a stack.
    let site = unsafe { &mut *site };
    let is_new = site.hash != hash;
    let is_due = (is_new || began.wrapping_sub(site.last_stack) >= config!(wait_site_interval))
        && may_take_stack(now(), is_new);
    if is_due {
        *site = Site { hash, last_stack: began };
    }
    is_due
}

/// [`FUTEX_RELEASE`] if `waker`, the current thread, may be waking a futex. Otherwise it can end a
/// futex wait only with a signal.
#[inline(always)]
pub fn futex_release(waker: Task) -> u32 {
    const PF_EXITING: u32 = 4;
    // An exit wakes joiners and robust mutexes early, and signals the parent once it is complete.
    let is_exiting = waker.0.get::<u32>(Field::TaskFlags) & PF_EXITING != 0 && !waker.has_exited();
    let is_in_futex = Call::of(waker).is_some_and(|call| call.rule.role >= role::FUTEX);
    u32::from(is_exiting || is_in_futex) * FUTEX_RELEASE
}
