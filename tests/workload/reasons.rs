//! Waits whose reason in the kernel is known.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    ptr, slice,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::support::{named, raw, spin, tid};

const PAGE: usize = 4096;
const MB: usize = 1 << 20;

fn open(path: &str, flags: i32) -> File {
    let mut options = File::options();
    options.read(true).write(true).create(true).custom_flags(flags).open(path).unwrap()
}

/// Fresh memory, or all of `file`. It is never unmapped.
fn map(len: usize, file: Option<&File>) -> &'static mut [u8] {
    let (flags, fd) = file.map_or((libc::MAP_ANONYMOUS, -1), |file| (0, file.as_raw_fd()));
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the mapping is new and private, and nothing shortens the file.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), len, access, libc::MAP_PRIVATE | flags, fd, 0);
        assert_ne!(start, libc::MAP_FAILED);
        libc::madvise(start, len, libc::MADV_NOHUGEPAGE);
        libc::madvise(
            start,
            len,
            if file.is_some() { libc::MADV_RANDOM } else { libc::MADV_NORMAL },
        );
        slice::from_raw_parts_mut(start.cast(), len)
    }
}

/// Starts a thread, and returns its id once it sleeps in the syscall `nr`.
fn sleeper(name: &str, nr: i64, wait: impl FnOnce() + Send + 'static) -> i64 {
    let (sender, receiver) = mpsc::channel();
    named(name, move || {
        sender.send(tid()).unwrap();
        wait();
    });
    let (tid, start) = (receiver.recv().unwrap(), Instant::now());
    let path = format!("/proc/self/task/{tid}/syscall");
    while !fs::read_to_string(&path).unwrap().starts_with(&format!("{nr} ")) {
        assert!(start.elapsed() < Duration::from_secs(60), "{name} does not sleep");
        thread::sleep(Duration::from_millis(5));
    }
    tid
}

fn flock(file: &File) {
    assert_eq!(raw(libc::SYS_flock, [file.as_raw_fd().into(), libc::LOCK_EX.into(), 0]), 0);
}

/// Locks the byte at `start`.
fn fcntl(file: &File, command: i32, start: i64) {
    let (l_type, l_whence) = (libc::F_WRLCK as i16, libc::SEEK_SET as i16);
    let lock = libc::flock { l_type, l_whence, l_start: start, l_len: 1, l_pid: 0 };
    let args = [file.as_raw_fd().into(), command.into(), &raw const lock as i64];
    assert_eq!(raw(libc::SYS_fcntl, args), 0);
}

/// A page whose first use sleeps until the process ends, since nobody answers its userfaultfd.
fn missing_page() -> &'static [u8] {
    const API: (i64, u64) = (0xc018_aa3f, 0xaa);
    const REGISTER: (i64, u64) = (0xc020_aa00, 1);
    let (fd, page) = (raw(libc::SYS_userfaultfd, [0; 3]), map(PAGE, None));
    let (mut api, mut range) = ([API.1, 0, 0], [page.as_ptr() as u64, PAGE as u64, REGISTER.1, 0]);
    assert_eq!(raw(libc::SYS_ioctl, [fd, API.0, api.as_mut_ptr() as i64]), 0);
    assert_eq!(raw(libc::SYS_ioctl, [fd, REGISTER.0, range.as_mut_ptr() as i64]), 0);
    page
}

/// Holds a lock of each kind until its input ends. Prints the threads that hold the kernel's.
pub fn hold_locks() {
    let files = ["flock", "posix", "ofd"].map(|name| open(name, 0));
    flock(&files[0]);
    fcntl(&files[1], libc::F_SETLK, 1);
    fcntl(&files[2], libc::F_OFD_SETLK, 1);
    // A write keeps its inode's semaphore, or its pipe's mutex, while it copies.
    assert_eq!(
        raw(
            libc::SYS_mknodat,
            [libc::AT_FDCWD.into(), c"mutex".as_ptr() as i64, (libc::S_IFIFO | 0o600).into()]
        ),
        0
    );
    let holders = ["rwsem", "mutex"].map(|name| {
        let (mut file, page) = (open(name, 0), missing_page());
        sleeper(name, libc::SYS_write, move || _ = file.write(page))
    });
    println!("ready");
    _ = io::stdin().read_to_end(&mut Vec::new());
    println!("holders {} {}", holders[0], holders[1]);
}

