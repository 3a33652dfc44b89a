//! Reads the stacks of sleeping threads from outside, where no probe took them.

use std::fs;

use foldhash::HashMap;
use ktrail_common::record::{PATH_LIMIT, Registers, STACK_LIMIT};
use ktrail_trace::{ArgKind, Args, Cpu, Name, PathArg, Syscall, Tid, Time, Traits};

use super::{
    RawStack,
    python::{Chain, Outside, read_chain},
};

/// At most 2 MB between two drains of the rings.
const STACKS_IN_A_ROUND: usize = 64;

/// Reads up to the first page that is not mapped.
pub fn read_memory(tid: Tid, base: u64, buffer: &mut [u8]) -> Option<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: base as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks the other process's address itself.
    let len = unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, &remote, 1, 0) };
    len.try_into().ok()
}

/// What is read of a stack while its thread sleeps.
#[derive(Default)]
pub struct StackCopy {
    /// From the stack pointer up.
    pub memory: Vec<u8>,
    pub python: Option<Box<Chain>>,
}

/// `pointer` is the thread's `pthread_t`.
pub fn read_stack(tid: Tid, sp: u64, pointer: u64) -> Option<StackCopy> {
    let mut memory = vec![0; STACK_LIMIT];
    let len = read_memory(tid, sp, &mut memory)?;
    memory.truncate(len);
    Some(StackCopy { memory, python: read_chain(&Outside(tid), pointer) })
}

/// The kernel shows these two registers only of a thread that is blocked and off its CPU.
fn is_blocked_at(tid: Tid, Registers { sp, ip, .. }: Registers) -> bool {
    fs::read_to_string(format!("/proc/{tid}/syscall"))
        .is_ok_and(|line| line.ends_with(&format!(" {sp:#x} {ip:#x}\n")))
}

/// A path argument of a sleeping thread's call.
fn read_path(tid: Tid, arg: usize, address: u64) -> Option<PathArg> {
    let mut bytes = [0; PATH_LIMIT + 1];
    let read = read_memory(tid, address, &mut bytes)?;
    let len = bytes[..read].iter().position(|&byte| byte == 0).unwrap_or(read);
    let path = Name::new(&bytes[..len.min(PATH_LIMIT)]);
    Some(PathArg { arg: arg as u8, cut: len == read, path })
}

/// A blocked thread whose stack the trace lacks.
pub struct Sleeper {
    pub pid: Tid,
    pub cpu: Cpu,
    pub registers: Registers,
    /// Its `pthread_t`.
    pub pointer: u64,
    /// When it blocked or was found, which tells this wait from a later one.
    pub since: Time,
    /// When it is to be read. [`Time::MAX`] once that is done.
    pub due: Time,
    /// Its call, if the trace lacks that call's paths too.
    pub call: Option<(Syscall, Args)>,
}

impl Sleeper {
    fn read(&self, tid: Tid) -> Option<SleepingStack> {
        let memory = read_stack(tid, self.registers.sp, self.pointer)?;
        let mut paths = Vec::new();
        // An exec may have replaced the memory that its arguments point to.
        if let Some((syscall, args)) = self.call.filter(|call| !call.0.has(Traits::EXECS)) {
            let is_path = |&arg: &usize| syscall.signature().kind(arg) == Some(ArgKind::Path);
            let read = |arg| read_path(tid, arg, args[arg]);
            paths.extend((0..args.len()).filter(is_path).filter_map(read));
        }
        let stack = SleepingStack { tid, since: self.since, memory, paths };
        is_blocked_at(tid, self.registers).then_some(stack)
    }
}

pub struct SleepingStack {
    tid: Tid,
    since: Time,
    memory: StackCopy,
    paths: Vec<PathArg>,
}

/// The threads that are blocked with no stack in the trace, and have not been seen to run since.
#[derive(Default)]
pub struct Sleepers {
    threads: HashMap<Tid, Sleeper>,
    /// The end of the latest gap, in which a thread may run unseen.
    gap: Time,
}

impl Sleepers {
    pub fn insert(&mut self, tid: Tid, sleeper: Sleeper) {
        if sleeper.since > self.gap {
            self.threads.insert(tid, sleeper);
        }
    }

    /// The thread has run, or a probe has taken its stack.
    #[inline]
    pub fn remove(&mut self, tid: Tid) {
        if !self.threads.is_empty() {
            self.threads.remove(&tid);
        }
    }

    pub fn lost(&mut self, until: Time) {
        self.gap = self.gap.max(until);
        self.threads.clear();
    }

    /// A thread that ran before or during the reading has either not blocked again, which is
    /// checked here, or has left a record in doing so, which comes before the confirmation.
    pub fn look(&mut self, now: Time) -> Vec<SleepingStack> {
        let (mut stacks, mut gone) = (Vec::new(), Vec::new());
        let due = self.threads.iter_mut().filter(|(_, sleeper)| sleeper.due <= now);
        for (&tid, sleeper) in due.take(STACKS_IN_A_ROUND) {
            sleeper.due = Time::MAX;
            match sleeper.read(tid) {
                Some(stack) => stacks.push(stack),
                None => gone.push(tid),
            }
        }
        gone.into_iter().for_each(|tid| self.remove(tid));
        stacks
    }

    /// A stack counts only if its thread still sleeps now that all earlier events have been seen.
    pub fn confirm(&mut self, stack: SleepingStack) -> Option<(Cpu, RawStack, Vec<PathArg>)> {
        let SleepingStack { tid, since, memory, paths } = stack;
        self.threads.get(&tid).filter(|sleeper| sleeper.since == since)?;
        let Sleeper { pid, cpu, registers, .. } = self.threads.remove(&tid)?;
        Some((cpu, RawStack::from_outside(pid, tid, registers, memory), paths))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_counts_only_if_nothing_happened_since_the_snapshot() {
        const TID: Tid = Tid(7);
        fn find(sleepers: &mut Sleepers, at: u64) {
            let (cpu, registers, since) = (Cpu(0), bytemuck::Zeroable::zeroed(), Time(at));
            sleepers.insert(
                TID,
                Sleeper { pid: TID, cpu, registers, pointer: 0, since, due: since, call: None },
            );
        }
        let counts = |meanwhile: fn(&mut Sleepers)| {
            let mut sleepers = Sleepers::default();
            find(&mut sleepers, 10);
            meanwhile(&mut sleepers);
            let (memory, paths) = Default::default();
            sleepers.confirm(SleepingStack { tid: TID, since: Time(10), memory, paths }).is_some()
        };
        assert!(counts(|sleepers| sleepers.remove(Tid(8))));
        assert!(!counts(|sleepers| sleepers.remove(TID)));
        assert!(!counts(|sleepers| find(sleepers, 20)));
        assert!(!counts(|sleepers| {
            sleepers.lost(Time(15));
            find(sleepers, 10);
        }));
    }
}
