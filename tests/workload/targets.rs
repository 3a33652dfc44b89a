//! Targets for `why`, `dump` and `-p`, and known amounts of I/O for `report files`.

use std::{
    fs::{self, File},
    io::{self, Read, Write, pipe, stdin},
    net::{TcpListener, TcpStream},
    os::unix::fs::symlink,
    thread::sleep,
    time::Duration,
};

use crate::support::*;

/// Writes 7000 bytes to `data` in 1000 calls, reads them through a link and copies them, and fails
/// five times to open `missing`. Then 300 bytes go through a pipe, and 33 over a connection.
pub fn known_io() {
    let mut data = File::create("data").unwrap();
    (0..1000).for_each(|_| data.write_all(b"1234567").unwrap());
    symlink("data", "link").unwrap();
    assert_eq!(fs::read("link").unwrap().len(), 7000);
    fs::copy("data", "copy").unwrap();
    (0..5).for_each(|_| _ = File::open("missing").unwrap_err());

    let (mut reader, mut writer) = pipe().unwrap();
    writer.write_all(&[0; 300]).unwrap();
    reader.read_exact(&mut [0; 300]).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let child = fork(|| {
        let mut server = listener.accept().unwrap().0;
        sleep(Duration::from_millis(200));
        server.write_all(&[0; 33]).unwrap();
    });
    let mut client = TcpStream::connect(address).unwrap();
    io::copy(&mut client, &mut io::sink()).unwrap();
    wait(child);
    println!("ports {} {}", client.local_addr().unwrap().port(), address.port());
}

/// Writes a byte at a time to /dev/null, until its input ends.
pub fn tiny_writes() {
    let mut null = File::create("/dev/null").unwrap();
    named("writer", move || {
        loop {
            null.write_all(b"x").unwrap();
        }
    });
    println!("ready");
    stdin().lines().for_each(drop);
}

/// Its child starts a further process every 5 ms, 400 at most. All end with its input.
pub fn family() {
    let linger = || stdin().lines().for_each(drop);
    wait(fork(|| {
        for count in 0..400 {
            fork(linger);
            if count == 3 {
                println!("ready");
            }
            sleep(Duration::from_millis(5));
        }
        linger();
    }));
}

/// A small service with a fault: every request needs a mutex that another thread holds while it sleeps.
pub fn shop() {
    static mut PRICE_LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
    #[inline(never)]
    fn with_prices(work: impl FnOnce()) {
        // SAFETY: the mutex is initialised, and only the C library touches it.
        unsafe { libc::pthread_mutex_lock(&raw mut PRICE_LOCK) };
        work();
        // SAFETY: as above, and this thread holds it.
        unsafe { libc::pthread_mutex_unlock(&raw mut PRICE_LOCK) };
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let customer = fork(|| {
        rustix::thread::set_name(c"customer").unwrap();
        let mut shop = TcpStream::connect(address).unwrap();
        for _ in 0..30 {
            sleep(Duration::from_millis(10));
            shop.write_all(b"?").and_then(|()| shop.read_exact(&mut [0])).unwrap();
        }
    });
    named("refresher", || {
        loop {
            with_prices(|| sleep(Duration::from_millis(50)));
            sleep(Duration::from_millis(2));
        }
    });
    let mut connection = listener.accept().unwrap().0;
    while connection.read_exact(&mut [0]).is_ok() {
        with_prices(|| ());
        connection.write_all(b"!").unwrap();
    }
    wait(customer);
}
