//! Descriptors of every sort. Each is shown to the trace by a call of `flistxattr`, and is then
//! printed as the kernel itself describes it.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{self, Read, Write},
    net::{TcpListener, TcpStream, UdpSocket},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            self,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    process,
};

use rustix::{
    fs::{CWD, FileType, MemfdFlags, Mode, memfd_create, mknodat, readlinkat},
    mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change},
    process::{Signal, set_parent_process_death_signal},
};

use crate::support::{fork, raw, wait};

fn show(fd: impl AsFd, truth: impl std::fmt::Display) {
    raw(libc::SYS_flistxattr, [fd.as_fd().as_raw_fd().into(), 0, 0]);
    println!("truth {truth}");
}

/// Makes every sort of name, and `churn` files that each reuse the last one's descriptor.
pub fn names(churn: u64) {
    let links = File::open("/proc/self/fd").unwrap();
    let link = |fd: BorrowedFd| {
        readlinkat(&links, fd.as_raw_fd().to_string(), []).unwrap().into_string().unwrap()
    };
    let file = |fd: BorrowedFd| show(fd, link(fd));
    file(io::stdout().as_fd());
    fs::create_dir_all("a/b").unwrap();
    let moving = File::create("a/b/c").unwrap();
    file(moving.try_clone().unwrap().as_fd());
    file(passed(&moving).as_fd());
    for (from, to) in [("a/b/c", "a/b/d"), ("a", "e"), ("e/b", "f")] {
        fs::rename(from, to).unwrap();
        file(moving.as_fd());
    }
    fs::remove_file("f/d").unwrap();
    file(moving.as_fd());
    mknodat(CWD, "fifo", FileType::Fifo, Mode::RWXU, 0).unwrap();
    file(File::options().read(true).write(true).open("fifo").unwrap().as_fd());
    for path in ["/", "/proc", "/proc/self/stat", "/dev/null", "e"] {
        file(File::open(path).unwrap().as_fd());
    }
    file(memfd_create("memory", MemfdFlags::empty()).unwrap().as_fd());
    for call in [libc::SYS_eventfd2, libc::SYS_epoll_create1, libc::SYS_inotify_init1] {
        // SAFETY: the descriptor is new, and stays open.
        file(unsafe { BorrowedFd::borrow_raw(raw(call, [0; 3]) as i32) });
    }
    for path in ["deep/".repeat(80), format!("{}/", "long".repeat(60)).repeat(10)] {
        fs::create_dir_all(&path).unwrap();
        let directory = File::open(path).unwrap();
        show(&directory, format_args!("cut {}", link(directory.as_fd())));
    }
    sockets();

    // SAFETY: the process has one thread.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
    mount("none", "e", "tmpfs", MountFlags::empty(), None).unwrap();
    for number in 0..churn {
        // The same name in a directory whose dentry and inode take the place of the last one's.
        let directory = format!("e/{number}");
        fs::create_dir(&directory).unwrap();
        file(File::create(format!("{directory}/same")).unwrap().as_fd());
        fs::remove_file(format!("{directory}/same")).unwrap();
        fs::remove_dir(directory).unwrap();
    }
    fs::create_dir("e/inner").unwrap();
    mount_bind("e/inner", "f").unwrap();
    let bound = File::create("f/bound").unwrap();
    let path = link(bound.as_fd());
    show(&bound, &path);
    unix::fs::chroot("f").unwrap();
    show(File::open("/bound").unwrap(), path);
}

/// A copy of `file` that has come over a socket.
fn passed(file: &File) -> OwnedFd {
    #[repr(C)]
    struct Rights(libc::cmsghdr, i32);
    let (sender, receiver) = UnixStream::pair().unwrap();
    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: the structs are plain data, their pointers lead to locals, and the descriptor is new.
    unsafe {
        let (mut rights, mut message): (Rights, libc::msghdr) = std::mem::zeroed();
        (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        (rights.0.cmsg_len, rights.1) = (libc::CMSG_LEN(4) as _, file.as_raw_fd());
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut rights).cast(), size_of::<Rights>() as _);
        assert_eq!(libc::sendmsg(sender.as_raw_fd(), &message, 0), 1);
        assert_eq!(libc::recvmsg(receiver.as_raw_fd(), &mut message, 0), 1);
        std::os::fd::FromRawFd::from_raw_fd(rights.1)
    }
}

fn sockets() {
    let plain = |address: io::Result<std::net::SocketAddr>| {
        let address = address.unwrap();
        std::net::SocketAddr::new(address.ip().to_canonical(), address.port())
    };
    let addresses = ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"];
    // A machine may have IPv6 turned off.
    for listener in addresses.into_iter().flat_map(TcpListener::bind) {
        show(&listener, format_args!("{} listener", plain(listener.local_addr())));
        // An accepted socket then inherits no backlog that would tell it from a client.
        raw(libc::SYS_listen, [listener.as_raw_fd().into(), 0, 0]);
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        for (end, role) in [(client, "client"), (listener.accept().unwrap().0, "server")] {
            show(
                &end,
                format_args!("{}->{} {role}", plain(end.local_addr()), plain(end.peer_addr())),
            );
        }
    }
    let [datagrams, first, second] = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let local = plain(datagrams.local_addr());
    show(&datagrams, local);
    for remote in [&first, &second].map(|socket| plain(socket.local_addr())) {
        datagrams.connect(remote).unwrap();
        show(&datagrams, format_args!("{local}->{remote}"));
    }
    let name = format!("workload-{}", process::id());
    for (address, name) in [
        (SocketAddr::from_pathname("socket").unwrap(), "socket".into()),
        (SocketAddr::from_abstract_name(&name).unwrap(), format!("@{name}")),
    ] {
        let listener = UnixListener::bind_addr(&address).unwrap();
        show(&listener, format_args!("{name} listener"));
        show(UnixStream::connect_addr(&address).unwrap(), format_args!("->{name} client"));
        show(listener.accept().unwrap().0, format_args!("{name} server"));
    }
}

