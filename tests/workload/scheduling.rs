//! Known patterns of running, waiting and waking.

use std::{
    ffi::CStr,
    fs,
    io::{Read, Write, pipe},
    net::{TcpListener, TcpStream},
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
        mpsc::channel,
    },
    thread,
    time::Duration,
};

use rustix::{
    thread::{futex, sched_setaffinity, set_name},
    time::{ClockId, clock_gettime},
};

use crate::support::*;

/// Two processes on one CPU pass a byte to and fro.
pub fn ping_pong(trips: u64) {
    pin();
    let ((mut there, mut ping), (mut back, mut pong)) = (pipe().unwrap(), pipe().unwrap());
    let child = fork(|| {
        for _ in 0..trips {
            there.read_exact(&mut [0]).and_then(|()| pong.write_all(b"x")).unwrap();
        }
    });
    print_time_of(trips, || ping.write_all(b"x").and_then(|()| back.read_exact(&mut [0])).unwrap());
    wait(child);
}

/// Prints the kernel's own figures for this thread so far.
fn print_accounts(role: &str) {
    let mut usage = [0i64; 18];
    raw(libc::SYS_getrusage, [libc::RUSAGE_THREAD.into(), usage.as_mut_ptr() as i64, 0]);
    let [.., voluntary, forced] = usage;
    let schedstat = fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    let waited = schedstat.split(' ').nth(1).unwrap();
    let ns = |clock| Duration::try_from(clock_gettime(clock)).unwrap().as_nanos();
    let (ran, now) = (ns(ClockId::ThreadCPUTime), ns(ClockId::Monotonic));
    println!("{role} {} {voluntary} {forced} {ran} {waited} {now}", tid());
}

/// Wakes again and again on a CPU that is idle, and does next to nothing.
pub fn bursts(count: u64) {
    pin();
    let sleeper = move || {
        crate::calls::naps(count);
        print_accounts("sleeper");
    };
    join([named("sleeper", sleeper)]);
}

/// Two spinners and a sleeper share a CPU.
pub fn one_cpu(ms: u64) {
    pin();
    let spinner = move || {
        spin(ms);
        print_accounts("spinner");
    };
    let sleeper = move || {
        (0..ms / 10).for_each(|_| thread::sleep(Duration::from_millis(5)));
        print_accounts("sleeper");
    };
    join([named("spinner", spinner), named("spinner", spinner), named("sleeper", sleeper)]);
}

/// The calling thread preempts all ordinary ones from now on. Those that it starts are ordinary.
fn become_urgent() {
    let (policy, priority) = (libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK, 1);
    let request = [0, policy.into(), &raw const priority as i64];
    assert_eq!(raw(libc::SYS_sched_setscheduler, request), 0);
}

/// Two threads on one CPU each start `count` brief ones. One keeps waking and preempting the other.
pub fn births(count: u64) {
    pin();
    let start_one = || join([thread::spawn(|| ())]);
    let urgent = move || {
        become_urgent();
        for _ in 0..count {
            thread::sleep(Duration::from_micros(50));
            start_one();
        }
    };
    let ordinary = move || (0..count).for_each(|_| start_one());
    join([named("urgent", urgent), named("ordinary", ordinary)]);
}

/// Children that all get the id 20000. Where the kernel lets it, the parent takes the CPU from each
/// as it dies, and starts the next before that one has left for good.
pub fn one_id(children: u64) {
    pin();
    become_urgent();
    for _ in 0..children {
        fs::write("/proc/sys/kernel/ns_last_pid", "19999").unwrap();
        wait(fork(getppid));
    }
}

/// Two threads on different CPUs take turns through a futex.
pub fn futexes(turns: u64) {
    static TURN: AtomicU32 = AtomicU32::new(0);
    let cpus = allowed_cpus();
    join([0, 1].map(|side: u32| {
        let cpu = cpus[side as usize % cpus.len()];
        named("player", move || {
            sched_setaffinity(None, &only(cpu)).unwrap();
            for _ in 0..turns {
                while TURN.load(SeqCst) != side {
                    _ = futex::wait(&TURN, futex::Flags::PRIVATE, 1 - side, None);
                }
                TURN.store(1 - side, SeqCst);
                futex::wake(&TURN, futex::Flags::PRIVATE, 1).unwrap();
            }
            println!("player {}", tid());
        })
    }));
}

/// The main thread asks a slow server over loopback.
pub fn tcp() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let server = named("server", move || {
        println!("server {}", tid());
        let mut connection = listener.accept().unwrap().0;
        while connection.read_exact(&mut [0]).is_ok() {
            spin(30);
            connection.write_all(b"x").unwrap();
        }
    });
    for _ in 0..10 {
        client.write_all(b"x").and_then(|()| client.read_exact(&mut [0])).unwrap();
    }
    drop(client);
    join([server]);
}

/// Three processes in a pipeline, of which the middle one is slow.
pub fn pipeline() {
    const ITEMS: usize = 20;
    // In an emulator, starting this program can itself take most of a second.
    let work_ms = if std::env::var_os("KTRAIL_VM").is_some() { 150 } else { 25 };
    let ((mut raw_items, mut source), (mut done_items, mut filter)) =
        (pipe().unwrap(), pipe().unwrap());
    let stage = |name: &CStr, step: &mut dyn FnMut(&mut [u8]) -> std::io::Result<()>| {
        fork(|| {
            set_name(name).unwrap();
            let mut item = vec![0; 32 << 10];
            (0..ITEMS).for_each(|_| step(&mut item).unwrap());
        })
    };
    let stages = [
        stage(c"source", &mut |item| source.write_all(item)),
        stage(c"slow-filter", &mut |item| {
            raw_items.read_exact(item)?;
            spin(work_ms);
            filter.write_all(item)
        }),
        stage(c"sink", &mut |item| done_items.read_exact(item)),
    ];
    stages.into_iter().rev().for_each(wait);
}

/// Most threads wait for work. A line of input makes one hold a lock that another needs.
pub fn stalling_server() {
    static LOCK: Mutex<()> = Mutex::new(());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    named("acceptor", move || _ = listener.accept());
    // SAFETY: the list is empty.
    named("poller", || _ = unsafe { libc::poll(std::ptr::null_mut(), 0, -1) });
    named("janitor", || {
        loop {
            thread::sleep(Duration::from_millis(900))
        }
    });
    let ((to_holder, requests), (to_victim, turns)) = (channel(), channel());
    named("holder", move || {
        for () in requests {
            let _held = LOCK.lock();
            to_victim.send(()).unwrap();
            spin(600);
        }
    });
    named("victim", move || {
        for () in turns {
            drop(LOCK.lock());
            thread::sleep(Duration::from_millis(1));
            println!("done");
        }
    });
    println!("ready");
    std::io::stdin().lines().for_each(|_| to_holder.send(()).unwrap());
}
