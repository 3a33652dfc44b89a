//! Syscalls that other tracers have got wrong.

use std::{
    fs,
    io::{Read, Write, pipe},
    os::{fd::AsRawFd, unix::process::CommandExt},
    process::Command,
    thread,
    time::Duration,
};

use rustix::mm::{MapFlags, ProtFlags, mmap};

use crate::support::*;

pub fn signals() {
    handle(libc::SIGUSR1, 0);
    let pid = std::process::id().into();
    (0..100).for_each(|_| _ = raw(libc::SYS_kill, [pid, libc::SIGUSR1.into(), 0]));
}

/// Three pauses that fail with EINTR, and a read that is restarted and so never fails.
pub fn interrupted() {
    let (mut reader, mut writer) = pipe().unwrap();
    let child = fork(|| {
        thread::sleep(Duration::from_millis(600));
        writer.write_all(b"x").unwrap();
    });
    handle(libc::SIGALRM, libc::SA_RESTART);
    alarm_every(30_000);
    (0..3).for_each(|_| assert_eq!(pause(), -1));
    reader.read_exact(&mut [0]).unwrap();
    alarm_every(0);
    wait(child);
}

/// After a long sleep, ten getppid calls that a filter refuses with EPERM.
pub fn seccomp() {
    let step = |code, jt, jf, k| libc::sock_filter { code, jt, jf, k };
    let mut steps = [
        step(0x20, 0, 0, 0),
        step(0x15, 0, 1, libc::SYS_getppid as u32),
        step(0x06, 0, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(0x06, 0, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    assert_eq!(raw(libc::SYS_seccomp, [1, 0, &raw const program as i64]), 0);
    thread::sleep(Duration::from_millis(50));
    (0..10).for_each(|_| assert_eq!(raw(libc::SYS_getppid, [0; 3]), -1));
}

pub fn exec_from_thread() {
    thread::spawn(|| {
        thread::sleep(Duration::from_millis(200));
        let error =
            Command::new(std::env::current_exe().unwrap()).args(["counted", "1", "7"]).exec();
        panic!("{error}");
    });
    pause();
}

/// Each exec is made by a new thread, which ends the leader and one other.
pub fn exec_chain(left: u64) {
    if left > 0 {
        thread::spawn(pause);
        thread::spawn(move || {
            let words = ["exec-chain", &(left - 1).to_string()];
            panic!("{}", Command::new(std::env::current_exe().unwrap()).args(words).exec());
        });
        pause();
    }
}

/// The main thread exits, and the other then renames it.
pub fn rename_exited() {
    let main = format!("/proc/self/task/{}", std::process::id());
    thread::spawn(move || {
        while !fs::read_to_string(format!("{main}/stat")).unwrap().contains(") Z ") {
            thread::yield_now();
        }
        fs::write(format!("{main}/comm"), "exited").unwrap();
    });
    raw(libc::SYS_exit, [0; 3]);
}

pub fn forks() {
    (0..100).for_each(|_| wait(fork(|| ())));
}

pub fn new_numbers() {
    for nr in [libc::SYS_clone3, libc::SYS_futex_waitv, 9999, -5] {
        assert_eq!(raw(nr, [0; 3]), -1);
    }
}

/// A path on a page that has not been touched, a long one, an unreadable one, and a secret in a
/// buffer. It works in the current folder.
pub fn paths() {
    fs::write("page", b"/on/a/cold/page\0").unwrap();
    let file = fs::File::open("page").unwrap();
    // SAFETY: the kernel picks the address.
    let page =
        unsafe { mmap(std::ptr::null_mut(), 4096, ProtFlags::READ, MapFlags::PRIVATE, &file, 0) };
    raw(libc::SYS_chdir, [page.unwrap() as i64, 0, 0]);
    _ = fs::remove_dir("/x".repeat(200));
    raw(libc::SYS_chdir, [1, 0, 0]);
    _ = fs::rename("old \"name\"\n", "new");
    let secret = "top secret";
    raw(libc::SYS_write, [file.as_raw_fd().into(), secret.as_ptr() as i64, secret.len() as i64]);
}
