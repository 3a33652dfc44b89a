//! Threads that wait for each other's locks, glibc's and Rust's.

use std::{
    cell::UnsafeCell,
    fs,
    hint::black_box,
    ptr::null,
    sync::{self, Barrier, mpsc},
    thread,
    time::{Duration, Instant},
};

use crate::support::{join, named, print_time_of, tid};

/// One of glibc's objects, all of which start as zeroes.
#[repr(transparent)]
struct Posix<T>(UnsafeCell<T>);

// SAFETY: it is only handed to the functions that are made for sharing it.
unsafe impl<T> Sync for Posix<T> {}

/// Calls a function of glibc that must succeed.
macro_rules! call {
    ($function:ident($object:expr $(, $argument:expr)*)) => {
        // SAFETY: the objects are static and of the function's type.
        assert!(unsafe { libc::$function($object.0.get() $(, $argument)*) } <= 0)
    };
}

macro_rules! objects {
    ($($name:ident: $type:ty,)+) => {$(
        #[unsafe(no_mangle)]
        // SAFETY: the types are plain bytes.
        static $name: Posix<$type> = unsafe { std::mem::zeroed() };
    )+};
}

objects! {
    PLANTED: libc::pthread_mutex_t,
    FORKS: [libc::pthread_mutex_t; 3],
    TABLE: libc::pthread_rwlock_t,
    READY: libc::pthread_cond_t,
    TOKENS: libc::sem_t,
    GATE: libc::pthread_barrier_t,
}

#[unsafe(no_mangle)]
static RUSTY: sync::Mutex<()> = sync::Mutex::new(());

fn fork(index: u64) -> &'static Posix<libc::pthread_mutex_t> {
    // SAFETY: `Posix` is transparent, and there are three.
    unsafe { &*FORKS.0.get().cast::<Posix<_>>().add(index as usize % 3) }
}

/// Returns once the kernel shows that thread `tid` sleeps on a futex within `object`.
fn await_sleep<T>(tid: i64, object: &T) {
    let start = std::ptr::from_ref(object) as usize;
    let word = || {
        let call = fs::read_to_string(format!("/proc/self/task/{tid}/syscall")).unwrap();
        let arguments = call.strip_prefix(&format!("{} 0x", libc::SYS_futex))?;
        usize::from_str_radix(arguments.split(' ').next()?, 16).ok()
    };
    while word().is_none_or(|word| word.wrapping_sub(start) >= size_of::<T>()) {
        thread::sleep(Duration::from_millis(1));
    }
}

/// Runs `wait` in a new thread, and `release` 5 ms after that has gone to sleep on `object`.
fn hand_over<T>(object: &T, wait: fn(), release: impl FnOnce()) {
    let (sender, receiver) = mpsc::channel();
    let waiter = named("waiter", move || {
        sender.send(tid()).unwrap();
        let start = Instant::now();
        wait();
        println!("waited {} {}", tid(), start.elapsed().as_nanos());
    });
    await_sleep(receiver.recv().unwrap(), object);
    thread::sleep(Duration::from_millis(5));
    release();
    join([waiter]);
}

#[inline(never)]
fn take_planted() {
    call!(pthread_mutex_lock(PLANTED));
    call!(pthread_mutex_unlock(PLANTED));
}

/// The main thread makes another wait `rounds` times for each of two mutexes.
pub fn planted(rounds: u64) {
    println!("holder {}", tid());
    for _ in 0..rounds {
        call!(pthread_mutex_lock(PLANTED));
        hand_over(&PLANTED, take_planted, || call!(pthread_mutex_unlock(PLANTED)));
    }
    for _ in 0..rounds {
        let guard = RUSTY.lock();
        hand_over(&RUSTY, || drop(RUSTY.lock()), || drop(guard));
    }
}

/// One wait on each other kind of object.
pub fn kinds() {
    println!("holder {}", tid());
    call!(pthread_rwlock_wrlock(TABLE));
    hand_over(
        &TABLE,
        || call!(pthread_rwlock_rdlock(TABLE)),
        || call!(pthread_rwlock_unlock(TABLE)),
    );
    call!(sem_init(TOKENS, 0, 0));
    hand_over(&TOKENS, || call!(sem_wait(TOKENS)), || call!(sem_post(TOKENS)));
    call!(pthread_barrier_init(GATE, null(), 2));
    hand_over(&GATE, || call!(pthread_barrier_wait(GATE)), || call!(pthread_barrier_wait(GATE)));
    let wait = || {
        call!(pthread_mutex_lock(PLANTED));
        call!(pthread_cond_wait(READY, PLANTED.0.get()));
        call!(pthread_mutex_unlock(PLANTED));
    };
    // glibc moves between two futex words.
    (0..2).for_each(|_| hand_over(&READY, wait, || call!(pthread_cond_signal(READY))));
}

#[inline(never)]
fn reach_for(index: u64) {
    call!(pthread_mutex_lock(fork(index)));
}

/// Each of `threads` holds a mutex and wants the next one's.
pub fn deadlock(threads: u64) {
    let (barrier, (sender, receiver)) =
        (&*Box::leak(Box::new(Barrier::new(threads as usize))), mpsc::channel());
    let start = |index| {
        let sender = sender.clone();
        named("diner", move || {
            call!(pthread_mutex_lock(fork(index)));
            sender.send(tid()).unwrap();
            barrier.wait();
            reach_for((index + 1) % threads);
        })
    };
    let diners: Vec<_> = (0..threads).map(start).collect();
    receiver.iter().take(diners.len()).for_each(|diner| await_sleep(diner, &FORKS));
    println!("ready");
    // Until its input ends.
    std::io::read_to_string(std::io::stdin()).unwrap();
}

/// Two threads want each other's mutex, but one gives up after 400 ms.
pub fn long_wait() {
    call!(pthread_mutex_lock(fork(0)));
    let wait = || {
        call!(pthread_mutex_lock(fork(1)));
        call!(pthread_mutex_lock(fork(0)));
    };
    hand_over(fork(0), wait, || {
        let end = std::time::UNIX_EPOCH.elapsed().unwrap() + Duration::from_millis(400);
        let end =
            libc::timespec { tv_sec: end.as_secs() as i64, tv_nsec: end.subsec_nanos().into() };
        // SAFETY: as in `call`.
        let result = unsafe { libc::pthread_mutex_timedlock(fork(1).0.get(), &end) };
        assert_eq!(result, libc::ETIMEDOUT);
        thread::sleep(Duration::from_millis(200));
        call!(pthread_mutex_unlock(fork(0)));
    });
}

pub fn uncontended(pairs: u64) {
    // glibc skips the atomic instructions until there has been a second thread.
    join([named("second", || ())]);
    print_time_of(pairs, take_planted);
}

/// Eight threads each take one mutex `turns` times, and do most of their work while they hold it.
pub fn contended(turns: u64) {
    let work = |steps| (0..steps).for_each(|step: u32| _ = black_box(step));
    let worker = move || {
        for _ in 0..turns {
            call!(pthread_mutex_lock(PLANTED));
            work(4000);
            call!(pthread_mutex_unlock(PLANTED));
            work(2000);
        }
    };
    print_time_of(1, || join((0..8).map(|_| named("worker", worker))));
}
