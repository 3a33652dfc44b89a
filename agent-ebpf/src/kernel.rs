//! Access to kernel structs, at offsets that the agent found in BTF.

use aya_ebpf::helpers::{
    bpf_get_current_task_btf, bpf_get_smp_processor_id, bpf_task_pt_regs, generated,
};
use ktrail_common::config::{Field, MISSING};

use crate::settings::{control, offset};

#[inline(always)]
pub fn this_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn has(field: Field) -> bool {
    offset(field) != MISSING
}

/// A pointer whose type the verifier knows. Reading a member is a plain load, which gives zero
/// if it faults.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Typed(pub *const u8);

impl Typed {
    #[inline(always)]
    pub fn at<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the access against the struct's BTF.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn get<T: Copy>(self, field: Field) -> T {
        self.at(offset(field))
    }

    /// For a field whose offset is in bits.
    #[inline(always)]
    pub fn bit(self, field: Field) -> bool {
        let bit = offset(field);
        self.at::<u8>(bit / 8) >> (bit % 8) & 1 != 0
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0 as u64)
    }
}

/// Any kernel address. Reading costs a helper call, and gives zero if it faults.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn at<T: Default>(self, offset: u64) -> T {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        let (buffer, source) = (value.as_mut_ptr().cast(), self.0.wrapping_add(offset) as *const _);
        // A test of the helper's result would double the states that the verifier must follow.
        // SAFETY: `T` is plain integers, and the helper fills it with zeroes if the address faults.
        unsafe {
            generated::bpf_probe_read_kernel(buffer, size_of::<T>() as u32, source);
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn get<T: Default>(self, field: Field) -> T {
        self.at(offset(field).into())
    }

    /// The same address as a plain number. An exported function takes no other, and the verifier
    /// still sees a pointer in what [`Typed::address`] or a tracepoint gives.
    #[inline(always)]
    pub fn untyped(self) -> Self {
        Self(&raw const self as u64).at(0)
    }

    /// The address of a member.
    #[inline(always)]
    pub fn member(self, field: Field) -> Self {
        Self(self.0.wrapping_add(offset(field).into()))
    }

    /// Fills `buffer` with the bytes here. Returns whether they could be read.
    #[inline(always)]
    pub fn copy_bytes(self, buffer: &mut [u8]) -> bool {
        let (start, size) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the helper checks the address and writes within the length given.
        unsafe { generated::bpf_probe_read_kernel(start, size, self.0 as *const _) == 0 }
    }

    /// Copies the string here into `buffer`. Returns its length with the terminator, or 0.
    #[inline(always)]
    pub fn copy_string(self, buffer: &mut [u8]) -> usize {
        // SAFETY: the helper checks the address and writes within the length given.
        let len = unsafe {
            generated::bpf_probe_read_kernel_str(
                buffer.as_mut_ptr().cast(),
                buffer.len() as u32,
                self.0 as *const _,
            )
        };
        len.max(0) as usize
    }
}

/// The first `WORDS` words of a struct, read with one helper call.
pub struct Prefix<const WORDS: usize> {
    address: Address,
    words: [u64; WORDS],
}

impl<const WORDS: usize> Prefix<WORDS> {
    #[inline(always)]
    pub fn read(address: Address) -> Self {
        let mut words = core::mem::MaybeUninit::<[u64; WORDS]>::uninit();
        // SAFETY: the helper checks the address, and fills the buffer, with zeroes if it faults.
        unsafe {
            let (buffer, size) = (words.as_mut_ptr().cast(), (WORDS * 8) as u32);
            generated::bpf_probe_read_kernel(buffer, size, address.0 as *const _);
            Self { address, words: words.assume_init() }
        }
    }

    /// A member that this kernel keeps further in is read by itself. The verifier knows which.
    #[inline(always)]
    pub fn get<T: Copy + Default>(&self, field: Field) -> T {
        let offset = offset(field) as usize;
        if offset > WORDS * 8 - size_of::<T>() {
            return self.address.at(offset as u64);
        }
        // SAFETY: the member is within the words, and as aligned as it is in its struct.
        unsafe { self.words.as_ptr().byte_add(offset).cast::<T>().read() }
    }
}

/// A `task_struct`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(pub Typed);

impl Task {
    #[inline(always)]
    pub fn new(pointer: *const u8) -> Self {
        Self(Typed(pointer))
    }

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self::new(unsafe { bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.get(Field::TaskTid)
    }

    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.0.get(Field::TaskPid)
    }

    #[inline(always)]
    pub fn state(self) -> u32 {
        self.0.get(Field::TaskState)
    }

    /// How often it has gone to sleep, which tells one of its waits from the next.
    #[inline(always)]
    pub fn sleeps(self) -> u64 {
        self.0.get(Field::TaskSleeps)
    }

    /// Whether it is a zombie or has been reaped.
    #[inline(always)]
    pub fn has_exited(self) -> bool {
        self.0.get::<u32>(Field::TaskExitState) != 0
    }

    #[inline(always)]
    pub fn prio(self) -> i16 {
        self.0.get::<i32>(Field::TaskPrio) as i16
    }

