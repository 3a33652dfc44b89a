//! Stalls that happen on request.

use std::{fs::File, io::stdin, time::Instant};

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
