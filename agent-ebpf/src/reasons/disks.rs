//! Which disk a target waits for, and whose requests that disk serves meanwhile.
//!
//! Every request's submitter is noted, since any may be in a target's way later. A completion makes
//! a record only while a target waits for its disk.

use core::sync::atomic::{Ordering, compiler_fence};

use aya_ebpf::{
    btf_maps::Array,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use ktrail_common::{
    config::Field,
    reason::{Blocked, DiskDone, REQUEST_NOTES, Submitter, blocked, submitter},
    record::RecordType,
};

use super::{call, file_of_call, mix, name_process, notes};
use crate::{
    arch,
    kernel::{Address, Task, Typed, has},
    ring::{emit, is_crowded, now},
    settings::{atomic_add, compare_and_swap, is_open, patched},
    targets::is_target,
};

/// A thread's latest request, and the disk that is watched for it.
#[repr(C)]
pub struct Note {
    /// The thread's id above its disk's place in [`WAITERS`], or 0.
    watch: u64,
    /// Below any stacked device, such as LVM's.
    disk: Address,
    /// Fingerprints of the thread with its call, and with the file system of that call's file.
    call: u64,
    file_system: u64,
    flags: u64,
}

#[repr(C)]
struct Request {
    /// 0 while the rest is being written.
    key: u64,
    queued: u64,
    submitter: Submitter,
}

/// The agent gives it [`REQUEST_NOTES`] elements if the recording needs them.
#[btf_map]
static REQUESTS: Array<Request, 1> = Array::new();

/// How many targets wait for the disks that share each place. The last element is their sum.
#[btf_map]
static WAITERS: Array<u64, { ANY_DISK as usize + 1 }> = Array::new();
const ANY_DISK: u32 = 64;

#[inline(always)]
fn place(disk: Address) -> u32 {
    mix(0, disk.0) as u32 % ANY_DISK
}

#[inline(always)]
fn is_watched(place: u32) -> bool {
    WAITERS.get(place).is_some_and(|waiters| patched(waiters) != 0)
}

#[inline(always)]
fn count(watch: u64, change: u64) {
    for place in [watch as u32, ANY_DISK] {
        if let Some(waiters) = WAITERS.get_ptr_mut(place) {
            // SAFETY: array elements are never freed.
            atomic_add(unsafe { &mut *waiters }, change);
        }
    }
}

/// Whoever takes a watch out of its slot uncounts it, so the counts stay right if threads collide.
#[inline(always)]
fn replace_watch(note: &mut Note, old: u64, new: u64) {
    if compare_and_swap(&mut note.watch, old, new) {
        if old != 0 {
            count(old, u64::MAX);
        }
        if new != 0 {
            count(new, 1);
        }
    }
}

/// Names the disk in `record`, and has its completions recorded until `task` runs again.
#[inline(always)]
pub fn watch(task: Task, disk: Address, record: &mut Blocked) {
    let Some(notes) = notes(task).filter(|_| disk.0 != 0) else { return };
    record.disk = disk.0;
    disk.member(Field::DiskName).copy_string(&mut record.disk_name);
    let old = patched(&notes.disk.watch);
    replace_watch(&mut notes.disk, old, u64::from(task.tid()) << 32 | u64::from(place(disk)));
}

#[inline(always)]
pub fn stop_watching(task: Task) {
    if is_watched(ANY_DISK)
        && let Some(notes) = notes(task)
        && let old @ 1.. = patched(&notes.disk.watch)
        && (old >> 32) as u32 == task.tid()
    {
        replace_watch(&mut notes.disk, old, 0);
    }
}

/// A call keeps its registers until it returns, and so does a fault. `sleep` is the kernel's count
/// of the task's sleeps once the wait has begun.
#[inline(always)]
fn call_fingerprint(task: Task, sleep: u64) -> u64 {
    // Nothing tells a kernel thread's tasks apart, so its request counts only for its next sleep.
    if task.is_kernel() {
        return mix(task.tid().into(), sleep << 32);
    }
    let regs = task.user_regs();
    let hash = mix(u64::from(task.tid()) << 32, (call(task) as u32).into());
    let hash = mix(hash, arch::registers(regs).ip);
    mix(mix(hash, arch::argument(regs, false, 0)), arch::argument(regs, false, 1))
}

#[inline(always)]
fn file_system(file: Address) -> Address {
    if file.0 == 0 { file } else { file.get::<Address>(Field::FileInode).get(Field::InodeSuper) }
}

/// The disk that `task` may be waiting for, or 0, with flags from [`blocked`].
#[inline(always)]
pub fn of_wait(task: Task, faulted: Address) -> (Address, u32) {
    let Some(notes) = notes(task).filter(|_| has(Field::BioDevice)) else { return (Address(0), 0) };
    let note = &notes.disk;
    if note.call == call_fingerprint(task, task.sleeps()) {
        return (note.disk, note.flags as u32);
    }
    let file_system = file_system(if faulted.0 == 0 { file_of_call(task) } else { faulted });
    if file_system.0 == 0 {
        return (Address(0), 0);
    }
    let device: Address = file_system.get(Field::SuperBlockDevice);
    let disk: Address = if device.0 == 0 { device } else { device.get(Field::DeviceDisk) };
    // Only a disk with `mq_ops` has requests of its own. overlayfs and btrfs name no disk at all.
    let has_requests = disk.0 != 0
        && disk.get::<Address>(Field::DiskQueue).get::<u64>(Field::QueueOperations) != 0;
    let is_known = !has_requests && note.file_system == mix(task.tid().into(), file_system.0);
    (if is_known { note.disk } else { disk }, 0)
}

/// The note for the request that starts with `bio`, and the key that it has if it is about that.
#[inline(always)]
fn request_note(bio: Typed) -> Option<(&'static mut Request, u64)> {
    let hash = mix(0, bio.address().untyped().0);
    let request = REQUESTS.get_ptr_mut(hash as u32 % REQUEST_NOTES as u32)?;
    // SAFETY: array elements are never freed, and are plain integers.
    Some((unsafe { &mut *request }, mix(hash, bio.get(Field::BioSector)) | 1))
}

/// This runs in the submitter, once for each request. The issue often runs in a kernel's worker.
#[btf_tracepoint(function = "block_getrq")]
fn block_getrq(ctx: BtfTracePointContext) {
    const WRITE: u32 = 1;
    const SYNC: u32 = 1 << 11;
    const PF_WQ_WORKER: u32 = 0x20;
    const PF_KTHREAD: u32 = 0x0020_0000;
    let (bio, task) = (Typed(ctx.arg(0)), Task::current());
    let Some((request, key)) = request_note(bio) else { return };
    let (operation, kind) =
        (bio.get::<u32>(Field::BioOperation), task.0.get::<u32>(Field::TaskFlags));
    request.key = 0;
    compiler_fence(Ordering::SeqCst);
    request.queued = now();
    request.submitter = bytemuck::Zeroable::zeroed();
    name_process(task.0.address(), &mut request.submitter.process);
    request.submitter.flags = match operation & (WRITE | SYNC) {
        WRITE if kind & PF_WQ_WORKER != 0 => submitter::WRITE_BACK,
        SYNC.. if kind & PF_KTHREAD != 0 => submitter::KERNEL_SYNC,
        _ => 0,
    };
    compiler_fence(Ordering::SeqCst);
    request.key = key;
    if is_target(task)
        && let Some(notes) = notes(task)
    {
        let note = &mut notes.disk;
        note.disk = bio.get::<Typed>(Field::BioDevice).address().get(Field::DeviceDisk);
        note.call = call_fingerprint(task, task.sleeps() + 1);
        note.file_system = mix(task.tid().into(), file_system(file_of_call(task)).0);
        note.flags = (blocked::OWN_REQUEST | ((operation & WRITE) * blocked::OWN_WRITE)).into();
    }
}

#[btf_tracepoint(function = "block_rq_complete")]
fn block_rq_complete(ctx: BtfTracePointContext) {
    if !is_watched(ANY_DISK) || !is_open() {
        return;
    }
    let done = Typed(ctx.arg(0));
    let disk = done.get::<Typed>(Field::RequestQueue).address().get::<Address>(Field::QueueDisk);
    let bio: Typed = done.get(Field::RequestBio);
    // A flush has no bio, and the requests that asked for it complete next. The shares need only
    // a sample of the completions, so the scheduler's events come first.
    if !is_watched(place(disk)) || bio.0.is_null() || is_crowded() {
        return;
    }
    let Some((request, key)) = request_note(bio) else { return };
    emit(RecordType::DiskDone, 0, |record: &mut DiskDone| {
        (record.disk, record.queued, record.submitter) =
            (disk.0, request.queued, request.submitter);
        compiler_fence(Ordering::SeqCst);
        if patched(&request.key) != key {
            record.submitter = bytemuck::Zeroable::zeroed();
        }
    });
}
