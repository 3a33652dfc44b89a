//! Tells the reason for an uninterruptible wait from the functions in its kernel stack.

use ktrail_common::reason::blocked;
use ktrail_trace::{Name, Reason};

/// What a function says about a wait below it. Of several, the greatest rank counts, and of those
/// the innermost function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// It reads or writes, but perhaps no disk: NFS and FUSE pass through it too.
    Hint,
    /// It waits for a disk. Its callers may tell what for.
    Transfer,
    Cause,
    /// It is the cause of whatever it calls.
    Root,
}

/// A name has no leading underscores, and `*` at one end stands for any text. A reason of None
/// means that the wait is not what the callers suggest.
#[rustfmt::skip]
const FUNCTIONS: &[(Rank, Option<Reason>, &[&str])] = {
    use {Rank::*, Reason::*};
    &[
        (Root, Some(MemoryHigh), &["mem_cgroup_handle_over_high"]),
        (Cause, Some(KernelLock), &[
            "mutex_lock*", "ww_mutex_lock*", "rt_mutex_*", "rwsem_down_*", "rwbase_*", "down",
            "down_*", "percpu_rwsem_wait", "percpu_down_*",
        ]),
        (Cause, Some(Journal), &[
            "jbd2_*", "start_this_handle", "ext4_fc_commit", "xfs_log_*", "xlog_*",
            "btrfs_sync_log", "btrfs_commit_transaction", "btrfs_wait_for_commit",
            "wait_current_trans",
        ]),
        (Cause, Some(Flush), &["blkdev_issue_flush"]),
        (Cause, Some(WriteBack), &[
            "*_fsync", "*_fdatasync", "*_sync_file", "vfs_fsync_range", "sync_file_range",
            "sync_filesystem", "sync_inodes_sb", "ksys_sync",
        ]),
        (Cause, Some(DirtyThrottle), &["balance_dirty_pages*"]),
        (Cause, Some(MajorFault), &["filemap_fault"]),
        (Cause, Some(Swap), &["do_swap_page", "shmem_swapin_folio"]),
        (Cause, None, &["migration_entry_wait*"]),
        (Cause, Some(Reclaim), &[
            "try_to_free_pages", CGROUP_RECLAIM, "alloc_pages_direct_compact", "reclaim_throttle",
        ]),
        (Transfer, Some(DiskRead), &[
            "ext4_read_bh*", "ext4_bread*", "ext4_find_entry", "ext4_get_inode_loc",
            "ext4_wait_block_bitmap", "bread_gfp", "xfs_buf_read*", "btrfs_read_extent_buffer",
        ]),
        (Transfer, Some(DiskWrite), &["sync_dirty_buffer", "btrfs_wait_ordered_*"]),
        (Hint, Some(DiskRead), &["*_read_iter", "filemap_read", "*_splice_read", "vfs_read*"]),
        (Hint, Some(DiskWrite), &[
            "*_write_iter", "vfs_write*", "folio_wait_writeback*", "do_writepages",
        ]),
    ]
};

const CGROUP_RECLAIM: &str = "try_to_free_mem_cgroup_pages";

#[derive(Clone)]
pub struct Frame {
    /// Without the compiler's suffixes, such as `.isra.0`. Empty if it is unknown.
    pub function: Name,
    meaning: Option<(Rank, Option<Reason>)>,
}

impl Frame {
    pub fn new(symbol: &Name) -> Self {
        let symbol = symbol.text();
        let function = symbol.split('.').next().unwrap_or_default();
        let name = function.trim_start_matches('_');
        let matches = |pattern: &&str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*'))
        {
            (Some(end), _) => name.ends_with(end),
            (_, Some(start)) => name.starts_with(start),
            _ => name == *pattern,
        };
        let row = FUNCTIONS.iter().find(|row| row.2.iter().any(matches));
        Self { function: Name::new(function), meaning: row.map(|row| (row.0, row.1)) }
    }

    pub fn is_scheduler(&self) -> bool {
        self.function.bytes() == b"__schedule"
    }

    fn is_lock(&self) -> bool {
        matches!(self.meaning, Some((_, Some(Reason::KernelLock))))
    }
}

