//! Stalls that happen on request.

use std::{
    fs::File,
    io::{Write, stdin},
    sync::{Barrier, Condvar, Mutex},
    thread::sleep,
    time::{Duration, Instant},
};

use crate::support::*;

/// For each line of input: 77 calls of getppid, then a wait for a file lock whose holder spins.
pub fn planted() {
    println!("ready");
    for _ in stdin().lines() {
        let [held, wanted] = [(); 2].map(|()| File::create("lock").unwrap());
        (0..77).for_each(|_| getppid());
        join([named("victim", move || {
            held.lock().unwrap();
            let holder = named("holder", move || {
                spin(600);
                held.unlock().unwrap();
            });
            let start = Instant::now();
            wanted.lock().unwrap();
            println!("waited {} {}", tid(), start.elapsed().as_nanos());
            join([holder]);
        })]);
    }
}

static mut MUTEXES: [libc::pthread_mutex_t; 2] = [libc::PTHREAD_MUTEX_INITIALIZER; 2];

fn on_mutex(index: usize, call: unsafe extern "C" fn(*mut libc::pthread_mutex_t) -> i32) {
    // SAFETY: the mutex is initialised, and only the C library touches it.
    assert_eq!(unsafe { call(&raw mut MUTEXES[index]) }, 0);
}

/// Two threads idle, on a condition variable and in a join. For each line of input, `victim` waits
/// for a mutex. Its holder spins and lets go, or after `deadlock` waits for the victim's.
pub fn locks() {
    static TURN: Barrier = Barrier::new(2);
    let idler = named("idler", || drop(Condvar::new().wait(Mutex::new(()).lock().unwrap())));
    named("joiner", || join([idler]));
    println!("ready");
    for line in stdin().lines() {
        let deadlocks = line.unwrap() == "deadlock";
        named("holder", move || {
            on_mutex(0, libc::pthread_mutex_lock);
            TURN.wait();
            spin(600);
            if deadlocks {
                on_mutex(1, libc::pthread_mutex_lock);
            }
            on_mutex(0, libc::pthread_mutex_unlock);
        });
        named("victim", || {
            on_mutex(1, libc::pthread_mutex_lock);
            TURN.wait();
            on_mutex(0, libc::pthread_mutex_lock);
            [0, 1].into_iter().for_each(|index| on_mutex(index, libc::pthread_mutex_unlock));
        });
    }
}

/// The main thread waits for a mutex whose holder sleeps.
pub fn behind_a_sleeper() {
    static TAKEN: Barrier = Barrier::new(2);
    named("holder", || {
        on_mutex(0, libc::pthread_mutex_lock);
        TAKEN.wait();
        sleep(Duration::from_secs(3));
        on_mutex(0, libc::pthread_mutex_unlock);
    });
    TAKEN.wait();
    on_mutex(0, libc::pthread_mutex_lock);
}

/// Makes each of many small writes durable.
pub fn sync_each_write(path: &str) {
    let mut file = File::create(path).unwrap();
    (0..200).for_each(|_| file.write_all(&[1; 4096]).and_then(|()| file.sync_all()).unwrap());
}
