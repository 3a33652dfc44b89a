//! The files, sockets and pipes that the probes have defined, by their tickets.

mod calls;
mod files;
mod sockets;

use std::sync::Arc;

pub use calls::{address, signal};
pub use files::executable;
use ktrail_common::resource::{Process, SocketDefinition, TICKET_SLOTS, slot_of};
use ktrail_trace::{Name, ProcessLabel, Resource, Tid};

/// How many definitions are kept after others have taken their slots.
const REPLACED_SLOTS: usize = 1 << 10;

#[derive(Clone)]
struct Entry {
    ticket: u64,
    resource: Arc<Resource>,
}

pub struct Resources {
    /// This mirrors the probes' cache, so it is bounded and holds whatever they will not define again.
    defined: Vec<Option<Entry>>,
    /// One CPU may replace a definition between another's taking the ticket and using it.
    replaced: Vec<Option<Entry>>,
    raw_names: bool,
}

impl Resources {
    pub fn new(raw_names: bool) -> Self {
        Self { defined: vec![None; TICKET_SLOTS], replaced: vec![None; REPLACED_SLOTS], raw_names }
    }

    /// None for ticket 0, and if the definition has been lost or replaced.
    #[inline]
    pub fn get(&self, ticket: u64) -> Option<Arc<Resource>> {
        let slot = slot_of(ticket);
        let mut entries =
            [&self.defined[slot], &self.replaced[slot % REPLACED_SLOTS]].into_iter().flatten();
        entries.find(|entry| entry.ticket == ticket).map(|entry| entry.resource.clone())
    }

    pub fn define_file(&mut self, record: &[u8]) {
        let (ticket, resource) = files::decode(record, self.raw_names);
        self.define(ticket, resource);
    }

    pub fn define_socket(&mut self, record: &SocketDefinition) {
        self.define(record.ticket, sockets::decode(record));
    }

    fn define(&mut self, ticket: u64, resource: Resource) {
        if ticket == 0 {
            return;
        }
        let (slot, resource) = (slot_of(ticket), Arc::new(resource));
        let earlier = self.defined[slot].replace(Entry { ticket, resource });
        if earlier.as_ref().is_some_and(|earlier| earlier.ticket != ticket) {
            self.replaced[slot % REPLACED_SLOTS] = earlier;
        }
    }
}

fn process_label(process: &Process) -> Option<ProcessLabel> {
    let pid = if process.local_pid != 0 { process.local_pid } else { Tid::OUTSIDE + process.pid };
    (process.pid != 0)
        .then(|| ProcessLabel { pid: Tid(pid), comm: Name::terminated(&process.comm) })
}
