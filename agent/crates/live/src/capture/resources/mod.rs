//! The files, sockets and pipes that the probes have defined, by their tickets.

mod calls;
mod files;
mod holders;
mod lister;
mod sockets;

use std::{os::fd::OwnedFd, sync::Arc};

pub use calls::{address, signal};
pub use files::executable;
use ktrail_common::resource::{Process, SocketDefinition, TICKET_SLOTS, slot_of};
use ktrail_trace::{Name, ProcessLabel, Resource, ResourceKind, SocketRole, Tid};

use self::{holders::Link, lister::Lister};

/// How many definitions are kept after others have taken their slots.
const REPLACED_SLOTS: usize = 1 << 10;

#[derive(Clone)]
struct Entry {
    ticket: u64,
    resource: Arc<Resource>,
    /// Set if it can have a peer.
    link: Option<Box<Link>>,
}

impl Entry {
    /// Takes its peer from the latest listing. A listener's owner serves only until a better is known.
    fn find_peer(&mut self, lister: &mut Lister) {
        let Some(link) = &self.link else { return };
        let holder = lister.holders.peer(link);
        let peer =
            holder.or_else(|| self.resource.peer.is_none().then(|| lister.listener(link))?);
        let peer = peer.as_ref().and_then(process_label);
        if peer.is_some() && peer != self.resource.peer {
            Arc::make_mut(&mut self.resource).peer = peer;
        }
    }
}

/// What each ticket stands for.
pub struct Tickets {
    /// This mirrors the probes' cache, so it is bounded and holds whatever they will not define again.
    defined: Vec<Option<Entry>>,
    /// One CPU may replace a definition between another's taking the ticket and using it.
    replaced: Vec<Option<Entry>>,
}

impl Tickets {
    /// None for ticket 0, and if the definition has been lost or replaced.
    #[inline]
    pub fn get(&self, ticket: u64) -> Option<&Arc<Resource>> {
        let slot = slot_of(ticket);
        let mut entries =
            [&self.defined[slot], &self.replaced[slot % REPLACED_SLOTS]].into_iter().flatten();
        entries.find(|entry| entry.ticket == ticket).map(|entry| &entry.resource)
    }
}

pub struct Resources {
    pub tickets: Tickets,
    raw_names: bool,
    lister: Option<Lister>,
}

impl Resources {
    pub fn new(raw_names: bool) -> Self {
        let (defined, replaced) = (vec![None; TICKET_SLOTS], vec![None; REPLACED_SLOTS]);
        Self { tickets: Tickets { defined, replaced }, raw_names, lister: None }
    }

    /// From now on pipes and sockets get their peers, by the iterator that `link` is for.
    pub fn find_peers(&mut self, link: OwnedFd, at_once: bool) {
        self.lister = Some(Lister::new(link, at_once));
    }

    pub fn begin_round(&mut self) {
        if self.lister.as_mut().is_some_and(Lister::begin_round) {
            self.update_peers();
        }
    }

    /// Brings what is still open up to date with a listing that has just finished.
    fn update_peers(&mut self) {
        let Some(lister) = &mut self.lister else { return };
        let mut any_is_open = false;
        for entry in self.tickets.defined.iter_mut().flatten() {
            if entry.link.as_ref().is_some_and(|link| lister.holders.has(link)) {
                entry.find_peer(lister);
                any_is_open = true;
            }
        }
        if !any_is_open {
            lister.rest();
        }
    }

    /// See [`Tickets::get`].
    #[inline]
    pub fn get(&self, ticket: u64) -> Option<Arc<Resource>> {
        self.tickets.get(ticket).cloned()
    }

    pub fn define_file(&mut self, record: &[u8]) {
        let file = files::padded(record);
        let resource = files::decode(&file, self.raw_names);
        let is_pipe = resource.kind == ResourceKind::Pipe;
        let link = is_pipe.then(|| Link::of_pipe(file.device, file.inode, file.access)).flatten();
        self.define(file.ticket, resource, link);
    }

    pub fn define_socket(&mut self, record: &SocketDefinition) {
        let mut resource = sockets::decode(&record.socket);
        let link = Link::of_socket(&record.socket, resource.role == SocketRole::Client);
        // For a Unix client the kernel has the process that called `listen`, which may be init.
        if link.is_some() && resource.role == SocketRole::Server {
            resource.peer = process_label(&record.connector);
        }
        self.define(record.ticket, resource, link);
    }

    fn define(&mut self, ticket: u64, resource: Resource, link: Option<Link>) {
        if ticket == 0 {
            return;
        }
        let mut entry = Entry { ticket, resource: Arc::new(resource), link: link.map(Box::new) };
        let mut has_listed = false;
        if let Some((lister, link)) = self.lister.as_mut().zip(entry.link.as_ref()) {
            has_listed = lister.holders.peer(link).is_none() && lister.want();
            entry.find_peer(lister);
        }
        let slot = slot_of(ticket);
        let earlier = self.tickets.defined[slot].replace(entry);
        if has_listed {
            self.update_peers();
        }
        if earlier.as_ref().is_some_and(|earlier| earlier.ticket != ticket) {
            self.tickets.replaced[slot % REPLACED_SLOTS] = earlier;
        }
    }
}

fn process_label(process: &Process) -> Option<ProcessLabel> {
    let pid = if process.local_pid != 0 { process.local_pid } else { Tid::OUTSIDE + process.pid };
    (process.pid != 0)
        .then(|| ProcessLabel { pid: Tid(pid), comm: Name::terminated(&process.comm) })
}
