//! Reads the stacks of sleeping threads from outside, where no probe saw them leave their CPUs.

use std::{collections::BTreeMap, fs};

use ktrail_common::record::{Registers, STACK_LIMIT};
use ktrail_trace::{Cpu, Tid, Time};

use super::RawStack;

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

pub fn read_stack(tid: Tid, sp: u64) -> Option<Vec<u8>> {
    let mut stack = vec![0; STACK_LIMIT];
    let len = read_memory(tid, sp, &mut stack)?;
    stack.truncate(len);
    Some(stack)
}

/// The kernel shows these two registers only of a thread that is blocked and off its CPU.
fn is_blocked_at(tid: Tid, Registers { sp, ip, .. }: Registers) -> bool {
    fs::read_to_string(format!("/proc/{tid}/syscall"))
        .is_ok_and(|line| line.ends_with(&format!(" {sp:#x} {ip:#x}\n")))
}

struct Sleeper {
    pid: Tid,
    cpu: Cpu,
    registers: Registers,
    /// Tells it from a later snapshot's.
    found: Time,
    looked_at: bool,
}

pub struct SleepingStack {
    tid: Tid,
    found: Time,
    memory: Vec<u8>,
}

/// The threads that a snapshot found blocked, and that have not been seen to run since.
#[derive(Default)]
pub struct Sleepers {
    threads: BTreeMap<Tid, Sleeper>,
    /// The end of the latest gap, in which a thread may run unseen.
    gap: Time,
}

impl Sleepers {
    pub fn found(&mut self, pid: Tid, tid: Tid, cpu: Cpu, registers: Registers, found: Time) {
        if found > self.gap {
            self.threads.insert(tid, Sleeper { pid, cpu, registers, found, looked_at: false });
        }
    }

    #[inline]
    pub fn ran(&mut self, tid: Tid) {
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
    pub fn look(&mut self) -> Vec<SleepingStack> {
        let (mut stacks, mut gone) = (Vec::new(), Vec::new());
        let due = self.threads.iter_mut().filter(|(_, sleeper)| !sleeper.looked_at);
        for (&tid, sleeper) in due.take(STACKS_IN_A_ROUND) {
            sleeper.looked_at = true;
            let memory = read_stack(tid, sleeper.registers.sp);
            match memory.filter(|_| is_blocked_at(tid, sleeper.registers)) {
                Some(memory) => stacks.push(SleepingStack { tid, found: sleeper.found, memory }),
                None => gone.push(tid),
            }
        }
        gone.into_iter().for_each(|tid| self.ran(tid));
        stacks
    }

    /// A stack counts only if its thread still sleeps now that all earlier events have been seen.
    pub fn confirm(
        &mut self,
        SleepingStack { tid, found, memory }: SleepingStack,
    ) -> Option<(Cpu, RawStack)> {
        self.threads.get(&tid).filter(|sleeper| sleeper.found == found)?;
        let Sleeper { pid, cpu, registers, .. } = self.threads.remove(&tid)?;
        Some((cpu, RawStack::from_outside(pid, tid, registers, memory)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_counts_only_if_nothing_happened_since_the_snapshot() {
        const TID: Tid = Tid(7);
        fn find(sleepers: &mut Sleepers, at: u64) {
            sleepers.found(TID, TID, Cpu(0), bytemuck::Zeroable::zeroed(), Time(at));
        }
        let counts = |meanwhile: fn(&mut Sleepers)| {
            let mut sleepers = Sleepers::default();
            find(&mut sleepers, 10);
            meanwhile(&mut sleepers);
            sleepers
                .confirm(SleepingStack { tid: TID, found: Time(10), memory: Vec::new() })
                .is_some()
        };
        assert!(counts(|sleepers| sleepers.ran(Tid(8))));
        assert!(!counts(|sleepers| sleepers.ran(TID)));
        assert!(!counts(|sleepers| find(sleepers, 20)));
        assert!(!counts(|sleepers| {
            sleepers.lost(Time(15));
            find(sleepers, 10);
        }));
    }
}
