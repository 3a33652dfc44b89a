//! What the workloads share.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// Makes a syscall with no help from libc's wrappers. A pointer among `args` must be valid.
pub fn raw(nr: i64, [a, b, c]: [i64; 3]) -> i64 {
    // SAFETY: the callers pass only numbers, and pointers to memory that they own.
    unsafe { libc::syscall(nr, a, b, c, 0i64, 0i64, 0i64) }
}

/// Waits for a signal's handler. arm64 has no `pause`, and its C library calls `ppoll`.
pub fn pause() -> i32 {
    // SAFETY: it takes nothing.
    unsafe { libc::pause() }
}

pub fn getppid() {
    raw(libc::SYS_getppid, [0; 3]);
}

pub fn tid() -> i64 {
    raw(libc::SYS_gettid, [0; 3])
}

pub fn allowed_cpus() -> Vec<usize> {
    let allowed = sched_getaffinity(None).unwrap();
    (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect()
}

pub fn only(cpu: usize) -> CpuSet {
    let mut set = CpuSet::new();
    set.set(cpu);
    set
}

/// Keeps this thread, and those that it starts, on one CPU.
pub fn pin() {
    sched_setaffinity(None, &only(*allowed_cpus().last().unwrap())).unwrap();
}

#[inline(never)]
pub fn spin(ms: u64) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(ms) {
        (0..20_000).for_each(|step| _ = std::hint::black_box(step));
    }
}

pub fn named(name: &str, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    thread::Builder::new().name(name.into()).spawn(work).unwrap()
}

pub fn join(threads: impl IntoIterator<Item = JoinHandle<()>>) {
    let threads: Vec<_> = threads.into_iter().collect();
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Runs `work` in a child process. The caller has no other thread.
pub fn fork(work: impl FnOnce()) -> i64 {
    // SAFETY: with one thread, the child may do anything that the parent could.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        work();
        raw(libc::SYS_exit_group, [0; 3]);
    }
    pid.into()
}

#[inline(never)]
pub fn wait(pid: i64) {
    assert_eq!(raw(libc::SYS_wait4, [pid, 0, 0]), pid);
}

/// Gives `signal` a handler that does nothing.
pub fn handle(signal: i32, flags: i32) {
    extern "C" fn nothing(_: i32) {}
    // SAFETY: the struct is plain integers, and the handler is safe at any moment.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (nothing as *const () as usize, flags);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

/// Sends this process SIGALRM every `us` microseconds; 0 stops that.
pub fn alarm_every(us: i64) {
    let times = [0, us, 0, us];
    assert_eq!(raw(libc::SYS_setitimer, [libc::ITIMER_REAL.into(), times.as_ptr() as i64, 0]), 0);
}

pub fn print_time_of(repetitions: u64, mut each: impl FnMut()) {
    let start = Instant::now();
    (0..repetitions).for_each(|_| each());
    println!("ns_each {:.1}", start.elapsed().as_nanos() as f64 / repetitions as f64);
}
