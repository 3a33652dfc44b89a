//! The records that name files, sockets and pipes.
//!
//! A ticket is a fingerprint of all that a name depends on. The probes define a ticket once, and
//! note that in a direct-mapped cache. The agent keeps the definitions in a table of the same shape.

use bytemuck::{Pod, Zeroable};

use crate::record::Head;

/// The entries in the probes' cache, and in the agent's table.
pub const TICKET_SLOTS: usize = 1 << 15;

#[inline(always)]
pub const fn slot_of(ticket: u64) -> usize {
    ticket as usize % TICKET_SLOTS
}

/// The most bytes of a path that are kept. A longer one loses its first components.
pub const CHAIN_LIMIT: usize = 2048;

/// How the walk from a file towards the root ended.
pub mod chain_end {
    /// The path is too long, too deep or unreadable, so its first components are missing.
    pub const CUT: u32 = 0;
    /// At the root of the mount namespace.
    pub const ROOT: u32 = 1;
    /// At a dentry that has no parent and is no mount's root, as that of a pipe or a memfd is.
    pub const DETACHED: u32 = 2;
    /// A component was renamed while it was copied.
    pub const TORN: u32 = 3;
}

/// A path, as a walk from the file to the root finds it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Chain {
    /// The bytes of `names` that are used.
    pub len: u32,
    /// One of [`chain_end`].
    pub end: u32,
    /// Terminated components, the last one first. The verifier wants room for one past the limit.
    pub names: [u8; CHAIN_LIMIT + 256],
}

/// Defines the ticket of anything but a socket. The record ends after the names that `path` uses.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FileDefinition {
    pub head: Head,
    pub ticket: u64,
    pub inode: u64,
    pub device: u32,
    /// The magic number of its file system.
    pub magic: u32,
    pub mode: u16,
    /// Bits of [`access`], which tell the ends of a pipe apart.
    pub access: u16,
    pub deleted: u32,
    pub path: Chain,
}

/// One end of a socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Endpoint {
    /// The bytes of `address` that are used.
    pub len: u16,
    pub port: u16,
    /// How many Unix sockets share the address. Accepted ones share their listener's.
    pub users: u32,
    /// An IPv4 or IPv6 address, or a `sun_path`.
    pub address: [u8; 112],
}

/// What a socket is, and where its ends are.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Socket {
    /// 0 before it has been accepted, and after it has been closed.
    pub inode: u64,
    /// The same for the socket that a Unix socket is connected to.
    pub peer_inode: u64,
    /// Tells apart the network namespaces of IP sockets. A Unix socket has the kernel's address of
    /// its listener's `unix_address` here, which a listener shares with the sockets that it makes.
    pub realm: u64,
    pub device: u32,
    pub family: u16,
    /// `SOCK_STREAM` or the like.
    pub style: u16,
    pub protocol: u16,
    pub listens: u16,
    /// Non-zero for a TCP socket that a listener made, and for any Unix socket that is connected.
    pub accepted: u32,
    pub local: Endpoint,
    pub remote: Endpoint,
}

/// Defines the ticket of a socket.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketDefinition {
    pub head: Head,
    pub ticket: u64,
    /// If the socket was accepted, this is the process that called `connect`, where that is known.
    pub connector: Process,
    pub socket: Socket,
}

/// `FMODE_READ` and `FMODE_WRITE`.
pub mod access {
    pub const READ: u16 = 1;
    pub const WRITE: u16 = 2;
}

/// A descriptor of any process, as the iterator over all open files lists it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Holding {
    pub process: Process,
    /// The id of the process's parent.
    pub parent: u32,
    /// The [`access`] to a pipe, of which `socket` has only the inode and device. 0 for a socket.
    pub pipe_access: u32,
    pub socket: Socket,
}

/// Address families.
pub mod family {
    pub const UNIX: u16 = 1;
    pub const INET: u16 = 2;
    pub const INET6: u16 = 10;
}

/// The part that a resource has in a call.
pub mod place {
    /// The detail is the index of the argument.
    pub const DESCRIPTOR: u32 = 0;
    /// The detail is the new descriptor.
    pub const CREATED: u32 = 1;
    pub const WORKING_DIRECTORY: u32 = 2;
}

/// A resource that the thread's open call uses or makes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Operand {
    pub head: Head,
    pub ticket: u64,
    /// One of [`place`].
    pub place: u32,
    pub detail: u32,
}

/// The `struct sockaddr` that an argument of the thread's open call points to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SocketAddress {
    pub head: Head,
    pub arg: u32,
    pub len: u32,
    pub bytes: [u8; 112],
}

/// A process that need not be traced.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Process {
    /// 0 for none.
    pub pid: u32,
    /// Its id as the agent's namespace sees it; 0 if it is outside that.
    pub local_pid: u32,
    pub comm: [u8; 16],
}

/// The thread is sent a signal.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Signal {
    pub head: Head,
    pub signal: u64,
    pub sender: Process,
}