    /// The agent lets [`Field::TaskCpu`] be missing only where there is one CPU.
    #[inline(always)]
    pub fn cpu(self) -> u32 {
        if has(Field::TaskCpu) { self.0.get(Field::TaskCpu) } else { 0 }
    }

    /// None if this kernel does not tell.
    #[inline(always)]
    pub fn is_on_cpu(self) -> Option<bool> {
        if has(Field::TaskOnCpu) {
            return Some(self.0.get::<u8>(Field::TaskOnCpu) != 0);
        }
        Some(self.running_on_its_cpu()?.tid() == self.tid())
    }

    /// Whether it runs only kernel code. The workers of io_uring and vhost do, though they are
    /// threads of a user process and have a copy of their creator's registers.
    #[inline(always)]
    pub fn is_kernel(self) -> bool {
        const PF_IO_WORKER: u32 = 0x10;
        const PF_USER_WORKER: u32 = 0x4000;
        const PF_KTHREAD: u32 = 0x0020_0000;
        self.0.get::<u32>(Field::TaskFlags) & (PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER) != 0
    }

    #[inline(always)]
    pub fn in_iowait(self) -> bool {
        self.0.bit(Field::TaskIowaitBit)
    }

    /// The registers with which it last entered the kernel.
    #[inline(always)]
    pub fn user_regs(self) -> Typed {
        // SAFETY: the verifier knows that the pointer is a task's.
        Typed(unsafe { bpf_task_pt_regs(self.0.0 as *mut _) } as *const u8)
    }

    /// CPU time since the fair scheduler last picked the task.
    #[inline(always)]
    pub fn ran_ns(self) -> u64 {
        self.0.get::<u64>(Field::TaskRuntime).wrapping_sub(self.0.get(Field::TaskEarlierRuntime))
    }

    /// The run queue of the task's CPU.
    #[inline(always)]
    pub fn run_queue(self) -> Option<Typed> {
        if !has(Field::CfsRqRq) {
            return None;
        }
        Some(self.0.get::<Typed>(Field::TaskCfsRq).get(Field::CfsRqRq))
    }

    /// The task that has this task's CPU now.
    #[inline(always)]
    pub fn running_on_its_cpu(self) -> Option<Self> {
        if !has(Field::RqCurrent) {
            return None;
        }
        Some(self.run_queue()?.get(Field::RqCurrent))
    }

    /// Whether a CPU quota holds the task's group back now.
    #[inline(always)]
    pub fn is_throttled(self) -> bool {
        has(Field::CfsRqThrottleCount)
            && self.0.get::<Typed>(Field::TaskCfsRq).get::<u32>(Field::CfsRqThrottleCount) != 0
    }

    /// The total of all finished throttles of the task's group on its CPU.
    #[inline(always)]
    pub fn throttled_ns(self) -> u64 {
        if !has(Field::CfsRqThrottledTime) {
            return 0;
        }
        self.0.get::<Typed>(Field::TaskCfsRq).get(Field::CfsRqThrottledTime)
    }

    /// The task's cgroup in the unified hierarchy. Needs [`Field::TaskCgroups`].
    #[inline(always)]
    pub fn cgroup(self) -> Typed {
        self.0.get::<Typed>(Field::TaskCgroups).get(Field::CssSetCgroup)
    }
}

#[inline(always)]
pub fn cgroup_id(cgroup: Address) -> u64 {
    cgroup.get::<Address>(Field::CgroupNode).get(Field::KernfsId)
}

/// A `struct pid`: a thread's id in each namespace from the initial one down to its own.
#[derive(Clone, Copy)]
pub struct Ids(Address);

impl Ids {
    /// Each `struct upid` is an `int` and a pointer.
    const ENTRY_SIZE: u64 = 16;
    const NAMESPACE_OFFSET: u64 = 8;

    #[inline(always)]
    pub fn of(task: Address) -> Self {
        Self(task.get(Field::TaskThreadPid))
    }

    #[inline(always)]
    pub fn level(self) -> u32 {
        self.0.get(Field::PidLevel)
    }

    #[inline(always)]
    fn entry(level: u32) -> u64 {
        u64::from(offset(Field::PidNumbers)) + u64::from(level) * Self::ENTRY_SIZE
    }

    #[inline(always)]
    pub fn id_at(self, level: u32) -> u32 {
        self.0.at(Self::entry(level))
    }

    #[inline(always)]
    pub fn namespace_at(self, level: u32) -> u64 {
        self.0.at(Self::entry(level) + Self::NAMESPACE_OFFSET)
    }
}

/// The id of `task` as the agent sees it, or 0 if it lies outside the agent's namespace.
#[inline(never)]
pub fn local_id(task: Address) -> u32 {
    let level = control!(ns_level);
    if level == 0 {
        return task.get(Field::TaskTid);
    }
    let ids = Ids::of(task);
    if ids.level() >= level && ids.namespace_at(level) == control!(ns) {
        ids.id_at(level)
    } else {
        0
    }
}