#[derive(Debug, PartialEq)]
pub struct Reading {
    pub reason: Reason,
    /// The function that asks for a kernel lock.
    pub asker: Name,
    /// Reclaim is for a cgroup's limit, and not for the machine.
    pub is_in_cgroup: bool,
}

impl Reading {
    pub fn of(reason: Reason) -> Self {
        Self { reason, asker: Name::default(), is_in_cgroup: false }
    }
}

/// `frames` has the innermost first, and `flags` are those of [`blocked`].
pub fn read(frames: &[Frame], flags: u32, has_disk: bool) -> Option<Reading> {
    let has = |flag| flags & flag != 0;
    let meanings = frames.iter().rev().filter_map(|frame| frame.meaning);
    let reason = match meanings.max_by_key(|meaning| meaning.0) {
        Some((Rank::Root, reason)) => reason?,
        _ if has(blocked::QUEUED_ON_LOCK) => Reason::KernelLock,
        Some((Rank::Transfer | Rank::Cause, reason)) => reason?,
        _ if !has(blocked::IOWAIT) || !has_disk => return None,
        _ if has(blocked::OWN_WRITE) => Reason::DiskWrite,
        _ if has(blocked::OWN_REQUEST) => Reason::DiskRead,
        hint => hint?.1?,
    };
    let from_lock = &frames[frames.iter().position(Frame::is_lock).unwrap_or(0)..];
    let asker = from_lock.iter().find(|frame| !frame.is_lock());
    Some(Reading {
        reason,
        asker: asker.map(|frame| frame.function.clone()).unwrap_or_default(),
        is_in_cgroup: frames.iter().any(|it| it.function.bytes() == CGROUP_RECLAIM.as_bytes()),
    })
}

#[cfg(test)]
mod tests {
    use blocked::*;

    use super::*;

    fn reading(stack: &str, flags: u32, has_disk: bool) -> Option<Reading> {
        let frames = stack.split(' ').map(|name| Frame::new(&Name::new(name)));
        read(&Vec::from_iter(frames), flags, has_disk)
    }

    #[test]
    fn the_innermost_cause_counts_and_a_transfer_yields_to_its_purpose() {
        for (stack, reason) in [
            ("jbd2_log_wait_commit ext4_sync_file", Some(Reason::Journal)),
            ("__sync_dirty_buffer ext4_sync_file", Some(Reason::WriteBack)),
            ("ext4_read_bh filemap_fault vfs_write", Some(Reason::MajorFault)),
            ("reclaim_throttle filemap_fault", Some(Reason::Reclaim)),
            ("reclaim_throttle __mem_cgroup_handle_over_high", Some(Reason::MemoryHigh)),
            ("migration_entry_wait_on_locked do_swap_page", None),
            ("wait_for_completion_state kernel_clone", None),
        ] {
            assert_eq!(reading(stack, IOWAIT, true).map(|it| it.reason), reason, "{stack}");
        }
    }

    #[test]
    fn a_read_or_write_is_from_a_disk_only_in_io_wait_and_with_a_disk() {
        let reason = |stack, flags, has_disk| reading(stack, flags, has_disk).map(|it| it.reason);
        assert_eq!(reason("filemap_read vfs_read", IOWAIT, true), Some(Reason::DiskRead));
        assert_eq!(reason("filemap_read nfs_file_read vfs_read", IOWAIT, false), None);
        assert_eq!(reason("msleep vfs_read", 0, true), None);
        let partial_page = "__wait_on_buffer ext4_file_write_iter";
        assert_eq!(reason(partial_page, IOWAIT | OWN_REQUEST, true), Some(Reason::DiskRead));
    }

    #[test]
    fn a_lock_is_named_by_the_function_that_asks_for_it() {
        let asker = |stack, flags| reading(stack, flags, true).unwrap().asker.to_string();
        let seen = "schedule rwsem_down_write_slowpath down_write path_openat.isra.0 do_filp_open";
        assert_eq!(asker(seen, 0), "path_openat");
        assert_eq!(asker("btrfs_inode_lock btrfs_sync_file", QUEUED_ON_LOCK), "btrfs_inode_lock");
    }
}
