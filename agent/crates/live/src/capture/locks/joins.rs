//! Tells which thread a futex wait joins.
//!
//! glibc and musl both wait on a member of the other thread's descriptor, its `struct pthread`,
//! to which its `pthread_t` points. The member holds the thread's id up to glibc 2.42,
//! and only a small state in later versions and in musl. So a join is told by its address.

use std::collections::BTreeMap;

use ktrail_common::{
    IS_ARM64,
    futex::{Wait, command},
};
use ktrail_trace::Tid;

/// glibc's descriptor is larger than this in every version, and the member lies within it.
const GLIBC_DESCRIPTOR: u64 = if IS_ARM64 { 1536 } else { 2048 };
/// From what the probes give as a thread's pointer to `detach_state` in musl's descriptor. glibc has no
/// futex there. On arm64 they give the descriptor's end.
const MUSL_DETACH_STATE: i64 = if IS_ARM64 { 40 - 200 } else { 56 };

/// The live threads, by process and thread pointer.
#[derive(Default)]
pub struct Descriptors(BTreeMap<(Tid, u64), Tid>);

impl Descriptors {
    pub fn insert(&mut self, pid: Tid, pointer: u64, tid: Tid) {
        self.0.insert((pid, pointer), tid);
    }

    pub fn remove(&mut self, pid: Tid, pointer: u64, tid: Tid) {
        // A newer thread has the same stack if this one's exit was seen late.
        if self.0.get(&(pid, pointer)) == Some(&tid) {
            self.0.remove(&(pid, pointer));
        }
    }

    /// The thread whose end a wait on `word` in process `pid` waits for.
    pub fn joined(&self, pid: Tid, word: u64, wait: Wait) -> Option<Tid> {
        match wait.command() {
            // The kernel's wake at a thread's exit is shared. The descriptor's locks are private.
            command::WAIT | command::WAIT_BITSET if wait.is_shared() => {
                let (&(_, pointer), &tid) = self.0.range((pid, 0)..=(pid, word)).next_back()?;
                (word - pointer < GLIBC_DESCRIPTOR).then_some(tid)
            }
            command::WAIT if matches!(wait.value, 1 | 2) => {
                self.0.get(&(pid, word.checked_sub_signed(MUSL_DETACH_STATE)?)).copied()
            }
            _ => None,
        }
    }
}
