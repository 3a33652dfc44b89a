//! Gathers the Python frames of each stack, and finds the code object of each frame.

mod code;
mod lines;
mod outside;

use std::sync::Arc;

pub use code::Code;
use foldhash::HashMap;
use ktrail_common::python::{self, CodeRecord, Fingerprint, Frame, FrameRecord, Layout};
use ktrail_trace::Tid;
pub use lines::Lines;
#[cfg(fuzzing)]
pub use outside::Snapshot;
pub use outside::{Outside, ProcessMemory, read_chain, read_gil};

use super::{Item, decode::view};

/// Past this many bytes the code objects are forgotten. Those in use are then read from outside.
const MAX_CODE_BYTES: usize = 8 << 20;
/// A chain waits for its stack only while the probe runs, unless the stack's record was lost.
const MAX_PENDING: usize = 1024;

/// The Python frames of a stack.
pub struct Chain {
    pub layout: &'static Layout,
    /// As in [`python::Top`].
    pub cframe: u64,
    /// Innermost first.
    pub links: Vec<Link>,
}

pub struct Link {
    pub frame: Frame,
    fingerprint: Fingerprint,
    /// None until [`Python::name`] has found it.
    pub code: Option<Arc<Code>>,
}

impl Chain {
    /// Whether its outer frames are missing.
    pub fn is_cut(&self) -> bool {
        self.links.last().is_none_or(|link| link.frame.previous != 0)
    }
}

#[derive(Default)]
pub struct Python {
    /// By thread.
    pending: HashMap<Tid, Box<Chain>>,
    /// By process.
    codes: HashMap<(Tid, Fingerprint), Known>,
    code_bytes: usize,
}

#[derive(Clone)]
struct Known {
    code: Option<Arc<Code>>,
    /// False if the probe's copy lacks a part, and the agent has yet to try.
    is_final: bool,
}

impl Python {
    pub fn add_frame(&mut self, tid: Tid, record: &FrameRecord) {
        let &FrameRecord { index, minor, cframe, fingerprint, frame, .. } = record;
        if let Some(layout) = Layout::of(minor).filter(|_| index == 0) {
            if self.pending.len() >= MAX_PENDING {
                self.pending.clear();
            }
            self.pending.insert(tid, Box::new(Chain { layout, cframe, links: Vec::new() }));
        }
        // A sample that interrupts another probe takes the chain that the other had begun.
        if let Some(chain) = self.pending.get_mut(&tid)
            && chain.links.len() == index as usize
        {
            chain.links.push(Link { frame, fingerprint, code: None });
        }
    }

    /// The frames that came before the thread's stack.
    pub fn take_chain(&mut self, tid: Tid) -> Option<Box<Chain>> {
        self.pending.remove(&tid)
    }

    pub fn define(&mut self, pid: Tid, record: &[u8]) {
        let header: &CodeRecord = view(record);
        let code = Code::copied(header, &record[size_of_val(header)..]).map(Arc::new);
        let is_final = code.as_ref().is_some_and(|code| code.lines.is_some());
        self.keep((pid, header.fingerprint), Known { code, is_final });
    }

    fn keep(&mut self, key: (Tid, Fingerprint), known: Known) {
        if self.code_bytes > MAX_CODE_BYTES {
            (self.codes, self.code_bytes) = Default::default();
        }
        self.code_bytes += known.code.as_deref().map_or(size_of::<Code>(), Code::bytes);
        self.codes.insert(key, known);
    }

    /// Gives the frames of each stack their code objects.
    pub fn name(&mut self, items: &mut [Item]) {
        for item in items {
            if let Item::Stack(event) = item
                && let Some(chain) = &mut event.stack.python
            {
                self.name_chain(event.stack.pid, chain, &Outside(event.stack.tid));
            }
        }
    }

    pub fn name_chain(&mut self, pid: Tid, chain: &mut Chain, memory: &impl ProcessMemory) {
        for link in chain.links.iter_mut().filter(|link| link.frame.code != 0) {
            let key = (pid, link.fingerprint);
            let known = self.codes.get(&key).cloned();
            let is_final = known.as_ref().is_some_and(|known| known.is_final);
            link.code = known.and_then(|known| known.code);
            if !is_final {
                let code = python::Code { layout: chain.layout, address: link.frame.code };
                let read = Code::read(memory, code, link.fingerprint).map(Arc::new);
                link.code = read.or(link.code.take());
                // A failure may only mean that this thread has ended, so another's stack tries again.
                if link.code.is_some() {
                    self.keep(key, Known { code: link.code.clone(), is_final: true });
                }
            }
        }
    }
}
