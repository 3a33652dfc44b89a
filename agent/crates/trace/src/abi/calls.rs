//! The signatures of the calls that ABIs share, a call a line: its arguments, then its [`Traits`].
//!
//! Arguments have the names that Linux 6.12 gives them in `SYSCALL_DEFINE`, or those of the release
//! that added the call. A direction is that of the memory that the pointer itself leads to, so
//! `readv`'s array of buffers is `In`.
//!
//! [`Traits`]: super::Traits

use super::signature::{Signature, signatures};

pub(super) static CALLS: &[Signature] = signatures! {
    // Reading and writing
    read(fd: Fd, buf: Pointer(Out), count: Unsigned) READS;
    write(fd: Fd, buf: Pointer(In), count: Unsigned) WRITES;
    pread64(fd: Fd, buf: Pointer(Out), count: Unsigned, pos: Long) READS | NEEDS_SEEK;
    pwrite64(fd: Fd, buf: Pointer(In), count: Unsigned, pos: Long) WRITES;
    readv(fd: Fd, vec: Pointer(In), vlen: Int) READS;
    writev(fd: Fd, vec: Pointer(In), vlen: Int) WRITES;
    preadv(fd: Fd, vec: Pointer(In), vlen: Int, pos_l: Long, pos_h: Hex) READS | NEEDS_SEEK;
    pwritev(fd: Fd, vec: Pointer(In), vlen: Int, pos_l: Long, pos_h: Hex) WRITES;
    preadv2(fd: Fd, vec: Pointer(In), vlen: Int, pos_l: Long, pos_h: Hex, flags: Hex) READS;
    pwritev2(fd: Fd, vec: Pointer(In), vlen: Int, pos_l: Long, pos_h: Hex, flags: Hex) WRITES;
    sendfile(out_fd: Fd, in_fd: Fd, offset: Pointer(InOut), count: Unsigned) WRITES | NETWORK;
    copy_file_range(fd_in: Fd, off_in: Pointer(InOut), fd_out: Fd, off_out: Pointer(InOut), len: Unsigned, flags: Hex) WRITES;
    splice(fd_in: Fd, off_in: Pointer(InOut), fd_out: Fd, off_out: Pointer(InOut), len: Unsigned, flags: Hex) WRITES | SPLICES;
    tee(fdin: Fd, fdout: Fd, len: Unsigned, flags: Hex) WRITES | SPLICES;
    vmsplice(fd: Fd, uiov: Pointer(In), nr_segs: Unsigned, flags: Hex) WRITES | SPLICES;

    // Files
    open(filename: Path, flags: Named(OpenFlags), mode: CreateMode) OPENS;
    openat(dfd: DirFd, filename: Path, flags: Named(OpenFlags), mode: CreateMode) OPENS;
    openat2(dfd: DirFd, filename: Path, how: Pointer(In), usize: Unsigned) OPENS;
    creat(pathname: Path, mode: Mode) OPENS;
    close(fd: Fd) CLOSES;
    close_range(fd: Int, max_fd: Unsigned, flags: Hex) DESCRIPTOR | CLOSES_RANGE;
    lseek(fd: Fd, offset: Long, whence: Named(Whence));
    stat(filename: Path, statbuf: Pointer(Out));
    lstat(filename: Path, statbuf: Pointer(Out));
    fstat(fd: Fd, statbuf: Pointer(Out));
    newfstatat(dfd: DirFd, filename: Path, statbuf: Pointer(Out), flag: Named(AtFlags));
    statx(dfd: DirFd, filename: Path, flags: Named(AtFlags), mask: Hex, buffer: Pointer(Out));
    statfs(pathname: Path, buf: Pointer(Out));
    fstatfs(fd: Fd, buf: Pointer(Out));
    ustat(dev: Hex, ubuf: Pointer(Out));
    sysfs(option: Int, arg1: Hex, arg2: Hex);
    access(filename: Path, mode: Named(Access));
    faccessat(dfd: DirFd, filename: Path, mode: Named(Access));
    faccessat2(dfd: DirFd, filename: Path, mode: Named(Access), flags: Named(AccessFlags));
    readlink(path: Path, buf: Pointer(Out), bufsiz: Unsigned);
    readlinkat(dfd: DirFd, pathname: Path, buf: Pointer(Out), bufsiz: Unsigned);
    getcwd(buf: Pointer(Out), size: Unsigned) FILE;
    chdir(filename: Path);
    fchdir(fd: Fd);
    chroot(filename: Path);
    pivot_root(new_root: Path, put_old: Path);
    rename(oldname: Path, newname: Path);
    renameat(olddfd: DirFd, oldname: Path, newdfd: DirFd, newname: Path);
    renameat2(olddfd: DirFd, oldname: Path, newdfd: DirFd, newname: Path, flags: Hex);
    mkdir(pathname: Path, mode: Mode);
    mkdirat(dfd: DirFd, pathname: Path, mode: Mode);
    rmdir(pathname: Path);
    link(oldname: Path, newname: Path);
    linkat(olddfd: DirFd, oldname: Path, newdfd: DirFd, newname: Path, flags: Named(AtFlags));
    unlink(pathname: Path);
    unlinkat(dfd: DirFd, pathname: Path, flag: Named(UnlinkFlags));
    symlink(oldname: Path, newname: Path) STORES_PATH;
    symlinkat(oldname: Path, newdfd: DirFd, newname: Path) STORES_PATH;
    mknod(filename: Path, mode: Mode, dev: Hex);
    mknodat(dfd: DirFd, filename: Path, mode: Mode, dev: Hex);
    chmod(filename: Path, mode: Mode);
    fchmod(fd: Fd, mode: Mode);
    fchmodat(dfd: DirFd, filename: Path, mode: Mode);
    fchmodat2(dfd: DirFd, filename: Path, mode: Mode, flags: Named(AtFlags));
    chown(filename: Path, user: Int, group: Int);
    lchown(filename: Path, user: Int, group: Int);
    fchown(fd: Fd, user: Int, group: Int);
    fchownat(dfd: DirFd, filename: Path, user: Int, group: Int, flag: Named(AtFlags));
    truncate(path: Path, length: Long);
    ftruncate(fd: Fd, length: Long);
    fallocate(fd: Fd, mode: Hex, offset: Long, len: Long);
    utime(filename: Path, times: Pointer(In));
    utimes(filename: Path, utimes: Pointer(In));
    futimesat(dfd: DirFd, filename: Path, utimes: Pointer(In));
    utimensat(dfd: DirFd, filename: Path, utimes: Pointer(In), flags: Named(AtFlags));
    umask(mask: Mode);
    getdents(fd: Fd, dirent: Pointer(Out), count: Unsigned);
    getdents64(fd: Fd, dirent: Pointer(Out), count: Unsigned);
    fcntl(fd: Fd, cmd: Named(Fcntl), arg: Hex) CONTROLS | MAY_LOCK_FILE;
    flock(fd: Fd, cmd: Named(Flock)) LOCKS_FILE;
    ioctl(fd: Fd, cmd: Named(Ioctl), arg: Hex) CONTROLS;
    fsync(fd: Fd) SYNCS;
    fdatasync(fd: Fd) SYNCS;
    sync() SYNCS;
    syncfs(fd: Fd) SYNCS;
    sync_file_range(fd: Fd, offset: Long, nbytes: Long, flags: Hex) SYNCS;
    readahead(fd: Fd, offset: Long, count: Unsigned);
    fadvise64(fd: Fd, offset: Long, len: Long, advice: Int);
    cachestat(fd: Fd, cstat_range: Pointer(In), cstat: Pointer(Out), flags: Hex);

    // Descriptors
    dup(fildes: Fd) DUPLICATES;
    dup2(oldfd: Fd, newfd: Fd) DUPLICATES;
    dup3(oldfd: Fd, newfd: Fd, flags: Named(FdFlags)) DUPLICATES;
    pipe(fildes: Pointer(Out)) DESCRIPTOR | MAKES_PAIR;
    pipe2(fildes: Pointer(Out), flags: Named(FdFlags)) DESCRIPTOR | MAKES_PAIR;

    // Extended attributes and handles
    setxattr(pathname: Path, name: Pointer(In), value: Pointer(In), size: Unsigned, flags: Hex);
    lsetxattr(pathname: Path, name: Pointer(In), value: Pointer(In), size: Unsigned, flags: Hex);
    fsetxattr(fd: Fd, name: Pointer(In), value: Pointer(In), size: Unsigned, flags: Hex);
    getxattr(pathname: Path, name: Pointer(In), value: Pointer(Out), size: Unsigned);
    lgetxattr(pathname: Path, name: Pointer(In), value: Pointer(Out), size: Unsigned);
    fgetxattr(fd: Fd, name: Pointer(In), value: Pointer(Out), size: Unsigned);
    listxattr(pathname: Path, list: Pointer(Out), size: Unsigned);
    llistxattr(pathname: Path, list: Pointer(Out), size: Unsigned);
    flistxattr(fd: Fd, list: Pointer(Out), size: Unsigned);
    removexattr(pathname: Path, name: Pointer(In));
    lremovexattr(pathname: Path, name: Pointer(In));
    fremovexattr(fd: Fd, name: Pointer(In));
    setxattrat(dfd: DirFd, pathname: Path, at_flags: Named(AtFlags), name: Pointer(In), uargs: Pointer(In), usize: Unsigned);
    getxattrat(dfd: DirFd, pathname: Path, at_flags: Named(AtFlags), name: Pointer(In), uargs: Pointer(In), usize: Unsigned);
    listxattrat(dfd: DirFd, pathname: Path, at_flags: Named(AtFlags), list: Pointer(Out), size: Unsigned);
    removexattrat(dfd: DirFd, pathname: Path, at_flags: Named(AtFlags), name: Pointer(In));
    file_getattr(dfd: DirFd, filename: Path, ufattr: Pointer(Out), usize: Unsigned, at_flags: Named(AtFlags));
    file_setattr(dfd: DirFd, filename: Path, ufattr: Pointer(In), usize: Unsigned, at_flags: Named(AtFlags));
    name_to_handle_at(dfd: DirFd, name: Path, handle: Pointer(InOut), mnt_id: Pointer(Out), flag: Named(AtFlags));
    open_by_handle_at(mountdirfd: Fd, handle: Pointer(In), flags: Named(OpenFlags)) RETURNS_DESCRIPTOR;

    // Mounts
    mount(dev_name: Path, dir_name: Path, type: Pointer(In), flags: Hex, data: Pointer(In)) STORES_PATH;
    umount2(name: Path, flags: Hex);
    open_tree(dfd: DirFd, filename: Path, flags: Hex) RETURNS_DESCRIPTOR;
    open_tree_attr(dfd: DirFd, filename: Path, flags: Hex, uattr: Pointer(In), usize: Unsigned) RETURNS_DESCRIPTOR;
    move_mount(from_dfd: DirFd, from_pathname: Path, to_dfd: DirFd, to_pathname: Path, flags: Hex);
    fsopen(_fs_name: Pointer(In), flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    fsconfig(fd: Fd, cmd: Int, _key: Pointer(In), _value: Pointer(In), aux: Int);
    fsmount(fs_fd: Fd, flags: Hex, attr_flags: Hex) RETURNS_DESCRIPTOR;
    fspick(dfd: DirFd, path: Path, flags: Hex) RETURNS_DESCRIPTOR;
    mount_setattr(dfd: DirFd, path: Path, flags: Named(AtFlags), uattr: Pointer(In), usize: Unsigned);
    statmount(req: Pointer(In), buf: Pointer(Out), bufsize: Unsigned, flags: Hex);
    listmount(req: Pointer(In), mnt_ids: Pointer(Out), nr_mnt_ids: Unsigned, flags: Hex);
    swapon(specialfile: Path, swap_flags: Hex);
    swapoff(specialfile: Path);
    acct(name: Path);
    quotactl(cmd: Hex, special: Path, id: Int, addr: Pointer(InOut));
    quotactl_fd(fd: Fd, cmd: Hex, id: Int, addr: Pointer(InOut));
    uselib(library: Path);

    // File notifications
    inotify_init() DESCRIPTOR | RETURNS_DESCRIPTOR;
    inotify_init1(flags: Named(FdFlags)) DESCRIPTOR | RETURNS_DESCRIPTOR;
    inotify_add_watch(fd: Fd, pathname: Path, mask: Hex);
    inotify_rm_watch(fd: Fd, wd: Int);
    fanotify_init(flags: Hex, event_f_flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    fanotify_mark(fanotify_fd: Fd, flags: Hex, mask: Hex, dfd: DirFd, pathname: Pointer(In));

    // Waiting for events, and asynchronous I/O
    poll(ufds: Pointer(InOut), nfds: Unsigned, timeout_msecs: Int) DESCRIPTOR | AWAITS_WORK | POLLS | RESUMABLE;
    ppoll(ufds: Pointer(InOut), nfds: Unsigned, tsp: Pointer(InOut), sigmask: Pointer(In), sigsetsize: Unsigned) DESCRIPTOR | AWAITS_WORK | POLLS;
    select(n: Int, inp: Pointer(InOut), outp: Pointer(InOut), exp: Pointer(InOut), tvp: Pointer(InOut)) DESCRIPTOR | AWAITS_WORK | POLLS;
    pselect6(n: Int, inp: Pointer(InOut), outp: Pointer(InOut), exp: Pointer(InOut), tsp: Pointer(InOut), sig: Pointer(In)) DESCRIPTOR | AWAITS_WORK | POLLS;
    epoll_create(size: Int) DESCRIPTOR | RETURNS_DESCRIPTOR;
    epoll_create1(flags: Named(FdFlags)) DESCRIPTOR | RETURNS_DESCRIPTOR;
    epoll_ctl(epfd: Fd, op: Named(EpollOp), fd: Fd, event: Pointer(In));
    epoll_wait(epfd: Fd, events: Pointer(Out), maxevents: Int, timeout: Int) AWAITS_WORK | EPOLLS;
    epoll_pwait(epfd: Fd, events: Pointer(Out), maxevents: Int, timeout: Int, sigmask: Pointer(In), sigsetsize: Unsigned) AWAITS_WORK | EPOLLS;
    epoll_pwait2(epfd: Fd, events: Pointer(Out), maxevents: Int, timeout: Pointer(In), sigmask: Pointer(In), sigsetsize: Unsigned) AWAITS_WORK | EPOLLS;
    eventfd(count: Unsigned) DESCRIPTOR | RETURNS_DESCRIPTOR;
    eventfd2(count: Unsigned, flags: Named(FdFlags)) DESCRIPTOR | RETURNS_DESCRIPTOR;
    timerfd_create(clockid: Named(Clock), flags: Named(FdFlags)) DESCRIPTOR | RETURNS_DESCRIPTOR;
    timerfd_settime(ufd: Fd, flags: Hex, utmr: Pointer(In), otmr: Pointer(Out));
    timerfd_gettime(ufd: Fd, otmr: Pointer(Out));
    memfd_create(uname: Pointer(In), flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    memfd_secret(flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    userfaultfd(flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    io_setup(nr_events: Unsigned, ctxp: Pointer(InOut)) MEMORY;
    io_destroy(ctx: Hex) MEMORY;
    io_submit(ctx_id: Hex, nr: Long, iocbpp: Pointer(In)) SUBMITS_AIO;
    io_cancel(ctx_id: Hex, iocb: Pointer(In), result: Pointer(Out));
    io_getevents(ctx_id: Hex, min_nr: Long, nr: Long, events: Pointer(Out), timeout: Pointer(In)) AWAITS_WORK;
    io_pgetevents(ctx_id: Hex, min_nr: Long, nr: Long, events: Pointer(Out), timeout: Pointer(In), usig: Pointer(In)) AWAITS_WORK;
    io_uring_setup(entries: Unsigned, params: Pointer(InOut)) DESCRIPTOR | RETURNS_DESCRIPTOR;
    io_uring_enter(fd: Fd, to_submit: Unsigned, min_complete: Unsigned, flags: Hex, argp: Pointer(In), argsz: Unsigned) AWAITS_WORK | ENTERS_RING;
    io_uring_register(fd: Fd, opcode: Unsigned, arg: Pointer(InOut), nr_args: Unsigned);

    // Sockets
    socket(family: Named(Domain), type: Named(SocketType), protocol: Int) NETWORK | MAKES_SOCKET;
    socketpair(family: Named(Domain), type: Named(SocketType), protocol: Int, usockvec: Pointer(Out)) NETWORK | MAKES_PAIR;
    bind(fd: Fd, umyaddr: Pointer(In), addrlen: Int) NETWORK | TAKES_ADDRESS;
    listen(fd: Fd, backlog: Int) NETWORK;
    connect(fd: Fd, uservaddr: Pointer(In), addrlen: Int) NETWORK | SENDS_PACKETS | TAKES_ADDRESS;
    accept(fd: Fd, upeer_sockaddr: Pointer(Out), upeer_addrlen: Pointer(InOut)) NETWORK | AWAITS_WORK | MAKES_SOCKET;
    accept4(fd: Fd, upeer_sockaddr: Pointer(Out), upeer_addrlen: Pointer(InOut), flags: Named(SocketFlags)) NETWORK | AWAITS_WORK | MAKES_SOCKET;
    sendto(fd: Fd, buff: Pointer(In), len: Unsigned, flags: Named(MessageFlags), addr: Pointer(In), addr_len: Int) WRITES | NETWORK | SENDS_PACKETS | TAKES_ADDRESS;
    recvfrom(fd: Fd, ubuf: Pointer(Out), size: Unsigned, flags: Named(MessageFlags), addr: Pointer(Out), addr_len: Pointer(InOut)) READS | NETWORK;
    sendmsg(fd: Fd, msg: Pointer(In), flags: Named(MessageFlags)) WRITES | NETWORK | SENDS_PACKETS;
    recvmsg(fd: Fd, msg: Pointer(InOut), flags: Named(MessageFlags)) READS | NETWORK;
    sendmmsg(fd: Fd, mmsg: Pointer(InOut), vlen: Unsigned, flags: Named(MessageFlags)) WRITES | NETWORK | COUNTS_MESSAGES | SENDS_PACKETS;
    recvmmsg(fd: Fd, mmsg: Pointer(InOut), vlen: Unsigned, flags: Named(MessageFlags), timeout: Pointer(InOut)) READS | NETWORK | AWAITS_WORK | COUNTS_MESSAGES;
    shutdown(fd: Fd, how: Int) NETWORK | SENDS_PACKETS;
    getsockname(fd: Fd, usockaddr: Pointer(Out), usockaddr_len: Pointer(InOut)) NETWORK;
    getpeername(fd: Fd, usockaddr: Pointer(Out), usockaddr_len: Pointer(InOut)) NETWORK;
    setsockopt(fd: Fd, level: Named(SocketLevel), optname: Int, optval: Pointer(In), optlen: Int) NETWORK;
    getsockopt(fd: Fd, level: Named(SocketLevel), optname: Int, optval: Pointer(Out), optlen: Pointer(InOut)) NETWORK;

    // Memory
    mmap(addr: Address, len: Unsigned, prot: Named(Protection), flags: Named(MapFlags), fd: Fd, off: Hex) MEMORY | MAPS;
    munmap(addr: Address, len: Unsigned) MEMORY;
    mprotect(start: Address, len: Unsigned, prot: Named(Protection)) MEMORY;
    mremap(addr: Address, old_len: Unsigned, new_len: Unsigned, flags: Hex, new_addr: Address) MEMORY | MAPS;
    brk(brk: Address) MEMORY | MAPS;
    msync(start: Address, len: Unsigned, flags: Hex) MEMORY | SYNCS;
    mincore(start: Address, len: Unsigned, vec: Pointer(Out)) MEMORY;
    madvise(start: Address, len_in: Unsigned, behavior: Named(Advice)) MEMORY;
    mlock(start: Address, len: Unsigned) MEMORY;
    mlock2(start: Address, len: Unsigned, flags: Hex) MEMORY;
    munlock(start: Address, len: Unsigned) MEMORY;
    mlockall(flags: Hex) MEMORY;
    munlockall() MEMORY;
    mseal(start: Address, len: Unsigned, flags: Hex) MEMORY;
    remap_file_pages(start: Address, size: Unsigned, prot: Named(Protection), pgoff: Unsigned, flags: Hex) MEMORY;
    mbind(start: Address, len: Unsigned, mode: Int, nmask: Pointer(In), maxnode: Unsigned, flags: Hex) MEMORY;
    set_mempolicy(mode: Int, nmask: Pointer(In), maxnode: Unsigned) MEMORY;
    get_mempolicy(policy: Pointer(Out), nmask: Pointer(Out), maxnode: Unsigned, addr: Address, flags: Hex) MEMORY;
    set_mempolicy_home_node(start: Address, len: Unsigned, home_node: Int, flags: Hex) MEMORY;
    migrate_pages(pid: Int, maxnode: Unsigned, old_nodes: Pointer(In), new_nodes: Pointer(In)) MEMORY;
    move_pages(pid: Int, nr_pages: Unsigned, pages: Pointer(In), nodes: Pointer(In), status: Pointer(Out), flags: Hex) MEMORY;
    pkey_mprotect(start: Address, len: Unsigned, prot: Named(Protection), pkey: Int) MEMORY;
    pkey_alloc(flags: Hex, init_val: Hex);
    pkey_free(pkey: Int);
    map_shadow_stack(addr: Address, size: Unsigned, flags: Hex) MEMORY | MAPS;
    membarrier(cmd: Int, flags: Hex, cpu_id: Int);
    process_madvise(pidfd: Fd, vec: Pointer(In), vlen: Unsigned, behavior: Named(Advice), flags: Hex);
    process_mrelease(pidfd: Fd, flags: Hex);
    process_vm_readv(pid: Int, lvec: Pointer(In), liovcnt: Unsigned, rvec: Pointer(In), riovcnt: Unsigned, flags: Hex);
    process_vm_writev(pid: Int, lvec: Pointer(In), liovcnt: Unsigned, rvec: Pointer(In), riovcnt: Unsigned, flags: Hex);

    // Processes
    clone(clone_flags: Named(CloneFlags), newsp: Address, parent_tidptr: Pointer(Out), child_tidptr: Pointer(Out), tls: Hex) PROCESS;
    clone3(uargs: Pointer(In), size: Unsigned) PROCESS;
    fork() PROCESS;
    vfork() PROCESS;
    execve(filename: Path, argv: Pointer(In), envp: Pointer(In)) PROCESS | EXECS;
    execveat(fd: DirFd, filename: Path, argv: Pointer(In), envp: Pointer(In), flags: Named(AtFlags)) PROCESS | EXECS;
    exit(error_code: Int) PROCESS;
    exit_group(error_code: Int) PROCESS;
    wait4(upid: Int, stat_addr: Pointer(Out), options: Named(WaitFlags), ru: Pointer(Out)) PROCESS | AWAITS_WORK;
    waitid(which: Int, upid: Int, infop: Pointer(Out), options: Named(WaitFlags), ru: Pointer(Out)) PROCESS | AWAITS_WORK;
    kill(pid: Int, sig: Named(Signal)) PROCESS | SIGNAL;
    tkill(pid: Int, sig: Named(Signal)) PROCESS | SIGNAL;
    tgkill(tgid: Int, pid: Int, sig: Named(Signal)) PROCESS | SIGNAL;
    pidfd_open(pid: Int, flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    pidfd_send_signal(pidfd: Fd, sig: Named(Signal), info: Pointer(In), flags: Hex) PROCESS | SIGNAL;
    pidfd_getfd(pidfd: Fd, fd: Int, flags: Hex) RETURNS_DESCRIPTOR;
    unshare(unshare_flags: Named(CloneFlags));
    setns(fd: Fd, flags: Named(CloneFlags));
    kcmp(pid1: Int, pid2: Int, type: Int, idx1: Hex, idx2: Hex);
    ptrace(request: Int, pid: Int, addr: Hex, data: Hex);

    // Signals
    rt_sigaction(sig: Named(Signal), act: Pointer(In), oact: Pointer(Out), sigsetsize: Unsigned) SIGNAL;
    rt_sigprocmask(how: Named(MaskHow), nset: Pointer(In), oset: Pointer(Out), sigsetsize: Unsigned) SIGNAL;
    rt_sigreturn() SIGNAL | ENDS_HANDLER;
    rt_sigpending(uset: Pointer(Out), sigsetsize: Unsigned) SIGNAL;
    rt_sigsuspend(unewset: Pointer(In), sigsetsize: Unsigned) SIGNAL | AWAITS_WORK;
    rt_sigtimedwait(uthese: Pointer(In), uinfo: Pointer(Out), uts: Pointer(In), sigsetsize: Unsigned) SIGNAL | AWAITS_WORK;
    rt_sigqueueinfo(pid: Int, sig: Named(Signal), uinfo: Pointer(In)) PROCESS | SIGNAL;
    rt_tgsigqueueinfo(tgid: Int, pid: Int, sig: Named(Signal), uinfo: Pointer(In)) PROCESS | SIGNAL;
    sigaltstack(uss: Pointer(In), uoss: Pointer(Out)) SIGNAL;
    pause() SIGNAL | AWAITS_WORK;
    signalfd(ufd: Fd, user_mask: Pointer(In), sizemask: Unsigned) SIGNAL | RETURNS_DESCRIPTOR;
    signalfd4(ufd: Fd, user_mask: Pointer(In), sizemask: Unsigned, flags: Named(FdFlags)) SIGNAL | RETURNS_DESCRIPTOR;
    restart_syscall() AWAITS_WORK | RESTARTS;

    // Futexes and threads
    futex(uaddr: Pointer(InOut), op: Named(FutexOp), val: Int, utime: Pointer(In), uaddr2: Pointer(InOut), val3: Hex) AWAITS_WORK | FUTEX | RESUMABLE;
    futex_waitv(waiters: Pointer(In), nr_futexes: Unsigned, flags: Hex, timeout: Pointer(In), clockid: Named(Clock)) AWAITS_WORK | FUTEX_WAITV;
    futex_wake(uaddr: Address, mask: Hex, nr: Int, flags: Hex) FUTEX_WAKE;
    futex_wait(uaddr: Pointer(In), val: Hex, mask: Hex, flags: Hex, timeout: Pointer(In), clockid: Named(Clock)) AWAITS_WORK | FUTEX_WAIT;
    futex_requeue(waiters: Pointer(In), flags: Hex, nr_wake: Int, nr_requeue: Int);
    set_robust_list(head: Address, len: Unsigned);
    get_robust_list(pid: Int, head_ptr: Pointer(Out), len_ptr: Pointer(Out));
    set_tid_address(tidptr: Address);
    rseq(rseq: Pointer(InOut), rseq_len: Unsigned, flags: Hex, sig: Hex);

    // System V IPC and message queues
    shmget(key: Hex, size: Unsigned, shmflg: Hex) IPC;
    shmat(shmid: Int, shmaddr: Address, shmflg: Hex) IPC | MEMORY | MAPS;
    shmdt(shmaddr: Address) IPC | MEMORY;
    shmctl(shmid: Int, cmd: Int, buf: Pointer(InOut)) IPC;
    semget(key: Hex, nsems: Int, semflg: Hex) IPC;
    semop(semid: Int, tsops: Pointer(In), nsops: Unsigned) IPC | AWAITS_WORK;
    semtimedop(semid: Int, tsops: Pointer(In), nsops: Unsigned, timeout: Pointer(In)) IPC | AWAITS_WORK;
    semctl(semid: Int, semnum: Int, cmd: Int, arg: Hex) IPC;
    msgget(key: Hex, msgflg: Hex) IPC;
    msgsnd(msqid: Int, msgp: Pointer(In), msgsz: Unsigned, msgflg: Hex) IPC;
    msgrcv(msqid: Int, msgp: Pointer(Out), msgsz: Unsigned, msgtyp: Long, msgflg: Hex) IPC | AWAITS_WORK;
    msgctl(msqid: Int, cmd: Int, buf: Pointer(InOut)) IPC;
    mq_open(u_name: Pointer(In), oflag: Named(OpenFlags), mode: Mode, u_attr: Pointer(In)) DESCRIPTOR | RETURNS_DESCRIPTOR;
    mq_unlink(u_name: Pointer(In));
    mq_timedsend(mqdes: Fd, u_msg_ptr: Pointer(In), msg_len: Unsigned, msg_prio: Unsigned, u_abs_timeout: Pointer(In));
    mq_timedreceive(mqdes: Fd, u_msg_ptr: Pointer(Out), msg_len: Unsigned, u_msg_prio: Pointer(Out), u_abs_timeout: Pointer(In)) AWAITS_WORK;
    mq_notify(mqdes: Fd, u_notification: Pointer(In));
    mq_getsetattr(mqdes: Fd, u_mqstat: Pointer(In), u_omqstat: Pointer(Out));

    // Time
    nanosleep(rqtp: Pointer(In), rmtp: Pointer(Out)) SLEEPS | RESUMABLE;
    clock_nanosleep(which_clock: Named(Clock), flags: Named(TimerFlags), rqtp: Pointer(In), rmtp: Pointer(Out)) SLEEPS | RESUMABLE;
    clock_gettime(which_clock: Named(Clock), tp: Pointer(Out));
    clock_settime(which_clock: Named(Clock), tp: Pointer(In));
    clock_getres(which_clock: Named(Clock), tp: Pointer(Out));
    clock_adjtime(which_clock: Named(Clock), utx: Pointer(InOut));
    gettimeofday(tv: Pointer(Out), tz: Pointer(Out));
    settimeofday(tv: Pointer(In), tz: Pointer(In));
    adjtimex(txc_p: Pointer(InOut));
    time(tloc: Pointer(Out));
    times(tbuf: Pointer(Out));
    alarm(seconds: Unsigned);
    getitimer(which: Int, value: Pointer(Out));
    setitimer(which: Int, value: Pointer(In), ovalue: Pointer(Out));
    timer_create(which_clock: Named(Clock), timer_event_spec: Pointer(In), created_timer_id: Pointer(Out));
    timer_settime(timer_id: Int, flags: Hex, new_setting: Pointer(In), old_setting: Pointer(Out));
    timer_gettime(timer_id: Int, setting: Pointer(Out));
    timer_getoverrun(timer_id: Int);
    timer_delete(timer_id: Int);

    // Ids and credentials
    getpid();
    getppid();
    gettid();
    getpgrp();
    getpgid(pid: Int);
    setpgid(pid: Int, pgid: Int);
    getsid(pid: Int);
    setsid();
    getuid();
    geteuid();
    getgid();
    getegid();
    setuid(uid: Int);
    setgid(gid: Int);
    setreuid(ruid: Int, euid: Int);
    setregid(rgid: Int, egid: Int);
    setresuid(ruid: Int, euid: Int, suid: Int);
    setresgid(rgid: Int, egid: Int, sgid: Int);
    getresuid(ruidp: Pointer(Out), euidp: Pointer(Out), suidp: Pointer(Out));
    getresgid(rgidp: Pointer(Out), egidp: Pointer(Out), sgidp: Pointer(Out));
    setfsuid(uid: Int);
    setfsgid(gid: Int);
    getgroups(gidsetsize: Int, grouplist: Pointer(Out));
    setgroups(gidsetsize: Int, grouplist: Pointer(In));
    capget(header: Pointer(InOut), dataptr: Pointer(Out));
    capset(header: Pointer(InOut), data: Pointer(In));

    // Scheduling and limits
    sched_yield();
    sched_setparam(pid: Int, param: Pointer(In));
    sched_getparam(pid: Int, param: Pointer(Out));
    sched_setscheduler(pid: Int, policy: Int, param: Pointer(In));
    sched_getscheduler(pid: Int);
    sched_get_priority_max(policy: Int);
    sched_get_priority_min(policy: Int);
    sched_rr_get_interval(pid: Int, interval: Pointer(Out));
    sched_setaffinity(pid: Int, len: Unsigned, user_mask_ptr: Pointer(In));
    sched_getaffinity(pid: Int, len: Unsigned, user_mask_ptr: Pointer(Out));
    sched_setattr(pid: Int, uattr: Pointer(In), flags: Hex);
    sched_getattr(pid: Int, uattr: Pointer(Out), usize: Unsigned, flags: Hex);
    getpriority(which: Int, who: Int);
    setpriority(which: Int, who: Int, niceval: Int);
    ioprio_set(which: Int, who: Int, ioprio: Int);
    ioprio_get(which: Int, who: Int);
    getcpu(cpup: Pointer(Out), nodep: Pointer(Out), unused: Address);
    getrlimit(resource: Named(Resource), rlim: Pointer(Out));
    setrlimit(resource: Named(Resource), rlim: Pointer(In));
    prlimit64(pid: Int, resource: Named(Resource), new_rlim: Pointer(In), old_rlim: Pointer(Out));
    getrusage(who: Int, ru: Pointer(Out));

    // The system
    uname(name: Pointer(Out));
    sysinfo(info: Pointer(Out));
    syslog(type: Int, buf: Pointer(Out), len: Int);
    personality(personality: Hex);
    prctl(option: Int, arg2: Hex, arg3: Hex, arg4: Hex, arg5: Hex);
    arch_prctl(option: Hex, arg2: Hex);
    modify_ldt(func: Int, ptr: Pointer(InOut), bytecount: Unsigned);
    getrandom(ubuf: Pointer(Out), len: Unsigned, flags: Hex);
    set_thread_area(u_info: Pointer(InOut));
    get_thread_area(u_info: Pointer(InOut));
    iopl(level: Int);
    ioperm(from: Hex, num: Hex, turn_on: Int);
    vhangup();
    reboot(magic1: Hex, magic2: Hex, cmd: Hex, arg: Pointer(In));
    sethostname(name: Pointer(In), len: Int);
    setdomainname(name: Pointer(In), len: Int);
    init_module(umod: Pointer(In), len: Unsigned, uargs: Pointer(In));
    finit_module(fd: Fd, uargs: Pointer(In), flags: Hex);
    delete_module(name_user: Pointer(In), flags: Hex);
    kexec_load(entry: Hex, nr_segments: Unsigned, segments: Pointer(In), flags: Hex);
    kexec_file_load(kernel_fd: Fd, initrd_fd: Fd, cmdline_len: Unsigned, cmdline_ptr: Pointer(In), flags: Hex);
    add_key(_type: Pointer(In), _description: Pointer(In), _payload: Pointer(In), plen: Unsigned, ringid: Int);
    request_key(_type: Pointer(In), _description: Pointer(In), _callout_info: Pointer(In), destringid: Int);
    keyctl(option: Int, arg2: Hex, arg3: Hex, arg4: Hex, arg5: Hex);
    perf_event_open(attr_uptr: Pointer(In), pid: Int, cpu: Int, group_fd: Int, flags: Hex) DESCRIPTOR | RETURNS_DESCRIPTOR;
    seccomp(op: Int, flags: Hex, uargs: Pointer(InOut));
    bpf(cmd: Int, uattr: Pointer(InOut), size: Unsigned) DESCRIPTOR;
    landlock_create_ruleset(attr: Pointer(In), size: Unsigned, flags: Hex) DESCRIPTOR;
    landlock_add_rule(ruleset_fd: Fd, rule_type: Int, rule_attr: Pointer(In), flags: Hex);
    landlock_restrict_self(ruleset_fd: Fd, flags: Hex);
    lsm_get_self_attr(attr: Unsigned, ctx: Pointer(InOut), size: Pointer(InOut), flags: Hex);
    lsm_set_self_attr(attr: Unsigned, ctx: Pointer(In), size: Unsigned, flags: Hex);
    lsm_list_modules(ids: Pointer(Out), size: Pointer(InOut), flags: Hex);
    uretprobe();
    uprobe();
};
