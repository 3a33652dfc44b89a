//! Attaches and detaches the syscall probes while a recording runs.
//!
//! Any program on a syscall tracepoint slows every syscall of the machine, even if it returns at
//! once. So they are really detached, and not merely switched off.

use std::thread::{self, JoinHandle};

use aya::Ebpf;

use super::{
    Error,
    hooks::{Hooked, Link},
};

#[derive(Default)]
pub struct SyscallHooks {
    pub probes: Vec<Hooked>,
    links: Vec<Link>,
    /// Closing a perf event waits for the kernel's grace periods, and the rings cannot.
    closing: Vec<JoinHandle<()>>,
}

impl SyscallHooks {
    pub fn are_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn attach(&mut self, ebpf: &mut Ebpf) -> Result<(), Error> {
        self.closing.drain(..).for_each(|thread| _ = thread.join());
        for probe in &self.probes {
            self.links.push(probe.attach(ebpf)?);
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        let close = |link| thread::Builder::new().spawn(|| drop(link)).ok();
        self.closing.extend(self.links.drain(..).filter_map(close));
    }
}

impl Drop for SyscallHooks {
    fn drop(&mut self) {
        self.detach();
    }
}
