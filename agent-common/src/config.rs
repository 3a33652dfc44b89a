//! Settings that the agent gives the probes, and the state that both can see.

use bytemuck::{Pod, Zeroable};

/// Fixed before loading, so the verifier drops the branches that do not apply.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Config {
    /// Non-zero if [`scope::PROCESSES`] takes in the descendants that are already there.
    pub present_children: u64,
    /// For [`scope::CGROUP`], the id of the target's parent and its name there, padded with zeroes.
    pub cgroup_parent: u64,
    pub cgroup_name: [u64; 32],
    /// One of [`scope`].
    pub scope: u32,
    /// Non-zero to trace the agent's own syscalls too.
    pub trace_self: u32,
    /// Non-zero if the calls that end a signal handler are selected.
    pub keep_sigreturn: u32,
    /// The bits of the preempt count that mean a hard interrupt; 0 if the count is out of reach.
    pub hardirq_mask: u32,
    /// Distance from a CPU's run queue to its preempt count, where the task does not hold that.
    pub rq_to_preempt_count: i64,
    /// Distance from a CPU's run queue to its current-task pointer.
    pub rq_to_current: i64,
    /// Distance from a CPU's run queue to its steal clock; 0 if stolen time is not recorded.
    pub rq_to_steal: i64,
    /// The mean time between two stacks of waits on one CPU, at least.
    pub wait_stack_interval: u64,
    /// The least time between two stacks of one thread's waits at one place in its program.
    pub wait_site_interval: u64,
    /// Non-zero if futex waits are followed from the scheduler, with no probe on syscalls.
    pub futexes_from_sched: u64,
    /// Bytes in each CPU's ring: a power of two.
    pub ring_size: u64,
    /// Syscalls are dropped while a ring has less room than this, which is left to other events.
    pub room_beside_calls: u64,
    /// Non-zero if switches are recorded, so that a thread ends at its last one and not at its exit.
    pub switches: u64,
    /// Non-zero if `sched_switch` passes the state of the thread that leaves, as from Linux 5.18 on.
    pub switch_has_state: u32,
    /// How many parameters `tcp_recvmsg` has. It lost one in Linux 5.19.
    pub tcp_recvmsg_parameters: u32,
}

/// Ways to choose the traced threads.
pub mod scope {
    /// Every thread.
    pub const SYSTEM: u32 = 0;
    /// Marked processes and their descendants.
    pub const PROCESSES: u32 = 1;
    /// As `PROCESSES`; a child of the agent is marked when it calls exec.
    pub const COMMAND: u32 = 2;
    /// The threads in and below one cgroup.
    pub const CGROUP: u32 = 3;
}

/// State that changes after loading.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Control {
    /// Records flow only while this is non-zero, so all probes start and stop at one instant.
    pub open: u32,
    /// The agent's process id in the initial namespace. The task iterator sets this and the rest.
    pub agent_pid: u32,
    /// Depth of the agent's pid namespace.
    pub ns_level: u32,
    /// Depth of the target cgroup, or 0 until a member has been seen.
    pub cgroup_level: u32,
    /// Kernel address of the agent's pid namespace.
    pub ns: u64,
    /// Id of the target cgroup. One that is made anew in its place takes over.
    pub cgroup_id: u64,
}

/// One CPU's counters, on cache lines of their own. The agent maps them into its memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CpuState {
    /// Time of the first loss since the agent last zeroed this.
    pub first_loss: u64,
    pub last_loss: u64,
    /// Traced threads that wait for this CPU.
    pub waiters: u64,
    /// The softirq vector entered last.
    pub softirq: u32,
    /// The hard interrupt being handled: see [`crate::record::irq`].
    pub hardirq: u32,
    /// Entries and exits of the agent's own calls, which are left out.
    pub own_events: u64,
    /// The time at which the stacks of waits so far would have been due.
    pub wait_stacks_due: u64,
    /// The position in the CPU's ring up to which probes have taken bytes.
    pub reserved: u64,
    /// The position up to which they may. It is 0 for a CPU that has no ring.
    pub limit: u64,
    /// The thread that raised the pending network softirq by sending a packet, and the one that
    /// raised the running softirq. Each is 0 for none, or [`NO_SENDER`].
    pub pending_sender: u32,
    pub sender: u32,
    /// The time of the kernel's latest step in bringing this CPU online or offline, or 0.
    pub last_hotplug: u64,
    /// Records that found no room, by the number of their type. These only grow.
    pub lost: [u64; crate::record::RECORD_TYPES],
}

