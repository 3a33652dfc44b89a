//! Puts a probe of the catalog on its hook.

use std::{os::fd::AsFd, thread};

use aya::{Ebpf, programs::Program};

use super::{
    Error,
    catalog::Probe,
    perf_hooks::{PerfHook, PerfHooks},
    probes::lacking,
};

/// Dropping it detaches its probe.
pub type Link = Box<dyn Send>;

/// The links of a recording, in the order of attachment.
#[derive(Default)]
pub struct Links(pub Vec<Link>);

impl Drop for Links {
    /// The kernel waits for grace periods to detach a probe of perf's, or one that has a later probe on
    /// its hook. So the last goes first, and the results need not wait.
    fn drop(&mut self) {
        let mut links = std::mem::take(&mut self.0);
        links.reverse();
        _ = thread::Builder::new().spawn(|| drop(links));
    }
}

/// A probe in the form that suits this kernel.
pub struct Hooked {
    pub probe: Probe,
    /// Its function in the eBPF object.
    pub name: String,
    by_perf: Option<PerfHook>,
}

impl Hooked {
    pub fn new(probe: Probe, perf_hooks: &PerfHooks) -> Self {
        let by_perf = perf_hooks.get(probe.hook);
        let name = format!("{}{}", probe.name, if by_perf.is_some() { "_by_perf" } else { "" });
        Self { probe, name, by_perf }
    }

    /// It has been loaded.
    pub fn attach(&self, ebpf: &mut Ebpf) -> Result<Link, Error> {
        fn boxed(link: impl Send + 'static) -> Link {
            Box::new(link)
        }
        let link = match (ebpf.program_mut(&self.name), self.by_perf) {
            (Some(it), Some(hook)) => it.fd().and_then(|fd| Ok(boxed(hook.attach(fd.as_fd())?))),
            (Some(Program::BtfTracePoint(it)), _) => {
                it.attach().and_then(|id| it.take_link(id)).map(boxed)
            }
            (Some(Program::FEntry(it)), _) => {
                it.attach().and_then(|id| it.take_link(id)).map(boxed)
            }
            (Some(Program::FExit(it)), _) => it.attach().and_then(|id| it.take_link(id)).map(boxed),
            _ => return Err(lacking(&self.name)),
        };
        link.map_err(Error::doing(format!("attach to {}", self.probe.hook)))
    }
}
