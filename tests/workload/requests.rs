//! Servers of many shapes, with clients that time their own requests.
//!
//! Each scene has an address of its own, and prints its name, its port and what its client measured.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::{
        fd::AsRawFd,
        unix::net::{UnixListener, UnixStream},
    },
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::support::{fork, wait};

/// How long a server works on a request.
const WORK_MS: u64 = 20;
const REQUESTS: usize = 15;

fn sleep(ms: u64) {
    thread::sleep(Duration::from_millis(ms));
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn connect(port: u16) -> TcpStream {
    let client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    client.set_nodelay(true).unwrap();
    client
}

/// The server's end, the client's, and the port. Neither end has Nagle's algorithm.
fn connection() -> (TcpStream, TcpStream, u16) {
    let (listener, port) = listen();
    let (client, server) = (connect(port), listener.accept().unwrap().0);
    server.set_nodelay(true).unwrap();
    (server, client, port)
}

/// Whether it got that many bytes.
fn take(mut from: impl Read, bytes: usize) -> bool {
    from.read_exact(&mut vec![0; bytes]).is_ok()
}

fn put(mut to: impl Write, bytes: usize) {
    to.write_all(&vec![0; bytes]).unwrap();
}

/// How long a request took its client, and how much of that the client waited for a CPU.
struct Timed {
    ns: u128,
    queued_ns: u128,
}

fn timed(request: impl FnOnce() -> bool) -> Timed {
    let queued = || {
        let counts = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
        counts.split(' ').nth(1).map_or(0, |ns| ns.parse::<u128>().unwrap())
    };
    let (before, start) = (queued(), Instant::now());
    assert!(request());
    Timed { ns: start.elapsed().as_nanos(), queued_ns: queued() - before }
}

/// Prints the times, and then as `SCENE-least` what they are without the waits for a CPU.
fn report_times(scene: &str, port: u16, times: impl IntoIterator<Item = Timed>) {
    let times = Vec::from_iter(times);
    report(scene, port, times.iter().map(|it| it.ns));
    let least = times.iter().map(|it| it.ns.saturating_sub(it.queued_ns));
    report(&format!("{scene}-least"), port, least);
}

fn report(scene: &str, port: u16, values: impl IntoIterator<Item = u128>) {
    println!("{scene} {port}{}", String::from_iter(values.into_iter().map(|it| format!(" {it}"))));
}

fn serve(mut server: impl Read + Write) {
    while take(&mut server, 8) {
        sleep(WORK_MS);
        put(&mut server, 8);
    }
}

fn ask(mut client: impl Read + Write) -> Timed {
    timed(|| {
        put(&mut client, 8);
        take(&mut client, 8)
    })
}

/// Makes its connections, says so, and uses them after a line on its input.
pub fn shapes() {
    // A child for each connection, and a connection for each request, which waits to be accepted.
    let (listener, forks_port) = listen();
    let forking = fork(|| {
        for _ in 0..REQUESTS {
            let mut waiting =
                libc::pollfd { fd: listener.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: the array has one element.
            assert_eq!(unsafe { libc::poll(&raw mut waiting, 1, 120_000) }, 1);
            sleep(WORK_MS);
            let server = listener.accept().unwrap().0;
            let child = fork(|| _ = take(&server, 8).then(|| put(&server, 8)));
            drop(server);
            wait(child);
        }
    });
    let unix_listener = UnixListener::bind("unix.sock").unwrap();
    let unix_client = UnixStream::connect("unix.sock").unwrap();
    let unix_server = unix_listener.accept().unwrap().0;
    let [parts, threads] = [(); 2].map(|_| connection());
    let (listener, loop_port) = listen();
    let loop_clients = [(); 3].map(|_| connect(loop_port));
    let loop_servers = [(); 3].map(|_| listener.accept().unwrap().0);
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();

    thread::scope(|scope| {
        scope.spawn(|| serve(unix_server));
        report_times("unix", 0, (0..REQUESTS).map(|_| ask(&unix_client)));
        drop(unix_client);
    });
    report_times("forks", forks_port, (0..REQUESTS).map(|_| ask(connect(forks_port))));
    wait(forking);
    in_parts(parts);
    handed_over(threads);
    event_loop(loop_servers, loop_clients, loop_port);
    println!("done");
}

/// The server speaks first, peeks, gets a head and a body, and answers with a head and a file.
fn in_parts((server, client, port): (TcpStream, TcpStream, u16)) {
    fs::write("body", [0; 3000]).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            put(&server, 20);
            while server.peek(&mut [0]).unwrap() > 0 && take(&server, 5) && take(&server, 103) {
                put(&server, 8);
                sleep(WORK_MS);
                let (body, no_offset) = (File::open("body").unwrap(), std::ptr::null_mut());
                // SAFETY: the only pointer is null.
                let sent = unsafe {
                    libc::sendfile(server.as_raw_fd(), body.as_raw_fd(), no_offset, 3000)
                };
                assert_eq!(sent, 3000);
            }
        });
        take(&client, 20);
        let request = || {
            put(&client, 8);
            sleep(5);
            put(&client, 100);
            take(&client, 3008)
        };
        report_times("parts", port, (0..REQUESTS).map(|_| timed(request)));
        client.shutdown(std::net::Shutdown::Write).unwrap();
    });
}

