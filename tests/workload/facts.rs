//! Cases in which the obvious reading of the kernel's registers or context is wrong.

use std::{
    env,
    fs::{self, File},
    io::Read,
    net::{TcpListener, TcpStream},
    os::{
        fd::AsRawFd,
        unix::{fs::FileExt, net::UnixDatagram},
    },
    ptr::{null, null_mut},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};

use crate::{calls, support::*};

/// `reader` reads a socket while `bystander` writes to a file on the same CPU. `sender` writes two
/// bytes at a time: the first goes at once, and TCP's pacing timer sends the second 20 ms later.
pub fn packets() {
    const ROUNDS: usize = 25;
    static DONE: AtomicBool = AtomicBool::new(false);
    pin();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut server = listener.accept().unwrap().0;
    server.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    client.set_nodelay(true).unwrap();
    let (fd, bytes_a_second) = (client.as_raw_fd(), 50u32);
    // SAFETY: the option is a 32-bit number.
    let set = unsafe {
        let value = (&raw const bytes_a_second).cast();
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_MAX_PACING_RATE, value, 4)
    };
    assert_eq!(set, 0);
    let bystander = named("bystander", || {
        let (file, data) = (File::create("scratch").unwrap(), vec![1; 1 << 20]);
        while !DONE.load(Relaxed) {
            file.write_all_at(&data, 0).unwrap();
        }
    });
    let reader = named("reader", move || {
        println!("reader {}", tid());
        let read = server.read_exact(&mut [0; 2 * ROUNDS]);
        DONE.store(true, Relaxed);
        read.unwrap();
    });
    let sender = named("sender", move || {
        for _ in 0..ROUNDS {
            thread::sleep(Duration::from_millis(60));
            // The standard library would use `sendto`, which only a socket takes.
            (0..2).for_each(|_| assert_eq!(rustix::io::write(&client, b"x"), Ok(1)));
        }
    });
    join([bystander, reader, sender]);
}

/// The server of `on-request`, with an io_uring whose polling worker soon falls asleep.
pub fn with_io_uring() {
    const IORING_SETUP_SQPOLL: u32 = 2;
    // This is `struct io_uring_params`, with `flags` and `sq_thread_idle` set.
    let mut parameters = [0u32; 30];
    (parameters[2], parameters[4]) = (IORING_SETUP_SQPOLL, 1);
    raw(libc::SYS_io_uring_setup, [4, parameters.as_mut_ptr() as i64, 0]);
    calls::on_request();
}

/// Runs this program with `execveat`, by a `path` from its folder, or if that is empty by its own
/// descriptor. The path is on a page that has not been touched, which a probe cannot read.
pub fn exec_at(path: &str) {
    let program = env::current_exe().unwrap();
    let base = if path.is_empty() { &program } else { program.parent().unwrap() };
    fs::write("page", format!("{path}\0")).unwrap();
    let (base, file) = (File::open(base).unwrap(), File::open("page").unwrap());
    let args = [c"workload".as_ptr(), c"spin".as_ptr(), c"0".as_ptr(), null()];
    // SAFETY: the kernel picks the page's address, and the strings and lists are terminated.
    unsafe {
        let page = mmap(null_mut(), 4096, ProtFlags::READ, MapFlags::PRIVATE, &file, 0).unwrap();
        let (fd, no_variables) = (base.as_raw_fd(), &args[3]);
        libc::syscall(libc::SYS_execveat, fd, page, &args, no_variables, libc::AT_EMPTY_PATH);
    }
    panic!("{}", std::io::Error::last_os_error());
}

/// Sends and receives three datagrams in one call each: natively, and on x86-64 also as an i386 program
/// and through `socketcall`. Prints the sum of the lengths that the kernel reports for each call.
pub fn messages() {
    const LENGTHS: [u32; 3] = [1, 20, 300];
    let pair = UnixDatagram::pair().unwrap();
    let [sender, receiver] = [&pair.0, &pair.1].map(|socket| socket.as_raw_fd() as u32);
    let access = ProtFlags::READ | ProtFlags::WRITE;
    let (low, flags) = (0x4000_0000 as *mut _, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE);
    // SAFETY: the mapping is new, and is never unmapped.
    let memory: &mut [u32; 1024] =
        unsafe { &mut *mmap_anonymous(low, 4096, access, flags).unwrap().cast() };
    // The headers start at word 0, the iovecs at 100, socketcall's arguments at 200, data at 256.
    let base = memory.as_ptr() as u32;
    let address = |word: usize| base + 4 * word as u32;
    let mut transfer = |width: usize, scale: u32, call: &dyn Fn() -> i32, fd: u32| {
        memory.fill(0);
        memory[200..203].copy_from_slice(&[fd, base, 3]);
        for (index, length) in LENGTHS.into_iter().enumerate() {
            let (header, iovec) = (8 * width * index, 100 + 2 * width * index);
            (memory[iovec], memory[iovec + width]) = (address(256), length * scale);
            (memory[header + 2 * width], memory[header + 3 * width]) = (address(iovec), 1);
        }
        assert_eq!(call(), 3);
        let memory = std::hint::black_box(&*memory);
        println!("moved {}", (0..3).map(|index| memory[(8 * index + 7) * width]).sum::<u32>());
    };
    for (nr, fd) in [(libc::SYS_sendmmsg, sender), (libc::SYS_recvmmsg, receiver)] {
        transfer(2, 1, &|| raw(nr, [fd.into(), base.into(), 3]) as i32, fd);
    }
    #[cfg(target_arch = "x86_64")]
    for (nr, fd) in [(345, sender), (337, receiver)] {
        transfer(1, 2, &|| crate::machine::call_i386(nr, [fd, base, 3]), fd);
    }
    #[cfg(target_arch = "x86_64")]
    for (operation, fd) in [(20, sender), (19, receiver)] {
        transfer(1, 3, &|| crate::machine::call_i386(102, [operation, address(200), 0]), fd);
    }
}
