use ktrail_trace::{
    Args, Congestion, Flow, Holdup, Integrity, Observer, Pending, Receipt, ResourceKind,
    testing::{Script, syscall},
};

use super::*;

/// Times are in microseconds.
const US: u64 = 1000;

pub fn socket(role: SocketRole, inode: u64) -> Arc<Resource> {
    let (mut name, mut remote) =
        (Name::new("127.0.0.1:80"), Name::new(format!("127.0.0.1:{inode}")));
    if role == SocketRole::Client {
        (name, remote) = (remote, name);
    }
    Arc::new(Resource { kind: ResourceKind::Tcp, inode, name, remote, role, ..Resource::default() })
}

/// Writes the traffic of one socket.
pub struct Traffic {
    pub script: Script,
    pub socket: Arc<Resource>,
    tid: u32,
}

impl Traffic {
    pub fn new(role: SocketRole) -> Self {
        let mut script = Script::new();
        script.meta.features.sockets = true;
        script.thread(1, 1, "app").thread(2, 1, "helper").thread(3, 3, "child");
        Self { script, socket: socket(role, 7), tid: 1 }
    }

    fn by(&mut self, tid: u32) -> &mut Self {
        self.tid = tid;
        self
    }

    pub fn add(&mut self, at: u64, kind: Kind) -> &mut Self {
        self.script.at(at * US).add(self.tid, kind);
        self
    }

    pub fn receive(&mut self, arrived: u64, at: u64, bytes: u64) -> &mut Self {
        let (socket, ns) = (self.socket.clone(), (at - arrived) * US);
        let receipt = Receipt {
            socket,
            bytes,
            queued_ns: Some(ns),
            last_queued_ns: ns,
            first_bytes: None,
            is_crossed: false,
        };
        self.add(at, Kind::Received(receipt))
    }

    pub fn send(&mut self, at: u64, bytes: u64) -> &mut Self {
        self.send_late(at, at, bytes)
    }

    fn send_late(&mut self, left: u64, at: u64, bytes: u64) -> &mut Self {
        let (socket, left_ns) = (self.socket.clone(), Some((at - left) * US));
        self.add(at, Kind::Sent { socket, bytes, left_ns })
    }

    pub fn close(&mut self, at: u64) -> &mut Self {
        self.add(at, Kind::Closed { socket: self.socket.clone() })
    }

    fn pending(&mut self, at: u64, unread_us: Option<u64>) -> &mut Self {
        let (socket, unread_ns) = (self.socket.clone(), unread_us.map(|us| us * US));
        self.add(at, Kind::Pending(Pending { socket, unread_ns }))
    }

    fn call(&mut self, name: &str, flags: u64, from: u64, to: u64, result: i64) -> &mut Self {
        self.enter(name, flags, from).add(to, Kind::SysExit { syscall: syscall(name), result })
    }

    fn enter(&mut self, name: &str, flags: u64, at: u64) -> &mut Self {
        let (args, resource) = (Args::new([3, 0, 9, flags]), Some(self.socket.clone()));
        self.add(at, Kind::SysEnter { syscall: syscall(name), args, resource })
    }

    fn fold(&mut self, end: u64) -> Collector {
        let mut collector = Collector::default();
        self.script.clone().at(end * US).tick().replay(&mut collector);
        collector
    }

    /// Each request's start and end, and whether it is open, if the trace ends at `end`.
    fn times(&mut self, end: u64) -> Vec<(u64, u64, bool)> {
        self.fold(end).found.iter().map(|it| (it.from.0 / US, it.to.0 / US, it.is_open)).collect()
    }

    fn overlap(&mut self, end: u64) -> Option<Overlap> {
        self.fold(end).requests.overlaps().first().map(|it| it.2)
    }
}

#[derive(Default)]
struct Collector {
    requests: Requests,
    found: Vec<Request>,
    most_connections: usize,
}

impl Observer for Collector {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.requests.event(event, tracker, &mut |it| self.found.push(it));
        self.most_connections = self.most_connections.max(self.requests.connections.len());
        Ok(())
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.requests.call_ended(thread, call, outcome, &mut |it| self.found.push(it));
        Ok(())
    }

    fn input_ended(&mut self, _: &Integrity, tracker: &Tracker) -> Flow {
        self.requests.finish(tracker, &mut |it| self.found.push(it));
        Ok(())
    }
}

fn server() -> Traffic {
    Traffic::new(SocketRole::Server)
}

fn client() -> Traffic {
    Traffic::new(SocketRole::Client)
}