// With such a size, finding a CPU's state takes only a shift.
const _: () = assert!(size_of::<CpuState>().is_power_of_two());

/// A device or a timer raised the network softirq, or more than one thread did.
pub const NO_SENDER: u32 = u32::MAX;

/// Rules for each ABI. Numbers past the table share its last rule.
pub const RULES_PER_ABI: usize = 1024;

/// How the probes treat one syscall.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SyscallRule {
    /// Non-zero to record the call.
    pub selected: u8,
    /// How many arguments it has.
    pub args: u8,
    /// Bit `n` is set if argument `n` is a path.
    pub paths: u8,
    /// One of [`role`], or 0.
    pub role: u8,
    /// Bit `n` is set if argument `n` is a descriptor, that of a directory included.
    pub descriptors: u8,
    /// Bit `n` is set if argument `n` is a directory's descriptor, or `AT_FDCWD`.
    pub directories: u8,
    /// Bit `n` is set if argument `n` points to a socket address, and the next is its length.
    pub address: u8,
    /// One of [`creates`], or 0.
    pub creates: u8,
}

/// How a call hands over the descriptors that it makes.
pub mod creates {
    pub const RESULT: u8 = 1;
    /// It is `fcntl`, whose result is a descriptor after some commands.
    pub const BY_COMMAND: u8 = 2;
    /// It stores two where its first argument points, as `pipe` does.
    pub const PAIR_AT_FIRST: u8 = 3;
    /// The same for its fourth argument, as `socketpair` does.
    pub const PAIR_AT_FOURTH: u8 = 4;
}

/// The calls that the probes treat specially.
pub mod role {
    pub const EXEC: u8 = 1;
    /// The call may return a number of messages, whose lengths it has put in the caller's memory.
    pub const MESSAGES: u8 = 2;
    pub const POLL: u8 = 3;
    pub const EPOLL: u8 = 4;
    pub const CLOSE: u8 = 5;
    /// `io_submit`, whose descriptors are in the caller's memory.
    pub const AIO_SUBMIT: u8 = 6;
    /// `io_uring_enter`, whose first argument may be an index instead of a descriptor.
    pub const RING_ENTER: u8 = 7;
    /// The call may wait for a file lock.
    pub const LOCKS_FILE: u8 = 15;
    /// Every role from here up is that of a futex call.
    pub const FUTEX: u8 = 16;
    pub const FUTEX_WAIT: u8 = 17;
    pub const FUTEX_WAITV: u8 = 18;
    pub const FUTEX_WAKE: u8 = 19;
    /// `restart_syscall`, which may carry on a futex wait.
    pub const RESTART: u8 = 20;
}

/// The kernel's `PID_MAX_LIMIT`.
pub const IDS: usize = 1 << 22;

/// The offset of a [`Field`] that this kernel lacks.
pub const MISSING: u32 = u32::MAX;

macro_rules! fields {
    ($($name:ident $need:ident $($path:literal)|+,)+) => {
        /// A kernel struct member whose offset the agent reads from BTF.
        #[repr(usize)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($name),+ }

        /// Every [`Field`] in order, with the names that it has had, best first.
        pub const FIELDS: &[(Field, Need, &[&str])] =
            &[$((Field::$name, Need::$need, &[$($path),+])),+];
    };
}

/// Whether the probes can do without a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Required,
    /// The agent's `capture::layout` says what takes its place, or what is unknown without it.
    Optional,
    /// Only a kernel that is built without the thing that it describes lacks it, so no fact is lost.
    IfConfigured,
}

