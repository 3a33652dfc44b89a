//! Writing a record into the current CPU's ring, or counting it as lost.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE},
    btf_maps::{ArrayOfMaps, RingBuf},
    helpers::{bpf_ktime_get_ns, bpf_ringbuf_query},
    macros::btf_map,
};
use ktrail_common::{config::LossClass, record::Head};

use crate::{
    kernel::this_cpu,
    settings::{atomic_add, cpu_state},
};

#[btf_map]
static RINGS: ArrayOfMaps<RingBuf<(), 4096>, 1> = ArrayOfMaps::new();

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

/// Emits a `T`, which starts with a [`Head`]. Returns whether there was room.
#[inline(always)]
pub fn emit<T: 'static>(kind: u8, class: LossClass, id: u32, fill: impl FnOnce(&mut T)) -> bool {
    emit_if(kind, Some(class), id, |record| {
        fill(record);
        true
    })
}

/// As [`emit`], but `fill` may withdraw the record by returning false. With no `class`, its loss
/// has been counted before.
///
/// The record is built in the ring itself, so a probe that interrupts this one shares no buffer
/// with it. The clock is read after the reservation: the agent's merge relies on that order.
#[inline(always)]
pub fn emit_if<T: 'static>(
    kind: u8,
    class: Option<LossClass>,
    id: u32,
    fill: impl FnOnce(&mut T) -> bool,
) -> bool {
    let cpu = this_cpu();
    let Some(mut entry) = RINGS.get(cpu).and_then(|ring| ring.reserve_untyped::<T>(0)) else {
        if let Some(class) = class {
            count_loss(cpu, class);
        }
        return false;
    };
    let record = entry.as_mut_ptr();
    // SAFETY: the reservation holds a `T`, which is plain integers that start with a `Head`.
    let keep = unsafe {
        record.cast::<Head>().write(Head::new(cpu, now(), size_of::<T>(), kind, id));
        fill(&mut *record)
    };
    if keep {
        entry.submit(BPF_RB_NO_WAKEUP.into());
    } else {
        entry.discard(BPF_RB_NO_WAKEUP.into());
    }
    true
}

/// Whether this CPU's ring is over half full.
#[inline(always)]
pub fn is_crowded() -> bool {
    RINGS.get(this_cpu()).is_none_or(|ring| {
        let ring = core::ptr::from_ref(ring).cast_mut().cast();
        // SAFETY: the pointer is the map's.
        let query = |figure: u32| unsafe { bpf_ringbuf_query(ring, figure.into()) };
        query(BPF_RB_AVAIL_DATA) > query(BPF_RB_RING_SIZE) / 2
    })
}

#[inline(always)]
pub fn count_loss(cpu: u32, class: LossClass) {
    let Some(state) = cpu_state(cpu) else { return };
    let ns = now();
    if state.first_loss == 0 {
        state.first_loss = ns;
    }
    state.last_loss = ns;
    atomic_add(&mut state.lost[class as usize], 1);
}
