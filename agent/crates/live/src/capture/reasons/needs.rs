//! The kernel's struct members that each reason needs. A probe checks the first of its list.

use ktrail_common::config::Field::{self, *};

pub const QUOTA_OWNERS: &[Field] = &[
    CfsRqThrottledBit,
    CfsRqGroup,
    GroupCgroup,
    TaskEntity,
    EntityQueue,
    EntityParent,
    CgroupNode,
    KernfsId,
    KernfsName,
    KernfsParent,
];

pub const FREEZER: &[Field] = &[
    TaskFrozenBit,
    TaskCgroups,
    CgroupFreeze,
    CgroupParentCss,
    CssCgroup,
    KernfsName,
    KernfsParent,
];

pub const MEMORY_LIMITS: &[Field] = &[
    CssSetMemory,
    TaskCgroups,
    MemcgCss,
    MemcgUsage,
    MemcgHigh,
    MemcgMax,
    CssParent,
    CssCgroup,
    KernfsName,
    KernfsParent,
];

pub const FAULTED_FILES: &[Field] = &[FaultVma, FaultAddress, VmaMemory, VmaStart, VmaEnd, VmaFile];

pub const KERNEL_LOCKS: &[Field] = &[WaiterTask, WaiterLink, TaskKernelSp, MutexOwner, RwsemOwner];

pub const FILE_LOCKS: &[Field] = &[
    FileLockBlocker,
    FileLockSleepers,
    FileLockFile,
    FileLockOwner,
    FileLockPid,
    SleeperTask,
    SleeperLink,
    NamespaceIds,
    NodeShift,
    NodeSlots,
];

pub const DISKS: &[Field] = &[
    BioDevice,
    BioOperation,
    BioSector,
    RequestBio,
    RequestQueue,
    QueueDisk,
    QueueOperations,
    DeviceDisk,
    DiskName,
    DiskQueue,
    SuperBlockDevice,
];