fields! {
    TaskTid Required "task_struct.pid",
    TaskPid Required "task_struct.tgid",
    TaskState Required "task_struct.__state" | "task_struct.state",
    TaskFlags Required "task_struct.flags",
    TaskComm Required "task_struct.comm",
    TaskPrio Required "task_struct.prio",
    TaskAllowedCpus Required "task_struct.nr_cpus_allowed",
    TaskParent Required "task_struct.real_parent",
    TaskLeader Required "task_struct.group_leader",
    TaskThreadPid Required "task_struct.thread_pid",
    TaskStart Required "task_struct.start_time",
    TaskExitCode Required "task_struct.exit_code",
    TaskExitState Required "task_struct.exit_state",
    TaskMm Required "task_struct.mm",
    TaskRestart Required "task_struct.restart_block.futex.uaddr",
    TaskIowaitBit Required "task_struct.in_iowait",
    TaskRuntime Required "task_struct.se.sum_exec_runtime",
    TaskEarlierRuntime Required "task_struct.se.prev_sum_exec_runtime",
    TaskSleeps Required "task_struct.nvcsw",
    TaskOnCpu Optional "task_struct.on_cpu",
    TaskCpu Optional "task_struct.thread_info.cpu" | "task_struct.cpu",
    TaskCgroups Optional "task_struct.cgroups",
    TaskCfsRq Optional "task_struct.se.cfs_rq",
    TaskSoftirqCount Optional "task_struct.softirq_disable_cnt",
    CfsRqRq Optional "cfs_rq.rq",
    CfsRqThrottleCount Optional "cfs_rq.throttle_count",
    CfsRqThrottledTime Optional "cfs_rq.throttled_clock_self_time" | "cfs_rq.throttled_clock_task_time" | "cfs_rq.throttled_clock_pelt_time",
    RqCurrent Optional "rq.curr",
    // What a thread in epoll, poll or select waits for.
    EpollFile Optional "eventpoll.file",
    EpollReady Optional "eventpoll.rdllist",
    EpollOverflow Optional "eventpoll.ovflist",
    EpollFirstNode Optional "eventpoll.rbr.rb_leftmost",
    EpollItemNode Optional "epitem.rbn",
    EpollItemLink Optional "epitem.rdllink",
    EpollItemFile Optional "epitem.ffd.file",
    PollTask Optional "poll_wqueues.polling_task",
    PollTriggered Optional "poll_wqueues.triggered",
    PollInlineCount Optional "poll_wqueues.inline_index",
    PollInlineEntries Optional "poll_wqueues.inline_entries",
    PollPages Optional "poll_wqueues.table",
    PollPageNext Optional "poll_table_page.next",
    PollPageEnd Optional "poll_table_page.entry",
    PollPageEntries Optional "poll_table_page.entries",
    PollEntryFile Optional "poll_table_entry.filp",
    PollEntryTable Optional "poll_table_entry.wait.private",
    PollEntryLink Optional "poll_table_entry.wait.entry",
    PollEntryQueue Optional "poll_table_entry.wait_address",
    QueueLock Optional "wait_queue_head.lock.rlock.raw_lock.val" | "wait_queue_head.lock.lock.owner",

    PidLevel Required "pid.level",
    PidNumbers Required "pid.numbers",
    CssSetCgroup Optional "css_set.dfl_cgrp",
    CgroupNode Optional "cgroup.kn",
    CgroupLevel Optional "cgroup.level",
    CgroupAncestors Optional "cgroup.ancestors",
    CgroupRoot Optional "cgroup.root",
    CgroupRootId Optional "cgroup_root.hierarchy_id",
    KernfsId Optional "kernfs_node.id",
    KernfsParent Optional "kernfs_node.__parent" | "kernfs_node.parent",

    // The kernel's reasons. The agent's `capture::reasons::needs` says what each is for.
    KernfsName Optional "kernfs_node.name",
    CssCgroup Optional "cgroup_subsys_state.cgroup",
    CssParent Optional "cgroup_subsys_state.parent",
    TaskFrozenBit Optional "task_struct.frozen",
    CgroupFreeze Optional "cgroup.freezer.freeze",
    CgroupParentCss Optional "cgroup.self.parent",
    CfsRqThrottledBit Optional "cfs_rq.throttled",
    CfsRqGroup Optional "cfs_rq.tg",
    GroupCgroup Optional "task_group.css.cgroup",
    TaskEntity Optional "task_struct.se",
    EntityQueue Optional "sched_entity.cfs_rq",
    EntityParent Optional "sched_entity.parent",
    CssSetMemory Optional "css_set.subsys[memory_cgrp_id]",
    MemcgCss Optional "mem_cgroup.css",
    MemcgUsage Optional "mem_cgroup.memory.usage",
    MemcgHigh Optional "mem_cgroup.memory.high",
    MemcgMax Optional "mem_cgroup.memory.max",
    FaultVma Optional "vm_fault.vma",
    FaultAddress Optional "vm_fault.address",
    VmaMemory Optional "vm_area_struct.vm_mm",
    VmaStart Optional "vm_area_struct.vm_start",
    VmaEnd Optional "vm_area_struct.vm_end",
    VmaFile Optional "vm_area_struct.vm_file",
    MutexOwner Optional "mutex.owner",
    RwsemOwner Optional "rw_semaphore.owner",
    WaiterTask Optional "mutex_waiter.task",
    WaiterLink Optional "mutex_waiter.list",
    TaskKernelSp Optional "task_struct.thread.sp" | "task_struct.thread.cpu_context.sp",
    LinkNext Required "list_head.next",
    LinkPrevious Required "list_head.prev",
    FileLockBlocker Optional "file_lock_core.flc_blocker" | "file_lock.fl_blocker",
    FileLockSleepers Optional "file_lock_core.flc_wait.head" | "file_lock.fl_wait.head",
    FileLockFile Optional "file_lock_core.flc_file" | "file_lock.fl_file",
    FileLockOwner Optional "file_lock_core.flc_owner" | "file_lock.fl_owner",
    FileLockPid Optional "file_lock_core.flc_pid" | "file_lock.fl_pid",
    SleeperTask Optional "wait_queue_entry.private",
    SleeperLink Optional "wait_queue_entry.entry",
    NamespaceIds Optional "pid_namespace.idr.idr_rt.xa_head",
    NodeShift Optional "xa_node.shift",
    NodeSlots Optional "xa_node.slots",
    BioDevice Optional "bio.bi_bdev",
    BioOperation Optional "bio.bi_opf",
    BioSector Optional "bio.bi_iter.bi_sector",
    RequestBio Optional "request.bio",
    RequestQueue Optional "request.q",
    QueueDisk Optional "request_queue.disk",
    QueueOperations Optional "request_queue.mq_ops",
    DeviceDisk Optional "block_device.bd_disk",
    DiskName Optional "gendisk.disk_name",
    DiskQueue Optional "gendisk.queue",
    SuperBlockDevice Optional "super_block.s_bdev",

    MmArgStart Required "mm_struct.arg_start",
    MmArgEnd Required "mm_struct.arg_end",
    MmStackStart Required "mm_struct.start_stack",
    MmExeFile Required "mm_struct.exe_file",
    BinprmFilename Required "linux_binprm.filename",
    FileDentry Required "file.f_path.dentry",
    FileMount Required "file.f_path.mnt",
    DentryParent Required "dentry.d_parent",
    DentryName Required "dentry.d_name.name",
    MountVfs Required "mount.mnt",
    MountRoot Required "mount.mnt.mnt_root",
    MountParent Required "mount.mnt_parent",
    MountPoint Required "mount.mnt_mountpoint",

    // Traffic on sockets.
    SockUnread Optional "sock.sk_receive_queue.qlen",
    SockOldestUnread Optional "sock.sk_receive_queue.next",
    SockUnsent Optional "sock.sk_write_queue.qlen",
    SockShutdown Optional "sock.sk_shutdown",
    SockBacklog Optional "sock.sk_ack_backlog",
    SockDrops Optional "sock.sk_drops",
    SockNamespace IfConfigured "sock_common.skc_net.net",
    SocketWaiters Optional "socket.wq.wait.head",
    SocketWaitFlags Optional "socket.wq.flags",
    PacketSock Optional "sk_buff.sk",
    AcceptQueueHead Optional "inet_connection_sock.icsk_accept_queue.rskq_accept_head",
    RequestSock Optional "request_sock.sk",
    TcpArrivedSeq Optional "tcp_sock.rcv_nxt",
    TcpReadSeq Optional "tcp_sock.copied_seq",
    TcpWrittenSeq Optional "tcp_sock.write_seq",
    TcpSentSeq Optional "tcp_sock.snd_nxt",
    TcpAckedSeq Optional "tcp_sock.snd_una",
    TcpAckerSeq Optional "tcp_sock.snd_wl1",
    TcpSmallSeq Optional "tcp_sock.snd_sml",
    TcpWindow Optional "tcp_sock.snd_wnd",
    TcpSegmentSize Optional "tcp_sock.mss_cache",
    TcpNonagleBit Optional "tcp_sock.nonagle",
    TcpClock Optional "tcp_sock.tcp_clock_cache",
    TcpTransmitted Optional "tcp_sock.tcp_wstamp_ns",
    TcpAckedTransmitted Optional "tcp_sock.first_tx_mstamp",
    TcpDelivered Optional "tcp_sock.delivered_mstamp",
    TcpSynTransmitted Optional "tcp_sock.retrans_stamp",
    TcpLostSegments Optional "tcp_sock.lost_out",
    TcpRetransmits Optional "tcp_sock.total_retrans",
    TcpBytesAcked Optional "tcp_sock.bytes_acked",

    // What descriptors refer to.
    TaskFiles Required "task_struct.files",
    TaskFs Required "task_struct.fs",
    FsCwdMount Required "fs_struct.pwd.mnt",
    FsCwdDentry Required "fs_struct.pwd.dentry",
    FilesTable Required "files_struct.fdt",
    FdTableSize Required "fdtable.max_fds",
    FdTableFiles Required "fdtable.fd",
    FileMode Required "file.f_mode",
    FileInode Required "file.f_inode",
    FilePrivate Required "file.private_data",
    DentrySequence Required "dentry.d_seq",
    DentryHashed Required "dentry.d_hash.pprev",
    DentryHashLen Required "dentry.d_name.hash_len",
    DentryInode Required "dentry.d_inode",
    InodeMode Required "inode.i_mode",
    InodeNumber Required "inode.i_ino",
    InodeSuper Required "inode.i_sb",
    SuperDevice Required "super_block.s_dev",
    SuperMagic Required "super_block.s_magic",
    SocketInode Required "socket_alloc.vfs_inode",
    SocketFile Required "socket.file",
    SocketSock Required "socket.sk",
    SockSocket Required "sock.sk_socket",
    SockAddresses Required "sock_common.skc_addrpair",
    SockPorts Required "sock_common.skc_portpair",
    SockFamily Required "sock_common.skc_family",
    SockState Required "sock_common.skc_state",
    SockType Required "sock.sk_type",
    SockProtocol Required "sock.sk_protocol",
    SockMaxBacklog Required "sock.sk_max_ack_backlog",
    SockRemote6 IfConfigured "sock_common.skc_v6_daddr",
    SockLocal6 IfConfigured "sock_common.skc_v6_rcv_saddr",
    InetLocalPort IfConfigured "inet_sock.inet_sport",
    InetArrivalDevice IfConfigured "inet_sock.mc_index",
    InetIpv6 IfConfigured "inet_sock.pinet6",
    Ipv6ArrivalDevice IfConfigured "ipv6_pinfo.mcast_oif",
    UnixAddress IfConfigured "unix_sock.addr",
    UnixPeer IfConfigured "unix_sock.peer",
    UnixAddressUsers IfConfigured "unix_address.refcnt",
    UnixAddressLen IfConfigured "unix_address.len",
    UnixAddressName IfConfigured "unix_address.name",
    SockPeerPid Required "sock.sk_peer_pid",
    PidTasks Required "pid.tasks",
    TaskPidLinks Required "task_struct.pid_links",
    SignalCode Required "kernel_siginfo.si_code",
}

/// Offsets for the probes' architecture module, which gives them their meaning.
pub const ARCH_FIELDS: usize = if crate::IS_ARM64 { 7 } else { 20 };
