//! The tracks of requests: one for each address, in as many lanes as its requests overlap.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ktrail_analysis::requests::{Request, Requests};
use ktrail_trace::{Name, SocketRole, Time};

use super::packets::Packets;

/// The parent of all lanes. They are numbered from here.
const REQUESTS_TRACK: u64 = 1 << 59;

#[derive(Default)]
pub struct RequestTracks {
    pub fold: Requests,
    /// What the fold has found since the last [`Self::write`].
    pub found: Vec<Request>,
    /// Each lane's end and track. Perfetto shows lanes of one name as one track.
    lanes: HashMap<(SocketRole, Name), BTreeSet<(Time, u64)>>,
    tracks: u64,
}

impl RequestTracks {
    /// A track of the address that is free from `from` on. It is then taken up to `to`.
    fn lane(
        &mut self,
        key: (SocketRole, Name),
        from: Time,
        to: Time,
        packets: &mut Packets,
    ) -> u64 {
        let verb = if key.0 == SocketRole::Server { "served" } else { "called" };
        let (address, lanes) = (key.1.clone(), self.lanes.entry(key).or_default());
        let free = lanes.range(..(from, 0)).next_back().copied();
        let track =
            free.and_then(|lane| lanes.take(&lane)).map(|lane| lane.1).unwrap_or_else(|| {
                if self.tracks == 0 {
                    packets.named_track(from, REQUESTS_TRACK, "Requests");
                }
                self.tracks += 1;
                let track = REQUESTS_TRACK + self.tracks;
                packets.child_track(from, track, REQUESTS_TRACK, &format!("{address} ({verb})"));
                track
            });
        lanes.insert((to, track));
        track
    }

    /// Nothing is drawn before `start`.
    pub fn write(&mut self, start: Time, packets: &mut Packets) {
        for request in std::mem::take(&mut self.found) {
            let (socket, from, to) =
                (&request.socket, request.from.max(start), request.to.max(start));
            if self.fold.is_overlapping(socket) {
                continue;
            }
            let track = self.lane((socket.role, socket.service().clone()), from, to, packets);
            let name = match request {
                Request { is_open: true, .. } => "unanswered request",
                Request { is_handshake: true, .. } => "TLS handshake",
                _ => "request",
            };
            packets.begin(from, track, name);
            let thread = Some(("tid", request.tid.0.into()));
            packets.end(to, track, thread, [("connection", &socket.label())].into_iter());
        }
    }

    /// The first requests to such an address were drawn before that was known.
    pub fn mark_overlaps(&mut self, start: Time, end: Time, packets: &mut Packets) {
        for address in self.fold.overlapping() {
            let track = self.lane(address, start, end, packets);
            packets.begin(start, track, "pipelining, HTTP/2 or a stream: requests cannot be timed");
            packets.end(end, track, None, std::iter::empty());
        }
    }
}