#[test]
fn a_request_runs_from_its_first_arrival_to_its_last_send() {
    let mut it = server();
    // A greeting, or the end of a request from before the trace.
    it.send(5, 9);
    it.receive(10, 30, 9).receive(40, 41, 9).send(50, 9).by(2).send_late(60, 90, 9);
    it.by(1).receive(100, 110, 9).send(120, 9);
    assert_eq!(it.times(9_000_000), [(10, 60, false), (100, 120, false)]);
    let first = &it.fold(200).found[0];
    assert_eq!((first.first.1, first.last.1), (Time(30 * US), Time(60 * US)));
    assert_ne!(first.first.0, first.last.0);
}

#[test]
fn a_call_ends_when_the_last_of_its_reply_arrives() {
    let mut it = client();
    it.receive(1, 2, 9).send(10, 9).send(12, 9).receive(20, 21, 9).receive(30, 90, 9).send(100, 9);
    assert_eq!(it.times(500), [(10, 30, false), (100, 500, true)]);
    // The reply has come, though nobody has read it.
    assert_eq!(it.pending(400, Some(250)).times(500)[1], (100, 150, false));
}

#[test]
fn a_send_that_is_recorded_after_the_receive_that_it_led_to_keeps_its_turn() {
    let mut it = client();
    for start in [100, 200] {
        it.by(2).receive(start + 10, start + 11, 9).by(1).send_late(start, start + 20, 9);
    }
    assert_eq!(it.times(500), [(100, 110, false), (200, 210, false)]);
}

#[test]
fn a_goodbye_is_no_request_but_one_that_was_given_up_on_is() {
    assert_eq!(server().receive(10, 11, 5).close(20).times(900_000), []);
    assert_eq!(server().receive(10, 11, 5).add(20, Kind::Exit { status: 0 }).times(900_000), []);
    assert_eq!(client().send(10, 9).close(500_000).times(900_000), [(10, 500_000, true)]);
    let mut half_closed = server();
    half_closed.receive(10, 11, 9).receive(12, 13, 0).send(700_000, 9).close(700_001);
    assert_eq!(half_closed.times(900_000), [(10, 700_000, false)]);
}

#[test]
fn a_unix_socket_has_an_open_request_only_while_it_is_found_open() {
    let mut it = server();
    it.socket =
        Arc::new(Resource { kind: ResourceKind::UnixStream, ..Resource::clone(&it.socket) });
    assert_eq!(it.receive(10, 11, 9).times(900_000), []);
    assert_eq!(it.pending(800_000, None).times(900_000), [(10, 800_000, true)]);
}

#[test]
fn what_a_hung_server_has_not_read_or_accepted_is_open() {
    for role in [SocketRole::Server, SocketRole::Listener] {
        let mut it = Traffic::new(role);
        assert_eq!(it.pending(800, Some(700)).times(900), [(100, 900, true)]);
        assert_eq!(it.fold(900).found[0].socket.role, SocketRole::Server);
        assert_eq!(it.times(5_000_000), []);
    }
    let mut it = server();
    it.pending(800, Some(700)).receive(100, 850, 9).send(860, 9);
    assert_eq!(it.times(900), [(100, 860, false)]);
}

#[test]
fn nagle_extends_a_reply() {
    let mut it = server();
    let held =
        Congestion { socket: it.socket.clone(), holdup: Holdup::Nagle, count: 4, ns: 40 * US };
    it.receive(10, 11, 9).send(15, 4).send(20, 4).add(60, Kind::Congestion(Box::new(held)));
    let found = it.fold(900).found;
    assert_eq!((found[0].ns(), found[0].nagle_ns), (50 * US, 40 * US));
}

#[test]
fn tls_adds_one_handshake_and_no_request() {
    let mut it = server();
    it.receive(10, 11, 5).receive(10, 12, 512).send(20, 1400);
    it.receive(30, 31, 5).receive(30, 32, 75).send(40, 255).send(41, 255);
    it.receive(35, 50, 100).send(60, 100).send(5_000_000, 24);
    let found = it.fold(6_000_000).found;
    let found = Vec::from_iter(found.iter().map(|it| (it.ns() / US, it.is_handshake)));
    assert_eq!(found, [(10, true), (25, false)]);

    let mut it = server();
    let (socket, queued_ns, first_bytes) = (it.socket.clone(), Some(10 * US), Some(80));
    let both = Receipt {
        socket,
        bytes: 180,
        queued_ns,
        last_queued_ns: 5 * US,
        first_bytes,
        is_crossed: false,
    };
    it.receive(10, 11, 517)
        .send(20, 1400)
        .add(40, Kind::Received(both))
        .send(41, 510)
        .send(60, 100);
    assert_eq!(it.times(100), [(10, 20, false), (35, 60, false)]);
    assert!(it.fold(100).found[0].is_handshake);
}