/// Holds another byte of the file that [`hold_locks`] has a POSIX lock on.
pub fn hold_other_byte() {
    let file = open("posix", 0);
    fcntl(&file, libc::F_SETLK, 0);
    println!("ready");
    _ = io::stdin().read_to_end(&mut Vec::new());
}

/// For each line of input, starts a thread for each lock. Its name is the line and the lock's file.
pub fn want_locks() {
    for line in io::stdin().lines().map(Result::unwrap) {
        let want = |name: &'static str, nr, wait: fn(&File)| {
            sleeper(&format!("{line}-{name}"), nr, move || wait(&open(name, 0)));
        };
        want("flock", libc::SYS_flock, flock);
        want("passed", libc::SYS_flock, flock);
        want("posix", libc::SYS_fcntl, |file| fcntl(file, libc::F_SETLKW, 1));
        want("ofd", libc::SYS_fcntl, |file| fcntl(file, libc::F_OFD_SETLKW, 1));
        want("rwsem", libc::SYS_pwrite64, |file| _ = file.write_at(b"x", 0));
        want("mutex", libc::SYS_openat, |_| {});
        println!("waiting");
    }
}

/// A file on disk and in no cache.
fn cold_file(path: &str, len: usize) -> File {
    let mut file = open(path, 0);
    file.write_all(&vec![1; len]).unwrap();
    file.sync_all().unwrap();
    // SAFETY: it takes no pointer.
    unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    file
}

fn touch(memory: &mut [u8]) {
    memory
        .chunks_mut(PAGE)
        .for_each(|page| page[0] = std::hint::black_box(page[0]).wrapping_add(1));
}

/// Keeps a queue of direct reads on a block device until its input ends.
pub fn crowd_disk(path: &str) {
    for _ in 0..8 {
        let disk = File::options().read(true).custom_flags(libc::O_DIRECT).open(path).unwrap();
        named("reader", move || {
            let buffer = map(MB / 4, None);
            while disk.read_at(buffer, 0).is_ok() {}
        });
    }
    println!("ready");
    _ = io::stdin().read_to_end(&mut Vec::new());
}

/// Joins `cgroup`, and waits as `name` says in a thread of that name. Its file has that name too.
pub fn plant(name: &str, cgroup: &str) {
    // An emulated disk may answer before the thread sleeps, until QEMU's limit on its rate applies.
    let count = if matches!(name, "append" | "o-sync" | "crowded") { 20 } else { 120 };
    let (block, pages) = (map(PAGE, None), (0..count).map(|page| (page * PAGE) as u64));
    touch(block);
    // The file is made in this thread, so that the other has only the waits that are planted.
    let file = match name {
        "overwrite" | "cold-read" | "fault" => cold_file(name, MB),
        "direct-read" | "crowded" | "direct-write" | "held-write" => {
            cold_file(name, MB);
            open(name, libc::O_DIRECT)
        }
        "o-sync" => open(name, libc::O_SYNC),
        _ => open(name, 0),
    };
    fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
    let kind = name.to_owned();
    let wait = move || match kind.as_str() {
        "append" | "overwrite" => pages.for_each(|at| {
            file.write_all_at(block, at).unwrap();
            file.sync_data().unwrap();
        }),
        "o-sync" | "direct-write" => pages.for_each(|at| file.write_all_at(block, at).unwrap()),
        "held-write" => file.write_all_at(map(MB, None), 0).unwrap(),
        "cold-read" | "direct-read" | "crowded" => {
            pages.rev().for_each(|at| file.read_exact_at(block, at * 2).unwrap())
        }
        "fault" => touch(map(MB / 2, Some(&file))),
        "dirty" => (0..4).for_each(|at| file.write_all_at(&vec![1; MB], (at * MB) as u64).unwrap()),
        "over-high" | "reclaiming" => touch(map(8 * MB + MB / 2, None)),
        "over-max" => {
            let memory = map(11 * MB, None);
            (0..2).for_each(|_| touch(memory));
        }
        // The kernel gives up on huge pages only after it has tried to reclaim.
        "short" => ["99999", "0"].into_iter().for_each(|pages| {
            fs::write("/proc/sys/vm/nr_hugepages", pages).unwrap();
        }),
        "quota" => spin(500),
        "frozen" | "was-frozen" => {
            println!("ready");
            _ = io::stdin().read_to_end(&mut Vec::new());
        }
        other => panic!("no wait is called {other}"),
    };
    named(name, wait).join().unwrap();
}
