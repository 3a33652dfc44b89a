//! Names what descriptors refer to. [`ktrail_common::resource`] says what a ticket is.
//!
//! Take a ticket before reserving the record that carries it, or reading the clock for it. Its
//! definition then has the earlier time, so the agent sees that first.

pub mod operands;
mod paths;
mod peers;
mod sockets;

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use ktrail_common::{
    config::Field,
    resource::{Process, TICKET_SLOTS, slot_of},
};
pub use paths::copy_path;
pub use sockets::{sock_ticket, typed_socket_ticket};

use crate::{
    kernel::{Address, Task, Typed, local_id},
    settings::patched,
};

/// The tickets whose definitions the agent has.
#[btf_map]
static DEFINED: Array<u64, TICKET_SLOTS> = Array::new();

/// The `struct file` behind a descriptor of `task`, or 0.
#[inline(always)]
pub fn at(task: Task, fd: u32) -> Address {
    let table: Typed = task.0.get::<Typed>(Field::TaskFiles).get(Field::FilesTable);
    if fd >= table.get(Field::FdTableSize) {
        return Address(0);
    }
    // The verifier refuses to load a pointer to pointers from a typed struct.
    table.address().get::<Address>(Field::FdTableFiles).at(u64::from(fd) * 8)
}

/// The ticket of a `struct file`. It is 0 for none, and if there was no room for its definition.
///
/// An address that was not read from memory must be made [`Address::untyped`] first.
#[inline(always)]
pub fn ticket(file: Address) -> u64 {
    file_ticket(file.0)
}

/// This and the other exported functions are verified once in a program, and not at each call.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn file_ticket(file: u64) -> u64 {
    const READ_OR_WRITE: u32 = 3;
    if file == 0 {
        return 0;
    }
    let (file, mut access) = (Address(file), 0);
    let private: Address = file.get(Field::FilePrivate);
    if private.0 != 0 {
        // A socket and its inode are allocated as one.
        let inode = private.member(Field::SocketInode);
        if inode == file.get(Field::FileInode) {
            let sock: Address = private.get(Field::SocketSock);
            return sock_ticket(sock.0, inode.get(Field::InodeNumber));
        }
        access = file.get::<u32>(Field::FileMode) & READ_OR_WRITE;
    }
    paths::path_ticket(file.get(Field::FileMount), file.get(Field::FileDentry), access)
}

/// Fills in the process of a `task_struct`.
#[inline(always)]
pub fn label_process(task: Address, process: &mut Process) {
    let leader: Address = task.get(Field::TaskLeader);
    (process.pid, process.local_pid) = (leader.get(Field::TaskPid), local_id(leader));
    leader.member(Field::TaskComm).copy_string(&mut process.comm);
}

/// Adds a word to a fingerprint.
#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// Makes a ticket of a fingerprint. `define` writes its definition, and returns whether it did.
#[inline(always)]
fn issue(fingerprint: u64, define: impl FnOnce(u64) -> bool) -> u64 {
    let ticket = fingerprint | 1 << 63;
    let Some(slot) = DEFINED.get_ptr_mut(slot_of(ticket) as u32) else { return 0 };
    // SAFETY: array elements are never freed, and each is read and written as one word.
    unsafe {
        if patched(&*slot) != ticket {
            if !define(ticket) {
                return 0;
            }
            slot.write_volatile(ticket);
        }
    }
    ticket
}
