//! Writing a record into the current CPU's ring, or counting it as lost.
//!
//! [`ktrail_common::ring`] says why probes may interrupt each other here.

use aya_ebpf::{btf_maps::Array, helpers::bpf_ktime_get_ns, macros::btf_map};
use ktrail_common::{
    record::{Head, RecordType},
    ring::{SEGMENT, place},
};

use crate::{
    arch,
    kernel::this_cpu,
    settings::{BPF_F_MMAPABLE, compare_and_swap, config, cpu_state, ordered_add, patched},
};

/// An attempt to reserve fails only if another probe has run in its few instructions.
const ATTEMPTS: usize = 4;
const FULL: u64 = u64::MAX;

/// The agent gives it its size.
#[btf_map]
static RINGS: Array<[u64; SEGMENT as usize / 8], 1, BPF_F_MMAPABLE> = Array::new();

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// Emits a `T`, which starts with a [`Head`]. Returns whether there was room.
#[inline(always)]
pub fn emit<T>(kind: RecordType, id: u32, fill: impl FnOnce(&mut T)) -> bool {
    emit_part(kind, id, size_of::<T>(), fill)
}

/// As [`emit`], for the first `size` bytes of a `T`, in whole words. `fill` writes no further.
#[inline(always)]
pub fn emit_part<T>(kind: RecordType, id: u32, size: usize, fill: impl FnOnce(&mut T)) -> bool {
    write(
        Some(kind),
        id,
        size,
        #[inline(always)]
        |record| {
            fill(record);
            kind
        },
    )
}

/// As [`emit`], but `fill` may withdraw the record by returning false. `counts_loss` is false if
/// the record's loss has been counted before.
#[inline(always)]
pub fn emit_if<T>(
    kind: RecordType,
    counts_loss: bool,
    id: u32,
    fill: impl FnOnce(&mut T) -> bool,
) -> bool {
    let fill = |record: &mut T| if fill(record) { kind } else { RecordType::Nothing };
    write(counts_loss.then_some(kind), id, size_of::<T>(), fill)
}

/// `fill` returns the type. The clock is read after the reservation: the merge relies on that order.
#[inline(always)]
fn write<T>(
    lost_as: Option<RecordType>,
    id: u32,
    size: usize,
    fill: impl FnOnce(&mut T) -> RecordType,
) -> bool {
    let cpu = this_cpu();
    let room = size_of::<T>() as u64;
    let position = reserve(cpu, size as u64, room);
    let record = if position == FULL { core::ptr::null_mut() } else { at(cpu, position, room) };
    if record.is_null() {
        if let Some(kind) = lost_as {
            count_loss(cpu, kind);
        }
        return false;
    }
    let ns = now();
    // SAFETY: the segment has room for a `T`, which is plain integers that start with a `Head`.
    unsafe {
        (*record).begin(cpu, ns, id);
        let kind = fill(&mut *record.cast());
        arch::publish(&raw mut (*record).seal, Head::seal(ns, size, kind));
    }
    true
}

/// Takes `size` bytes at a place where `room` bytes would fit. Returns their position, or [`FULL`].
///
/// Exported, it is verified once in each program, and not at each call.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn reserve(cpu: u32, size: u64, room: u64) -> u64 {
    let Some(state) = cpu_state(cpu) else { return FULL };
    for _ in 0..ATTEMPTS {
        let from = patched(&state.reserved);
        let start = place(from, room, config!(ring_size));
        if start + size > patched(&state.limit) {
            break;
        }
        if compare_and_swap(&mut state.reserved, from, start + size) {
            if start != from {
                leave_hole(cpu, from, start - from);
            }
            return start;
        }
    }
    FULL
}

#[inline(always)]
fn leave_hole(cpu: u32, position: u64, size: u64) {
    let head = at(cpu, position, size_of::<Head>() as u64);
    if !head.is_null() {
        // SAFETY: the hole has been reserved, and holds a head.
        unsafe {
            arch::publish(&raw mut (*head).seal, Head::seal(0, size as usize, RecordType::Nothing))
        };
    }
}

/// Never null for a position that [`place`] gave. The checks are for the verifier.
#[inline(always)]
fn at(cpu: u32, position: u64, room: u64) -> *mut Head {
    let ring_size = config!(ring_size);
    let address = u64::from(cpu) * ring_size + (position & (ring_size - 1));
    let offset = address & (SEGMENT - 8);
    match RINGS.get_ptr_mut((address / SEGMENT) as u32) {
        // SAFETY: the offset is within the segment.
        Some(segment) if offset <= SEGMENT - room => unsafe {
            segment.byte_add(offset as usize).cast()
        },
        _ => core::ptr::null_mut(),
    }
}

#[inline(always)]
fn has_less_room_than(bytes: u64) -> bool {
    cpu_state(this_cpu()).is_none_or(|state| state.reserved + bytes > state.limit)
}

/// Whether this CPU's ring is over half full.
#[inline(always)]
pub fn is_crowded() -> bool {
    has_less_room_than(config!(ring_size) / 2)
}

/// Counts a syscall's entry or exit as lost if the ring's room is needed for other events. Returns
/// whether it did. The call's paths and descriptors then make no records either.
#[inline(always)]
pub fn sheds(kind: RecordType) -> bool {
    let is_shed = has_less_room_than(config!(room_beside_calls));
    if is_shed {
        count_loss(this_cpu(), kind);
    }
    is_shed
}

#[inline(never)]
pub fn count_loss(cpu: u32, kind: RecordType) {
    let Some(state) = cpu_state(cpu) else { return };
    let ns = now();
    if state.first_loss == 0 {
        state.first_loss = ns;
    }
    state.last_loss = ns;
    // The compiler knows that every type is in range, and would drop the check that verifiers need.
    if let Some(lost) = state.lost.get_mut(core::hint::black_box(kind as usize)) {
        ordered_add(lost, 1);
    }
}
