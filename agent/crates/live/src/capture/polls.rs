//! Turns the records about waits in epoll, poll and select into events.

use std::sync::Arc;

use foldhash::HashMap;
use ktrail_common::{
    config::Field,
    record::{Polled, polled},
};
use ktrail_trace::{Kind, Resource, ResourceKind, SocketRole, Tid, Watched};

/// What the probes read to find the descriptors.
#[rustfmt::skip]
pub const FIELDS: &[Field] = {
    use Field::*;
    &[
        EpollFile, EpollReady, EpollOverflow, EpollFirstNode, EpollItemNode, EpollItemLink,
        EpollItemFile, PollTask, PollTriggered, PollInlineCount, PollInlineEntries, PollPages,
        PollPageNext, PollPageEnd, PollPageEntries, PollEntryFile, PollEntryTable, PollEntryLink,
        PollEntryQueue, QueueLock,
    ]
};

/// The most descriptors that an event lists.
const MAX_WATCHED: usize = 8;

/// The lists that the probes have begun and not ended, by thread. An unnamed descriptor is None.
#[derive(Default)]
pub struct Polls(HashMap<Tid, Vec<Option<Arc<Resource>>>>);

/// The lower it is, the likelier a thread is held up by the descriptor. A connection that the
/// process made owes it a reply, while listeners, clients and eventfds are silent when it is idle.
fn rank(resource: &Resource) -> u8 {
    match (resource.role, resource.kind) {
        (SocketRole::Client, _) => 0,
        (SocketRole::Server, _) => 2,
        (SocketRole::Listener, _) => 3,
        (_, ResourceKind::Anonymous) => 4,
        _ => 1,
    }
}

impl Polls {
    /// `resource` is what the record's ticket stands for.
    pub fn decode(
        &mut self,
        tid: Tid,
        record: &Polled,
        resource: Option<Arc<Resource>>,
    ) -> Option<Kind> {
        if record.what == polled::READY {
            return resource.map(|resource| Kind::Ready { resource });
        }
        let mut list = self.0.remove(&tid).filter(|_| record.index != 0).unwrap_or_default();
        // A record was lost, or two CPUs listed the thread at once.
        if list.len() != record.index as usize || record.what == polled::WITHDRAWN {
            return None;
        }
        if record.what == polled::WATCHED {
            list.push(resource);
            self.0.insert(tid, list);
            return None;
        }
        let is_whole = record.what == polled::END && list.iter().all(Option::is_some);
        let mut resources = Vec::from_iter(list.into_iter().flatten());
        resources.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.cmp(b)));
        // A file can have several wait queues, and be listed for each.
        resources.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let cut = !is_whole || resources.len() > MAX_WATCHED;
        resources.truncate(MAX_WATCHED);
        (!resources.is_empty()).then(|| Kind::Watched(Arc::new(Watched { resources, cut })))
    }

    /// Drops the lists whose ends may have been lost.
    pub fn lost(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Decodes a list of sockets with these indexes and roles, and an end that counts `count`.
    fn watched(items: &[(u32, SocketRole)], count: u32) -> Option<(Vec<SocketRole>, bool)> {
        let mut polls = Polls::default();
        let record = |what, index| Polled { what, index, ..bytemuck::Zeroable::zeroed() };
        for &(index, role) in items {
            let socket = Arc::new(Resource { role, inode: index.into(), ..Resource::default() });
            assert_eq!(polls.decode(Tid(1), &record(polled::WATCHED, index), Some(socket)), None);
        }
        let kind = polls.decode(Tid(1), &record(polled::END, count), None);
        assert!(polls.0.is_empty());
        let Kind::Watched(watched) = kind? else { panic!() };
        Some((watched.resources.iter().map(|it| it.role).collect(), watched.cut))
    }

    #[test]
    fn a_long_list_keeps_the_connections_that_the_process_made() {
        let mut items = Vec::from_iter((0..20).map(|index| (index, SocketRole::Server)));
        (items[0].1, items[19].1) = (SocketRole::Listener, SocketRole::Client);
        let mut kept = vec![SocketRole::Server; MAX_WATCHED];
        kept[0] = SocketRole::Client;
        assert_eq!(watched(&items, 20), Some((kept, true)));
    }

    #[test]
    fn a_list_with_a_hole_is_dropped() {
        let role = SocketRole::Server;
        assert_eq!(watched(&[(0, role), (1, role)], 2), Some((vec![role; 2], false)));
        assert_eq!(watched(&[(0, role), (2, role)], 3), None);
        assert_eq!(watched(&[(0, role)], 2), None);
    }
}