#[test]
fn a_body_that_is_read_after_the_reply_does_not_begin_the_next_request() {
    let mut it = server();
    for start in (0..20).map(|index| index * 10_000) {
        it.receive(start, start + 1, 9).send(start + 5, 9).receive(start + 2, start + 6, 9);
    }
    assert!(it.times(300_000).iter().map(|it| it.1 - it.0).eq([5; 20]));
    assert_eq!(it.overlap(300_000), None);
}

#[test]
fn pipelining_interleaving_and_streams_are_told_from_messages_in_parts() {
    let [mut pipelined, mut interleaved, mut in_parts, mut pushed, mut one_way] =
        [(); 5].map(|_| server());
    pushed.receive(0, 1, 9);
    for at in (1..40).map(|index| index * 100_000) {
        pipelined.receive(at - 99_999, at, 9).send(at + 5, 9);
        interleaved.receive(at, at, 9).receive(at + 5000, at + 5000, 9).send(at + 9000, 9);
        interleaved.receive(at + 9100, at + 9100, 9).send(at + 12_000, 9).send(at + 18_000, 9);
        in_parts
            .receive(at, at, 9)
            .receive(at + 5000, at + 5000, 9)
            .send(at + 9000, 9)
            .send(at + 15_000, 9);
        pushed.send(at, 9);
        one_way.receive(at, at, 9);
    }
    let end = 5_000_000;
    assert_eq!([pipelined.overlap(end), interleaved.overlap(end)], [Some(Overlap::Pipelined); 2]);
    assert_eq!([pushed.overlap(end), one_way.overlap(end)], [Some(Overlap::Stream); 2]);
    assert_eq!((pushed.times(end), one_way.times(end)), (vec![], vec![]));
    assert_eq!((in_parts.overlap(end), in_parts.times(end).len()), (None, 39));
}

#[test]
fn requests_that_replace_their_replies_overlap_and_other_changing_sizes_do_not() {
    let overlap = |sizes: &dyn Fn(u64) -> (u64, u64)| {
        let mut it = server();
        for turn in 1..200 {
            it.receive(turn * 100, turn * 100, sizes(turn).0).send(turn * 100 + 9, sizes(turn).1);
        }
        it.overlap(20_000)
    };
    let random = |seed: u64| seed.wrapping_pow(7) % 101 % 4 + 1;
    let in_flight = overlap(&|turn| (13 * random(turn - 1), 229 * random(turn)));
    assert_eq!(in_flight, Some(Overlap::Pipelined));
    assert_eq!(overlap(&|turn| (13 * random(turn + 50), 229 * random(turn))), None);
    assert_eq!(overlap(&|turn| (13 * random(turn), 229 * random(turn))), None);
    assert_eq!(overlap(&|turn| [(20, 100), (100, 20)][turn as usize % 2]), None);
}

#[test]
fn no_request_is_timed_across_a_gap() {
    let mut it = server();
    it.receive(10, 11, 9).script.gap(50 * US);
    it.receive(30, 31, 9).send(60, 9).receive(70, 71, 9).send(80, 9);
    assert_eq!(it.times(100), [(70, 80, false)]);
}

#[test]
fn syscalls_serve_unless_the_trace_has_better() {
    let mut it = server();
    it.script.meta.features.sockets = false;
    it.by(3).enter("read", 0, 5).script.at(10 * US).wake(0, 3);
    it.add(12, Kind::SysExit { syscall: syscall("read"), result: 9 });
    it.by(1).call("close", 0, 13, 14, 0).by(3).call("write", 0, 20, 25, 9);
    it.call("recvfrom", 2, 30, 31, 1).call("read", 0, 32, 33, -11).call("sendfile", 0, 40, 45, 9);
    it.call("read", 0, 50, 51, 5).call("close", 0, 60, 61, 0);
    assert_eq!(it.times(900_000), [(10, 40, false)]);
    it.script.meta.features.sockets = true;
    assert_eq!(it.times(900_000), []);
}

#[test]
fn connections_that_never_close_are_bounded_and_all_counted() {
    let (mut it, count) = (server(), MAX_CONNECTIONS as u64 + 100);
    for index in 0..count {
        it.socket = socket(SocketRole::Server, index);
        it.receive(index, index, 9).send(index, 9);
    }
    let collector = it.fold(count);
    assert_eq!(
        (collector.found.len() as u64, collector.most_connections),
        (count, MAX_CONNECTIONS)
    );
}