/// Makes a refused connection, an accepted one and a datagram, and is signalled by a child and a timer.
pub fn addresses() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let client = TcpStream::connect(address).unwrap();
    listener.accept().unwrap();
    // The client's port is bound, and nothing listens there.
    let refusing = client.local_addr().unwrap();
    TcpStream::connect(refusing).unwrap_err();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    let own = datagrams.local_addr().unwrap();
    datagrams.send_to(b"payload", own).unwrap();
    [libc::SIGUSR1, libc::SIGALRM]
        .into_iter()
        .for_each(|signal| crate::support::handle(signal, libc::SA_RESTART));
    let parent = process::id().into();
    let child = fork(|| {
        rename("sender");
        raw(libc::SYS_kill, [parent, libc::SIGUSR1.into(), 0]);
    });
    wait(child);
    crate::support::alarm_every(10_000);
    crate::support::pause();
    println!("facts {} {} {} {child}", address.port(), refusing.port(), own.port());
}

fn rename(name: &str) {
    rustix::thread::set_name(&CString::new(name).unwrap()).unwrap();
}

/// Starts a process that ends with this one.
fn helper(name: &str, work: impl FnOnce()) -> i64 {
    fork(|| {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        rename(name);
        work();
        loop {
            std::thread::park();
        }
    })
}

fn receive(mut from: impl Read) -> i64 {
    let mut bytes = [0; 8];
    from.read_exact(&mut bytes).unwrap();
    i64::from_ne_bytes(bytes)
}

fn send_pid(mut to: impl Write) {
    to.write_all(&i64::from(process::id()).to_ne_bytes()).unwrap();
}

/// Hands its first connections to backends, as PostgreSQL does, and closes each later one at once.
fn serve(tcp: &TcpListener, unix: &UnixListener) {
    let accept = |is_tcp| -> File {
        if is_tcp {
            OwnedFd::from(tcp.accept().unwrap().0)
        } else {
            unix.accept().unwrap().0.into()
        }
        .into()
    };
    for is_tcp in [true, false] {
        let connection = accept(is_tcp);
        helper("backend", || send_pid(&connection));
    }
    loop {
        drop(accept(true));
        drop(accept(false));
    }
}

/// Has pipes and connections to processes of its own, and uses them when it has read a line.
pub fn peers() {
    let listen =
        |path| (TcpListener::bind("127.0.0.1:0").unwrap(), UnixListener::bind(path).unwrap());
    let connect =
        |address, path| (TcpStream::connect(address).unwrap(), UnixStream::connect(path).unwrap());
    let (tcp, unix) = listen("service");
    let service_address = tcp.local_addr().unwrap();
    let service = helper("service", move || serve(&tcp, &unix));
    let (tcp, unix) = listen("own");
    let own_address = tcp.local_addr().unwrap();
    let (pipe, writer) = io::pipe().unwrap();
    let (orders, mut order) = io::pipe().unwrap();
    let reader = pipe.as_raw_fd();
    let caller = helper("caller", move || {
        raw(libc::SYS_close, [reader.into(), 0, 0]);
        let kept = connect(own_address, "own");
        receive(orders);
        drop(connect(own_address, "own"));
        std::mem::forget((kept, writer));
    });
    let accepted = (tcp.accept().unwrap().0, unix.accept().unwrap().0);
    let clients = connect(service_address, "service");
    let backends = (receive(&clients.0), receive(&clients.1));
    println!("ready");
    io::stdin().read_line(&mut String::new()).unwrap();

    show(&pipe, format_args!("caller {caller}"));
    show(&accepted.0, format_args!("caller {caller} server"));
    show(&accepted.1, format_args!("caller {caller} server"));
    show(&clients.0, format_args!("backend {} client", backends.0));
    show(&clients.1, format_args!("backend {} client", backends.1));
    // The other end of each of these is closed before the trace sees it.
    let brief = connect(service_address, "service");
    order.write_all(&[0; 8]).unwrap();
    let ends: [(OwnedFd, _); 4] = [
        (brief.0.into(), format!("service {service} client")),
        (brief.1.into(), format!("service {service} client")),
        (tcp.accept().unwrap().0.into(), format!("caller {caller} server")),
        (unix.accept().unwrap().0.into(), format!("caller {caller} server")),
    ];
    for (end, truth) in ends {
        let mut end = File::from(end);
        assert_eq!(end.read(&mut [0]).unwrap(), 0);
        show(end, truth);
    }
    let (alone, _) = UnixStream::pair().unwrap();
    show(alone, "nobody");
    io::stdin().read_line(&mut String::new()).unwrap();
}
