//! A deadlock that is in place before a tracer arrives.

use std::{sync::Barrier, thread};

static mut MUTEXES: [libc::pthread_mutex_t; 2] = [libc::PTHREAD_MUTEX_INITIALIZER; 2];

/// Two threads each hold one mutex and wait for the other, for ever.
pub fn run() {
    static BOTH_HOLD: Barrier = Barrier::new(2);
    let cross = |own: usize| {
        // SAFETY: the mutexes are initialised, never move, and are used only through the C library.
        let lock = |index: usize| unsafe { libc::pthread_mutex_lock(&raw mut MUTEXES[index]) };
        lock(own);
        if BOTH_HOLD.wait().is_leader() {
            println!("ready");
        }
        lock(1 - own);
    };
    thread::spawn(move || cross(0));
    cross(1);
}
