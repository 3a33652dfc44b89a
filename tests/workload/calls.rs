//! Known numbers of ordinary syscalls.

use std::{
    ffi::CString,
    io::{Write, stdin},
    thread,
    time::{Duration, Instant},
};

use rustix::thread::sched_setaffinity;

use crate::support::*;

pub fn timed_loop(calls: u64) {
    pin();
    print_time_of(calls, getppid);
}

/// Work that keeps to registers, so that little but a tracer changes its time.
pub fn timed_work(rounds: u64) {
    pin();
    let mut state = 3u64;
    print_time_of(rounds, || {
        state = (0..100_000).fold(std::hint::black_box(state), |x, _| x.wrapping_mul(x) ^ x >> 7)
    });
}

/// Thread `n`, from 1, makes `n * calls` calls.
pub fn counted(threads: u64, calls: u64) {
    join((1..=threads).map(|n| {
        named(&format!("counter-{n}"), move || {
            (0..n * calls).for_each(|_| getppid());
            println!("counted {} {}", tid(), n * calls);
        })
    }));
}

/// Makes as many calls as each line of its input asks for, while a second thread sleeps.
pub fn on_request() {
    let (started, wait) = std::sync::mpsc::channel();
    named("dormant", move || {
        started.send(()).unwrap();
        thread::sleep(Duration::from_secs(3600));
    });
    wait.recv().unwrap();
    println!("ready");
    for line in stdin().lines() {
        (0..line.unwrap().parse().unwrap()).for_each(|_: u64| getppid());
        println!("done");
    }
}

/// Eight threads on one CPU pass their own id, under a fast timer.
pub fn own_ids(calls: u64) {
    pin();
    handle(libc::SIGALRM, libc::SA_RESTART);
    alarm_every(500);
    join((0..8).map(|_| {
        thread::spawn(move || {
            let tid = tid();
            (0..calls).for_each(|_| _ = raw(libc::SYS_getsid, [tid, 0, 0]));
        })
    }));
    alarm_every(0);
}

/// Numbers its calls, and moves to another CPU every few of them.
pub fn numbered(calls: u64) {
    let cpus = allowed_cpus();
    for number in 0..calls {
        if number % 10 == 0 {
            sched_setaffinity(None, &only(cpus[number as usize / 10 % cpus.len()])).unwrap();
        }
        raw(libc::SYS_lseek, [-1, number as i64, 0]);
    }
}

pub fn names() {
    let names: [&[u8]; 6] =
        [b"a\xffb", b"half\xe2\x82", b"\x1b[31mred", b"two\nlines", b"a) b", b"x;y"];
    join(names.map(|name| {
        thread::spawn(move || {
            rustix::thread::set_name(&CString::new(name).unwrap()).unwrap();
            getppid();
            thread::sleep(Duration::from_millis(1));
            println!("named {}", tid());
        })
    }));
}

/// Short-lived threads, one after another, each with one getppid.
pub fn churn(threads: u64) {
    (0..threads).for_each(|_| join([thread::spawn(getppid)]));
}

/// Makes `count` writes at `rate` a second, and one more to report how long they took.
pub fn paced_writes(rate: u64, count: u64) {
    let (mut sink, start) = (std::fs::File::create("/dev/null").unwrap(), Instant::now());
    for n in 0..count {
        let due = Duration::from_nanos(n * 1_000_000_000 / rate);
        thread::sleep(due.saturating_sub(start.elapsed()));
        sink.write_all(&[0; 100][..50 + n as usize % 50]).unwrap();
    }
    println!("ns {}", start.elapsed().as_nanos());
}

pub fn naps(count: u64) {
    (0..count).for_each(|_| thread::sleep(Duration::from_micros(50)));
}
