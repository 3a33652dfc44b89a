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
    settings::{config, control, rule},
    stacks::emit_stack,
    syscalls::emit_paths,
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

/// Stands for the resource of the current thread's call.
///
/// This and the other exported functions are verified once, and not for each way to their call.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn own_ticket() -> u64 {
    let task = Task::current();
    let Some(call) = Call::of(task) else { return 0 };
    let file = match call.rule.role {
        role::AIO_SUBMIT => {
            submitted_descriptor(call).map_or(Address(0), |fd| resources::at(task, fd))
        }
        _ => call.file(task),
    };
    if file.0 == 0 { 0 } else { resources::ticket(file) }
}

/// Records the switch with which the current thread, `task`, goes to sleep. Returns the record's
/// time, or 0 if there was no room.
#[inline(always)]
pub fn emit_wait(task: Task, ids: u32, ticket: u64, fill_switch: impl FnOnce(&mut Switch)) -> u64 {
    let regs = task.user_regs();
    let (nr, compat) = (arch::call_in_progress(regs), arch::in_compat_call(task));
    let is_long = rule(compat, nr).role >= role::FUTEX;
    let size = if is_long { size_of::<LongWait>() } else { size_of::<Wait>() };
    let mut began = 0;
    emit_part(RecordType::Wait, ids, size, |record: &mut LongWait| {
        let wait = &mut record.wait;
        fill_switch(&mut wait.switch);
        wait.switch.flags |= u16::from(compat) * flag::COMPAT as u16;
        (wait.pid, wait.nr, wait.ticket) = (task.pid(), nr, ticket);
        (wait.registers, began) = (arch::registers(regs), wait.switch.head.ns());
        for (index, arg) in wait.args.iter_mut().enumerate() {
            *arg = arch::argument(regs, compat, index);
        }
        if is_long {
            record.restart = task.0.address().get(Field::TaskRestart);
            record.pointer = arch::thread_pointer(task);
            read_lock(&mut record.memory, wait.args[0]);
        }
    });
    began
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
        && emit_paths(task.tid(), call.regs, call.compat, call.rule.paths) != 0
    {
        operands::emit_working_directory(task, call.regs, call.compat, call.rule);
    }
    if is_stack_due(task, began) {
        emit_wait_stack();
    }
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn emit_wait_stack() -> u32 {
    emit_stack(core::ptr::null_mut(), RecordType::WaitSite, Task::current());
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
    let hash = mix(mix(mix(0, task.tid().into()), registers.ip), registers.sp);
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
