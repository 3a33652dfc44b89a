//! What the agent needs to name the process at the other end of a pipe or a socket.
//!
//! An iterator lists who holds each end. A connection may be gone before that runs, so the process
//! that made it is noted too.

use aya_ebpf::{
    btf_maps::LruHashMap,
    helpers::bpf_seq_write,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use ktrail_common::{
    config::Field,
    resource::{Holding, Process, access, family},
};

use super::{label_process, mix, sockets::describe_socket};
use crate::{
    kernel::{Address, Task, Typed},
    settings::offset,
};

/// Who has called `connect` for a TCP connection within this machine. The key is the client's
/// socket at first. Once that has its port, it is the [`Ends::key`].
#[btf_map]
static CONNECTORS: LruHashMap<u64, Process, 4096> = LruHashMap::new();

/// The ends of a TCP socket, each address folded into a word.
struct Ends {
    local: u64,
    remote: u64,
    is_loopback: bool,
}

impl Ends {
    #[inline(always)]
    fn of(sock: Address) -> Self {
        const V4_MAPPED: u64 = u64::from_be(0xffff << 32);
        if sock.get::<u16>(Field::SockFamily) == family::INET6 {
            let [high, low]: [u64; 2] = sock.get(Field::SockRemote6);
            if high != 0 || low as u32 != V4_MAPPED as u32 {
                let own: [u64; 2] = sock.get(Field::SockLocal6);
                let (local, remote) = (mix(mix(0, own[0]), own[1]), mix(mix(0, high), low));
                return Self { local, remote, is_loopback: high == 0 && low == 1u64.to_be() };
            }
        }
        let [remote, local]: [u32; 2] = sock.get(Field::SockAddresses);
        let is_loopback = u32::from_be(remote) >> 24 == 127;
        Self { local: local.into(), remote: remote.into(), is_loopback }
    }

    /// It is the same at both ends of a connection.
    #[inline(always)]
    fn key(&self, sock: Address, is_client: bool) -> u64 {
        let [remote_port, local_port]: [u16; 2] = sock.get(Field::SockPorts);
        let local = mix(mix(0, self.local), local_port.into());
        let remote = mix(mix(0, self.remote), u16::from_be(remote_port).into());
        let (client, server) = if is_client { (local, remote) } else { (remote, local) };
        mix(mix(sock.get(Field::SockNamespace), client), server)
    }
}

#[btf_tracepoint(function = "inet_sock_set_state")]
fn note_connector(ctx: BtfTracePointContext) {
    const ESTABLISHED: i32 = 1;
    const SYN_SENT: i32 = 2;
    let (old, new) = (ctx.arg::<i32>(1), ctx.arg::<i32>(2));
    if old != SYN_SENT && new != SYN_SENT {
        return;
    }
    let sock = Address(ctx.arg(0)).untyped();
    let ends = Ends::of(sock);
    if !ends.is_loopback && ends.local != ends.remote {
        return;
    }
    // Only the first change is sure to be made by the process itself.
    if new == SYN_SENT {
        let mut process = Process::default();
        label_process(Task::current().0.address(), &mut process);
        _ = CONNECTORS.insert(sock.0, process, 0);
        return;
    }
    if new == ESTABLISHED {
        // SAFETY: the value is copied at once.
        let process = unsafe { CONNECTORS.get(sock.0) }.copied().unwrap_or_default();
        _ = CONNECTORS.insert(ends.key(sock, true), process, 0);
    }
    _ = CONNECTORS.remove(sock.0);
}

/// Fills in the process that made the connection which `sock` was accepted from, if that is known.
#[inline(always)]
pub fn find_connector(sock: Address, family: u16, process: &mut Process) {
    if family == family::UNIX {
        let link: u64 = sock.get::<Address>(Field::SockPeerPid).get(Field::PidTasks);
        if link != 0 {
            label_process(Address(link - u64::from(offset(Field::TaskPidLinks))), process);
        }
        return;
    }
    // SAFETY: the value is copied at once.
    if let Some(noted) = unsafe { CONNECTORS.get(Ends::of(sock).key(sock, false)) } {
        *process = *noted;
    }
}

/// The kernel's `bpf_iter__task_file`.
#[repr(C)]
struct Context {
    meta: Typed,
    task: *const u8,
    fd: u32,
    file: *const u8,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
extern "C" fn list_holdings(ctx: &Context) -> i32 {
    const TYPE_BITS: u16 = 0o170_000;
    const FIFO: u16 = 0o010_000;
    /// A read returns only once it has output, so other files get an empty entry now and then.
    const FILES_PER_ENTRY: u32 = 8;
    let (task, file) = (Task::new(ctx.task), Typed(ctx.file));
    if task.0.0.is_null() || file.0.is_null() {
        return 0;
    }
    let mut holding: Holding = bytemuck::Zeroable::zeroed();
    let inode = file.get::<Typed>(Field::FileInode);
    let private: Address = file.address().get(Field::FilePrivate);
    if private.member(Field::SocketInode) == inode.address() {
        describe_socket(private.get(Field::SocketSock), &mut holding.socket);
    } else if inode.get::<u16>(Field::InodeMode) & TYPE_BITS == FIFO {
        holding.pipe_access =
            file.get::<u32>(Field::FileMode) & u32::from(access::READ | access::WRITE);
        holding.socket.inode = inode.get(Field::InodeNumber);
        holding.socket.device = inode.get::<Typed>(Field::InodeSuper).get(Field::SuperDevice);
    } else if !ctx.fd.is_multiple_of(FILES_PER_ENTRY) {
        return 0;
    }
    label_process(task.0.address(), &mut holding.process);
    holding.parent = Task(task.0.get(Field::TaskParent)).pid();
    // SAFETY: `seq` is the first member of `bpf_iter_meta`, and the length is the entry's.
    unsafe {
        bpf_seq_write(ctx.meta.at(0), (&raw const holding).cast(), size_of_val(&holding) as u32)
    };
    0
}
