//! Attaches and detaches the syscall probes while a recording runs.
//!
//! Any program on a syscall tracepoint slows every syscall of the machine, even if it returns at
//! once. So they are really detached, and not merely switched off.

use aya::{
    Ebpf,
    programs::{BtfTracePoint, tp_btf::BtfTracePointLink},
};

use super::{Error, probes::program};

#[derive(Default)]
pub struct SyscallHooks {
    /// The programs, which are loaded.
    pub names: Vec<&'static str>,
    links: Vec<BtfTracePointLink>,
}

impl SyscallHooks {
    pub fn are_attached(&self) -> bool {
        !self.links.is_empty()
    }

    pub fn attach(&mut self, ebpf: &mut Ebpf) -> Result<(), Error> {
        for name in &self.names {
            let program: &mut BtfTracePoint = program(ebpf, name)?;
            let link = program.attach().and_then(|id| program.take_link(id));
            self.links.push(link.map_err(Error::doing(format!("attach to {name}")))?);
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }
}
