//! Names files as the kernel's `d_path` does, and so as /proc/PID/fd and strace do.

use bytemuck::Zeroable;
use ktrail_common::resource::{Chain, FileDefinition, chain_end};
use ktrail_trace::{Name, Resource, ResourceKind};

use crate::enrich::secrets::mask_path;

const PIPEFS_MAGIC: u32 = 0x5049_5045;
const ANON_INODE_FS_MAGIC: u32 = 0x0904_1934;
const PID_FS_MAGIC: u32 = 0x5049_4446;
const NSFS_MAGIC: u32 = 0x6e73_6673;

/// A record ends after the names that it uses.
pub fn padded(record: &[u8]) -> FileDefinition {
    let mut file = FileDefinition::zeroed();
    bytemuck::bytes_of_mut(&mut file)[..record.len()].copy_from_slice(record);
    file
}

pub fn decode(file: &FileDefinition, raw_names: bool) -> Resource {
    let (kind, name) = describe(file, raw_names);
    let (device, inode, name) = (file.device, file.inode, Name::new(name));
    Resource { kind, device, inode, name, ..Resource::default() }
}

fn describe(file: &FileDefinition, raw_names: bool) -> (ResourceKind, Vec<u8>) {
    let kind = match u32::from(file.mode) & libc::S_IFMT {
        libc::S_IFDIR => ResourceKind::Directory,
        libc::S_IFCHR | libc::S_IFBLK => ResourceKind::Device,
        libc::S_IFIFO => ResourceKind::Pipe,
        _ => ResourceKind::File,
    };
    let mut path = Name::new(joined(&file.path));
    // A secret that is masked in the path of a call must not come back as the name of its file.
    if !raw_names {
        mask_path(&mut path, false);
    }
    let path = path.bytes();
    let deleted = if file.deleted != 0 { Resource::DELETED } else { b"" };
    let anonymous = |name: &[u8]| (ResourceKind::Anonymous, [b"anon_inode:", name].concat());
    match (file.path.end, file.magic) {
        (chain_end::ROOT, _) if path.is_empty() => (kind, b"/".into()),
        (chain_end::ROOT, _) => (kind, [path, deleted].concat()),
        (chain_end::DETACHED, PIPEFS_MAGIC) => (kind, Vec::new()),
        (chain_end::DETACHED, ANON_INODE_FS_MAGIC) => anonymous(path.get(1..).unwrap_or_default()),
        (chain_end::DETACHED, PID_FS_MAGIC) => anonymous(b"[pidfd]"),
        (chain_end::DETACHED, NSFS_MAGIC) => {
            (ResourceKind::Anonymous, format!("namespace:[{}]", file.inode).into())
        }
        // A memfd, or shared memory.
        (chain_end::DETACHED, _) if is_unlisted(&file.path) => {
            (kind, [path, Resource::DELETED].concat())
        }
        _ => (kind, [Resource::CUT, path, deleted].concat()),
    }
}

/// The path of a program's file. It is empty if it is not whole.
pub fn executable(chain: &Chain) -> Name {
    let is_whole = chain.end == chain_end::ROOT || is_unlisted(chain);
    if is_whole { Name::new(joined(chain)) } else { Name::default() }
}

/// Whether the file was never in a directory. The other way for a walk to end detached is at the
/// root of a file system, for a file that has been moved out of its bind mount.
fn is_unlisted(chain: &Chain) -> bool {
    chain.end == chain_end::DETACHED && components(chain).count() == 1 && !joined(chain).is_empty()
}

fn components(chain: &Chain) -> impl Iterator<Item = &[u8]> {
    let names = chain.names.get(..chain.len as usize).unwrap_or_default();
    names.rsplit(|&byte| byte == 0).filter(|name| !name.is_empty())
}

fn joined(chain: &Chain) -> Vec<u8> {
    let mut path = Vec::with_capacity(chain.len as usize);
    // The root of a file system is named `/`.
    for name in components(chain).filter(|&name| name != b"/") {
        path.push(b'/');
        path.extend_from_slice(name);
    }
    path
}