/// One thread reads the requests, and another answers them.
fn handed_over((server, client, port): (TcpStream, TcpStream, u16)) {
    let (server, (work, queue)) = (&server, mpsc::channel());
    thread::scope(|scope| {
        scope.spawn(move || while take(server, 8) && work.send(()).is_ok() {});
        scope.spawn(move || queue.iter().for_each(|()| _ = (sleep(WORK_MS), put(server, 8))));
        report_times("threads", port, (0..REQUESTS).map(|_| ask(&client)));
        drop(client);
    });
}

/// One thread serves three clients, so most of a request's time is in its socket's queue.
fn event_loop(servers: [TcpStream; 3], clients: [TcpStream; 3], port: u16) {
    thread::scope(|scope| {
        let clients = clients.map(|client| {
            scope.spawn(move || Vec::from_iter((0..REQUESTS / 3).map(|_| ask(&client))))
        });
        let mut open = Vec::from(servers);
        open.iter().for_each(|server| server.set_nonblocking(true).unwrap());
        while !open.is_empty() {
            let watch = |server: &TcpStream| libc::pollfd {
                fd: server.as_raw_fd(),
                events: libc::POLLIN,
                revents: 0,
            };
            let mut watched = Vec::from_iter(open.iter().map(watch));
            // SAFETY: the length is the array's.
            assert!(unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as _, 120_000) } > 0);
            open.retain_mut(|server| match server.read(&mut [0; 8]) {
                Ok(0) => false,
                Ok(_) => (sleep(WORK_MS), put(server, 8), true).2,
                Err(_) => true,
            });
        }
        report_times("loop", port, clients.into_iter().flat_map(|client| client.join().unwrap()));
    });
}

/// Traffic that is no series of answered requests. It ends with three requests unanswered.
pub fn oddities() {
    let (server, client, port) = connection();
    thread::scope(|scope| {
        scope.spawn(|| {
            while take(&server, 8) {
                sleep(2);
                put(&server, 8);
            }
        });
        put(&client, 8);
        (0..30).for_each(|_| _ = (put(&client, 8), take(&client, 8)));
        take(&client, 8);
        drop(client);
    });
    report("pipelined", port, []);

    let (server, client, port) = connection();
    put(&client, 8);
    take(&server, 8);
    (0..30).for_each(|_| _ = (sleep(3), put(&server, 40), take(&client, 40)));
    report("stream", port, []);

    // A goodbye that has been read and closed, on a socket whose close makes no event.
    let listener = UnixListener::bind("goodbye.sock").unwrap();
    put(UnixStream::connect("goodbye.sock").unwrap(), 5);
    take(listener.accept().unwrap().0, 5);

    let listener = UnixListener::bind("hung.sock").unwrap();
    let unix_client = UnixStream::connect("hung.sock").unwrap();
    let unix_server = listener.accept().unwrap().0;
    put(&unix_client, 8);
    take(&unix_server, 8);
    let (_server, client, port) = connection();
    put(&client, 8);
    report("unread", port, []);
    let (_listener, port) = listen();
    let client = connect(port);
    put(&client, 8);
    report("unaccepted", port, []);
    println!("hung");
    io::stdin().read_line(&mut String::new()).unwrap();
}

