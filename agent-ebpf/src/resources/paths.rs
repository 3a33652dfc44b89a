//! The walk from a file up to the root, across mounts. Tracepoints may not call `bpf_d_path`.

use core::{mem::offset_of, ptr::null_mut};

use ktrail_common::{
    config::Field,
    record::RecordType,
    resource::{CHAIN_LIMIT, Chain, FileDefinition, chain_end},
};

use super::{issue, mix};
use crate::{
    kernel::{Address, Prefix},
    ring::emit_part,
    settings::offset,
};

/// Each component of a path is a step, and so is each mount.
const MAX_STEPS: usize = 64;
/// What a step returns in place of a [`chain_end`].
const GO_ON: u32 = u32::MAX;

#[repr(C)]
#[derive(Default)]
struct Walk {
    dentry: Address,
    /// A `struct mount`, and its root.
    mount: Address,
    root: Address,
    /// Covers every component so far, so a rename of any of them changes it.
    hash: u64,
    /// The inode of the file itself.
    inode: Address,
    /// The bytes that the components take, and the most that they may.
    len: u16,
    room: u16,
    deleted: u32,
}

impl Walk {
    /// Each read of kernel memory takes a slot on the stack, of which a chain of calls has 512 bytes.
    /// So this and [`describe_inode`] have frames of their own, which the walk's do not pile on.
    #[inline(never)]
    fn start(&mut self, vfsmount: u64, dentry: u64, room: usize) {
        let mount = Address(vfsmount.wrapping_sub(offset(Field::MountVfs).into()));
        (self.dentry, self.mount, self.root) =
            (Address(dentry), mount, mount.get(Field::MountRoot));
        // Plain zeroes would be merged into a call of `memset`.
        let zero = core::hint::black_box(0);
        (self.hash, self.inode) = (zero, Address(zero));
        (self.len, self.room, self.deleted) = (0, room as u16, 0);
    }
}

#[inline(never)]
fn describe_inode(inode: Address, record: &mut FileDefinition) {
    let file_system: Address = inode.get(Field::InodeSuper);
    record.mode = inode.get(Field::InodeMode);
    record.device = file_system.get(Field::SuperDevice);
    record.magic = file_system.get::<u64>(Field::SuperMagic) as u32;
}

/// Copies the path of a `struct file`.
#[inline(always)]
pub fn copy_path(file: Address, chain: &mut Chain) {
    let mut walk = Walk::default();
    walk.start(file.get(Field::FileMount), file.get(Field::FileDentry), CHAIN_LIMIT);
    chain.end = walk_path(&raw mut walk, chain);
    chain.len = walk.len.into();
}

/// The ticket of a `struct path`. The path is walked each time, and copied only to define it.
#[inline(never)]
#[unsafe(no_mangle)]
pub(super) extern "C" fn path_ticket(vfsmount: u64, dentry: u64, access: u32) -> u64 {
    let mut walk = Walk::default();
    walk.start(vfsmount, dentry, CHAIN_LIMIT);
    let end = walk_path(&raw mut walk, null_mut());
    let Walk { hash, inode, len, deleted, .. } = walk;
    let number: u64 = inode.get(Field::InodeNumber);
    let fingerprint = mix(mix(hash, number), u64::from(access << 1 | deleted));
    issue(fingerprint, |ticket| {
        let len = usize::from(len).min(CHAIN_LIMIT);
        let size = offset_of!(FileDefinition, path.names) + len.next_multiple_of(8);
        let mut is_same = false;
        emit_part(RecordType::FileDefinition, 0, size, |record: &mut FileDefinition| {
            (record.inode, record.access, record.deleted) = (number, access as u16, deleted);
            describe_inode(inode, record);
            walk.start(vfsmount, dentry, len);
            record.path.end = walk_path(&raw mut walk, &raw mut record.path);
            record.path.len = walk.len.into();
            // A rename may have come between the two walks.
            is_same = walk.hash == hash && record.path.end == end;
            record.ticket = if is_same { ticket } else { 0 };
        });
        is_same
    })
}

/// Copies the components to `chain`, unless that is null. Returns one of [`chain_end`].
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn walk_path(walk: *mut Walk, chain: *mut Chain) -> u32 {
    for _ in 0..MAX_STEPS {
        let end = walk_step(walk, chain);
        if end != GO_ON {
            return end;
        }
    }
    chain_end::CUT
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn walk_step(walk: *mut Walk, chain: *mut Chain) -> u32 {
    // SAFETY: the verifier checks that each is null or points to memory of its type's size.
    let (Some(walk), chain) = (unsafe { (walk.as_mut(), chain.as_mut()) }) else {
        return chain_end::CUT;
    };
    let is_first = walk.inode.0 == 0;
    if walk.dentry == walk.root {
        if is_first {
            walk.inode = walk.dentry.get(Field::DentryInode);
        }
        walk.hash = mix(walk.hash, walk.root.0);
        let above: Address = walk.mount.get(Field::MountParent);
        if above == walk.mount {
            return chain_end::ROOT;
        }
        walk.dentry = walk.mount.get(Field::MountPoint);
        (walk.mount, walk.root) = (above, above.get(Field::MountRoot));
        return GO_ON;
    }
    let dentry = Prefix::<7>::read(walk.dentry);
    let (parent, hash_len): (Address, u64) =
        (dentry.get(Field::DentryParent), dentry.get(Field::DentryHashLen));
    if is_first {
        walk.inode = dentry.get(Field::DentryInode);
        // The kernel's `d_unlinked`.
        walk.deleted =
            (dentry.get::<u64>(Field::DentryHashed) == 0 && parent != walk.dentry).into();
    }
    let (start, len) = (usize::from(walk.len), (hash_len >> 32) as usize);
    if parent.0 == 0 || len > 255 || start + len >= usize::from(walk.room) {
        return chain_end::CUT;
    }
    let name: Address = dentry.get(Field::DentryName);
    walk.hash = mix(walk.hash, hash_len);
    if parent == walk.dentry {
        // The kernel does not hash the name of a dentry that is in no directory. The inode's number
        // does not tell it either, since anonymous files share one inode.
        walk.hash =
            mix(mix(walk.hash, name.at(0)), if len > 8 { name.at(len as u64 - 8) } else { 0 });
    }
    if let Some(chain) = chain {
        // The masks give the verifier its bounds. The ring holds zeroes, which end the name.
        let start = core::hint::black_box(start) & (CHAIN_LIMIT - 1);
        let len = core::hint::black_box(len) & 255;
        let sequence: u32 = dentry.get(Field::DentrySequence);
        if !name.copy_bytes(&mut chain.names[start..start + len])
            || sequence & 1 != 0
            || sequence != walk.dentry.get(Field::DentrySequence)
        {
            return chain_end::TORN;
        }
    }
    walk.len = (start + len + 1) as u16;
    if parent == walk.dentry {
        return chain_end::DETACHED;
    }
    walk.dentry = parent;
    GO_ON
}
