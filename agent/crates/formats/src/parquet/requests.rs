//! The table of requests.

use std::io::{self, Write};

use foldhash::HashMap;
use ktrail_analysis::requests::{Request, Requests};
use ktrail_trace::{
    Call, Event, Flow, Integrity, Kind, Meta, Name, Observer, Outcome, Selection, Serial,
    SocketRole, Thread, Tracker,
};

use super::{
    Clock,
    rows::{RequestRow, Who},
    table::Table,
};

/// It must see every thread, since one may send the reply to what another has received.
pub struct RequestWriter<W: Write> {
    table: Table<W, RequestRow>,
    clock: Clock,
    selection: Selection,
    fold: Requests,
    found: Vec<Request>,
    /// The threads that the selection has chosen, as they were at their first transfer.
    chosen: HashMap<Serial, Who>,
    overlapping: Vec<(SocketRole, Name)>,
}

impl<W: Write + Send> RequestWriter<W> {
    /// Requests to the `overlapping` addresses, which an earlier pass has found, get no rows.
    pub fn new(
        output: W,
        meta: &Meta,
        selection: Selection,
        overlapping: Vec<(SocketRole, Name)>,
    ) -> io::Result<Self> {
        let (table, clock, (fold, found, chosen)) =
            (Table::new(output)?, Clock::new(meta), Default::default());
        Ok(Self { table, clock, selection, fold, found, chosen, overlapping })
    }

    pub fn finish(self) -> io::Result<()> {
        self.table.finish()
    }

    fn note(&mut self, thread: &Thread) {
        if self.selection.thread(thread) {
            self.chosen.entry(thread.serial).or_insert_with(|| thread.into());
        }
    }

    fn write_found(&mut self) -> Flow {
        for request in self.found.drain(..).filter(|request| !request.is_handshake) {
            let (socket, address) = (&request.socket, request.socket.service().clone());
            let is_timed = !self.fold.is_overlapping(socket)
                && !self.overlapping.contains(&(socket.role, address.clone()));
            let is_inside = request.to >= self.selection.from && request.from <= self.selection.to;
            let who = [request.last.0, request.first.0].iter().find_map(|it| self.chosen.get(it));
            let Some(who) = who.filter(|_| is_timed && is_inside) else { continue };
            self.table.add(&RequestRow {
                origin: self.clock.at(request.from),
                who: who.clone(),
                role: if socket.role == SocketRole::Client { "client" } else { "server" },
                address,
                connection: socket.label(),
                duration_ns: request.ns(),
                answered: !request.is_open,
                nagle_ns: request.nagle_ns,
                retransmits: request.retransmits.into(),
            })?;
        }
        Ok(())
    }
}

impl<W: Write + Send> Observer for RequestWriter<W> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if matches!(event.kind, Kind::Received(_) | Kind::Sent { .. } | Kind::Pending(_)) {
            tracker.thread(event.tid).into_iter().for_each(|thread| self.note(thread));
        }
        self.fold.event(event, tracker, &mut |request| self.found.push(request));
        self.write_found()
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        if call.resource.as_ref().is_some_and(|resource| resource.kind.is_socket()) {
            self.note(thread);
        }
        self.fold.call_ended(thread, call, outcome, &mut |request| self.found.push(request));
        self.write_found()
    }

    fn input_ended(&mut self, _: &Integrity, tracker: &Tracker) -> Flow {
        self.fold.finish(tracker, &mut |request| self.found.push(request));
        self.write_found()
    }
}