/// The kernel's count of the segments that the socket has sent again.
fn retransmits(socket: &TcpStream) -> u128 {
    // SAFETY: the struct is plain integers, and the length is its own.
    unsafe {
        let (mut info, mut len) =
            (std::mem::zeroed::<libc::tcp_info>(), size_of::<libc::tcp_info>() as u32);
        let (fd, buffer) = (socket.as_raw_fd(), (&raw mut info).cast());
        assert_eq!(
            libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, buffer, &raw mut len),
            0
        );
        info.tcpi_total_retrans.into()
    }
}

/// Has a socket filter drop every packet for the socket, or none.
fn set_dropping(socket: &impl AsRawFd, drops: bool) {
    const RETURN: u16 = 0x06;
    let mut code =
        libc::sock_filter { code: RETURN, jt: 0, jf: 0, k: if drops { 0 } else { u32::MAX } };
    let (fd, program) = (socket.as_raw_fd(), libc::sock_fprog { len: 1, filter: &raw mut code });
    let (value, len) = ((&raw const program).cast(), size_of_val(&program) as u32);
    // SAFETY: the program and its one instruction outlive the call.
    let result =
        unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, value, len) };
    assert_eq!(result, 0);
}

/// Plants each hold-up, all at once.
pub fn holdups() {
    thread::scope(|scope| {
        for is_servers in [true, false] {
            scope.spawn(move || nagle(is_servers));
        }
        scope.spawn(|| {
            let (server, client, port) = connection();
            // The census has to find the socket before it is known to be traced.
            sleep(600);
            set_dropping(&server, true);
            put(&client, 8);
            while retransmits(&client) == 0 {
                sleep(10);
            }
            set_dropping(&server, false);
            take(&server, 8);
            put(&server, 8);
            take(&client, 8);
            report("lossy", port, [retransmits(&client)]);
        });
        scope.spawn(|| {
            let (listener, port) = listen();
            set_dropping(&listener, true);
            thread::scope(|scope| {
                scope.spawn(|| (sleep(700), set_dropping(&listener, false)));
                report("lost-syn", port, [retransmits(&connect(port))]);
            });
        });
        scope.spawn(|| {
            let (listener, port) = listen();
            // SAFETY: the call takes no pointer.
            assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), 0) }, 0);
            let _first = connect(port);
            sleep(300);
            thread::scope(|scope| {
                scope.spawn(|| (sleep(700), listener.accept()));
                report("full", port, [retransmits(&connect(port))]);
            });
        });
    });
}

/// Two threads each make `count` connections, use them once, and close both ends.
pub fn closes(count: u64) {
    let connect_and_close = || {
        let (listener, port) = listen();
        for _ in 0..count {
            let (client, server) = (connect(port), listener.accept().unwrap().0);
            put(&client, 8);
            take(&server, 8);
        }
    };
    thread::scope(|scope| _ = [(); 2].map(|()| scope.spawn(connect_and_close)));
}

/// One end writes its message in two parts, and the other waits for both.
fn nagle(is_servers: bool) {
    let (server, client, port) = connection();
    let put_from = |end: &TcpStream, has_parts: bool| match has_parts {
        true => (0..2).for_each(|_| put(end, 4)),
        false => put(end, 8),
    };
    (if is_servers { &server } else { &client }).set_nodelay(false).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            while take(&server, 8) {
                put_from(&server, is_servers);
            }
        });
        let times = Vec::from_iter(
            (0..25).map(|_| timed(|| (put_from(&client, !is_servers), take(&client, 8)).1)),
        );
        report_times(if is_servers { "nagle-server" } else { "nagle-client" }, port, times);
        drop(client);
    });
}
