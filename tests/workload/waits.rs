//! Threads that each wait in one way, on FIFOs in the working directory that are named after them.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    os::fd::{AsRawFd, IntoRawFd, RawFd},
    ptr::null_mut,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{CWD, FileType, Mode, mknodat};

use crate::support::{join, named, raw, spin, tid};

/// Longer than any test.
const HOUR_MS: i32 = 3_600_000;

fn make_fifo(name: &str) {
    mknodat(CWD, name, FileType::Fifo, Mode::RWXU, 0).unwrap();
}

/// It is open for writing too, so it is never at its end.
fn fifo(name: &str) -> File {
    make_fifo(name);
    File::options().read(true).write(true).open(name).unwrap()
}

fn epoll(descriptors: &[RawFd]) -> RawFd {
    let epoll = raw(libc::SYS_epoll_create1, [0; 3]) as RawFd;
    for &fd in descriptors {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: 0 };
        // SAFETY: the event is valid for the call.
        assert_eq!(unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd, &mut event) }, 0);
    }
    epoll
}

#[inline(never)]
fn wait_in_epoll(epoll: RawFd, timeout_ms: i32) {
    let mut event = libc::epoll_event { events: 0, u64: 0 };
    // SAFETY: there is room for the one event. A stop interrupts the call.
    while unsafe { libc::epoll_wait(epoll, &mut event, 1, timeout_ms) } < 0 {}
}

#[inline(never)]
fn wait_in_poll(descriptors: &[RawFd], timeout_ms: i32) {
    let entry = |&fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
    let mut entries = Vec::from_iter(descriptors.iter().map(entry));
    // SAFETY: the list has that many entries.
    assert!(unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, timeout_ms) } >= 0);
}

#[inline(never)]
fn wait_in_select(descriptors: &[RawFd]) {
    // SAFETY: a set starts as zeroes, and has room for these few descriptors.
    unsafe {
        let mut set: libc::fd_set = std::mem::zeroed();
        descriptors.iter().for_each(|&fd| libc::FD_SET(fd, &mut set));
        let count = descriptors.iter().max().unwrap() + 1;
        assert_eq!(libc::select(count, &mut set, null_mut(), null_mut(), null_mut()), 1);
    }
}

/// A thread that waits again whenever it has been woken.
struct Sleeper {
    tid: i64,
    wake: Box<dyn Fn()>,
    woken: mpsc::Receiver<i64>,
}

impl Sleeper {
    fn start(
        name: &str,
        mut wait: impl FnMut() + Send + 'static,
        wake: impl Fn() + 'static,
    ) -> Self {
        let (sender, woken) = mpsc::channel();
        named(name, move || {
            while sender.send(tid()).is_ok() {
                wait();
            }
        });
        Self { tid: woken.recv().unwrap(), wake: Box::new(wake), woken }
    }

    /// It is woken through its own FIFO, which lies among `others` in the list that `prepare` gets.
    fn on_fifo<W: FnMut() + Send + 'static>(
        name: &str,
        others: &[RawFd],
        prepare: impl FnOnce(Vec<RawFd>) -> W,
    ) -> Self {
        let mut own = fifo(name);
        let (writer, mut descriptors) = (own.try_clone().unwrap(), others.to_vec());
        descriptors.insert(others.len() / 2, own.as_raw_fd());
        let mut until_ready = prepare(descriptors);
        let wait = move || {
            until_ready();
            own.read_exact(&mut [0]).unwrap();
        };
        Self::start(name, wait, move || (&writer).write_all(b"!").unwrap())
    }

    /// The kernel shows a thread's call only once that thread is off its CPU.
    fn await_sleep(&self) {
        let call = format!("/proc/self/task/{}/syscall", self.tid);
        while fs::read_to_string(&call).unwrap().starts_with("running") {
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Each line of input wakes every thread once, but for two whose waits keep timing out.
pub fn sleepers() {
    let idle = Vec::from_iter((0..200).map(|at| fifo(&format!("idle{at}")).into_raw_fd()));
    let few = &idle[..2];
    let in_epoll = |epoll| move || wait_in_epoll(epoll, -1);
    let in_poll = |all: Vec<_>| move || wait_in_poll(&all, HOUR_MS);
    make_fifo("open");
    let open_to_write = || drop(File::options().write(true).open("open").unwrap());
    let sleepers = [
        Sleeper::on_fifo("read", &[], |_| || ()),
        Sleeper::on_fifo("epoll", few, |all| in_epoll(epoll(&all))),
        Sleeper::on_fifo("nested", few, |all| in_epoll(epoll(&[epoll(&all)]))),
        Sleeper::on_fifo("poll", few, in_poll),
        Sleeper::on_fifo("long-poll", &idle, in_poll),
        Sleeper::on_fifo("select", few, |all| move || wait_in_select(&all)),
        Sleeper::start(
            "open",
            || {
                // Once the writer has gone, the next open blocks.
                File::open("open").unwrap().read_to_end(&mut Vec::new()).unwrap();
            },
            open_to_write,
        ),
    ];

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let _accepted = listener.accept().unwrap();
    let sockets = [listener.as_raw_fd(), client.as_raw_fd()];
    let many = epoll(&[&sockets[..], &idle[..20]].concat());
    named("epoll-timeouts", move || {
        loop {
            wait_in_epoll(many, 150)
        }
    });
    named("poll-timeouts", move || {
        loop {
            wait_in_poll(&sockets, 20)
        }
    });

    sleepers.iter().for_each(Sleeper::await_sleep);
    println!("ready");
    for _ in io::stdin().lines() {
        for sleeper in &sleepers {
            sleeper.await_sleep();
            (sleeper.wake)();
            sleeper.woken.recv().unwrap();
            sleeper.await_sleep();
        }
        println!("done");
    }
    std::process::exit(0);
}

/// One thread each spends `ms` milliseconds in its own code, in `read`, and in page faults.
pub fn busy(ms: u64) {
    let repeat = move |mut work: Box<dyn FnMut() + Send>| {
        move || {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(ms) {
                work();
            }
        }
    };
    let (mut zeroes, mut buffer) = (File::open("/dev/zero").unwrap(), vec![0; 1 << 20]);
    // The C library maps each allocation of this size anew.
    let touch_new_pages = || {
        let mut memory = vec![0u8; 40 << 20];
        memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        std::hint::black_box(memory);
    };
    join([
        named("user", move || spin(ms)),
        named("reads", repeat(Box::new(move || zeroes.read_exact(&mut buffer).unwrap()))),
        named("faults", repeat(Box::new(touch_new_pages))),
    ]);
}
