//! Decides which parts of a thread's user stack are copied, and copies them.
//!
//! The first copy starts at the stack pointer. If the stack goes on beyond it, or on another stack,
//! there is a second copy, and a list of the frames that frame pointers lead to.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use ktrail_common::{
    IS_ARM64,
    config::Field,
    record::STACK_LIMIT,
    user_stack::{CHUNK, FrameRecords, Goroutine, Parts, SECOND_LIMIT},
};

use crate::{
    arch,
    kernel::{Address, Task},
    settings::patched,
};

/// Room for the frame records and both copies.
pub type Chunks = [[u8; CHUNK]; 1 + (STACK_LIMIT + SECOND_LIMIT) / CHUNK];

const FIRST: u64 = STACK_LIMIT as u64;
const SECOND: u64 = SECOND_LIMIT as u64;

/// Offsets in Go's `g` and `m`.
const G_STACK_LOW: u64 = 0;
const G_STACK_HIGH: u64 = 8;
const G_M: u64 = 48;
const G_SCHED_SP: u64 = 56;
const G_SCHED_PC: u64 = 64;
const M_G0: u64 = 0;
/// Before Go 1.25, and from then on.
const G_SCHED_LR: [u64; 2] = [96, 88];
const M_CURG: [u64; 2] = [192, 184];

/// Gives 0 if the word cannot be read.
#[inline(always)]
pub fn word(address: u64) -> u64 {
    let mut value = 0u64;
    // A test of the helper's result would double the states that the verifier must follow.
    // SAFETY: the helper checks the address, and writes zeroes if it faults.
    unsafe { bpf_probe_read_user((&raw mut value).cast(), 8, address as *const _) };
    value
}

#[inline(always)]
fn chunk_start(address: u64) -> u64 {
    address & !(CHUNK as u64 - 1)
}

/// The whole chunks that hold the bytes from 0 to `depth`, within `limit`.
#[inline(always)]
fn length(depth: u64, limit: u64) -> u64 {
    chunk_start(depth.min(limit - 1)) + CHUNK as u64
}

/// In other programs than Go's, the place of the running `g` does not lead to a `g` and an `m` that
/// point to each other, and `goroutine` stays 0.
#[inline(always)]
fn find_goroutine(task: Task, goroutine: &mut Goroutine) -> Option<GoThread> {
    let g = arch::running_goroutine(task);
    let m = if g < 4096 { 0 } else { word(g.wrapping_add(G_M)) };
    if m < 4096 {
        return None;
    }
    let g0 = word(m.wrapping_add(M_G0));
    if word(g0.wrapping_add(G_M)) != m {
        return None;
    }
    let (mut current, mut link) = (word(m.wrapping_add(M_CURG[0])), G_SCHED_LR[0]);
    if word(current.wrapping_add(G_M)) != m {
        (current, link) = (word(m.wrapping_add(M_CURG[1])), G_SCHED_LR[1]);
        if word(current.wrapping_add(G_M)) != m {
            return None;
        }
    }
    goroutine.address = current;
    goroutine.low = word(current.wrapping_add(G_STACK_LOW));
    goroutine.high = word(current.wrapping_add(G_STACK_HIGH));
    goroutine.saved_sp = word(current.wrapping_add(G_SCHED_SP));
    goroutine.saved_ip = word(current.wrapping_add(G_SCHED_PC));
    if IS_ARM64 {
        goroutine.saved_link = word(current.wrapping_add(link));
    }
    goroutine.system_sp = word(g0.wrapping_add(G_SCHED_SP));
    Some(GoThread { is_on_g0: g == g0, g0_high: word(g0.wrapping_add(G_STACK_HIGH)) })
}

struct GoThread {
    is_on_g0: bool,
    g0_high: u64,
}

/// Fills in `parts`, which must be all 0, for a thread whose stack pointer is `sp`.
#[inline(always)]
pub fn plan(task: Task, memory: Address, sp: u64, parts: &mut Parts) {
    let (start, storage) = (memory.get::<u64>(Field::MmStackStart), arch::thread_pointer(task));
    // A stack ends at whichever lies nearer above: the main thread's start, or a thread's storage.
    let depth_from = |base: u64| start.wrapping_sub(base).min(storage.wrapping_sub(base));
    let base = chunk_start(sp);
    let mut depth = depth_from(base);
    let (second, second_depth);
    if let Some(thread) = find_goroutine(task, &mut parts.goroutine) {
        let Goroutine { low, high, saved_sp, system_sp, .. } = parts.goroutine;
        if sp.wrapping_sub(low) < high.wrapping_sub(low) {
            // If C code has called Go, its frames are on the thread's own stack.
            (depth, second) = (high.wrapping_sub(base + 1), chunk_start(system_sp));
            let to_end = depth_from(second);
            second_depth =
                if to_end < SECOND { to_end } else { thread.g0_high.wrapping_sub(second) };
        } else {
            // A signal or a call of the vDSO leaves the goroutine's stack without a note of where.
            let is_saved = thread.is_on_g0 && saved_sp != 0;
            second =
                chunk_start(if is_saved { saved_sp } else { low.max(high.wrapping_sub(SECOND)) });
            second_depth = high.wrapping_sub(second + 1);
        }
    } else if depth < FIRST {
        (parts.base, parts.len) = (base, length(depth, FIRST));
        return;
    } else {
        // The outermost frames. They follow a large frame, or a handler on an alternate stack.
        let own_end = if task.tid() == task.pid() { start } else { storage };
        let end = if depth < FIRST + SECOND { base + depth } else { own_end };
        second = chunk_start(end).wrapping_sub(SECOND - CHUNK as u64);
        second_depth = SECOND;
    }
    (parts.base, parts.len) = (base, length(depth, FIRST));
    (parts.second_base, parts.second_len) = (second, length(second_depth, SECOND));
    parts.records_len = if depth < FIRST { 0 } else { CHUNK as u64 };
}

/// `fp` is the thread's frame pointer. `chunks` is all 0, and has room for [`Parts::size`] bytes.
#[inline(always)]
pub fn copy(parts: &Parts, fp: u64, chunks: &mut Chunks) {
    // Each member is read anew, or the compiler merges bounds into ones that old verifiers lose.
    for (index, chunk) in chunks.iter_mut().enumerate() {
        let done = (index * CHUNK) as u64;
        let first_end = patched(&parts.records_len) + patched(&parts.len);
        if done >= first_end + patched(&parts.second_len) {
            break;
        }
        // A mask chooses the copy. A branch here would double the verifier's paths at each turn.
        let is_first = core::hint::black_box((done.wrapping_sub(first_end) as i64 >> 63) as u64);
        let first = patched(&parts.base).wrapping_sub(patched(&parts.records_len));
        let second = patched(&parts.second_base).wrapping_sub(first_end);
        let source = (first & is_first | second & !is_first).wrapping_add(done);
        // SAFETY: the helper checks the address, and the size is the chunk's. A page that was never
        // touched fails to read, and the chunk is then zeroed, as the page would be.
        unsafe { bpf_probe_read_user(chunk.as_mut_ptr().cast(), CHUNK as u32, source as *const _) };
    }
    if patched(&parts.records_len) != 0 {
        // SAFETY: the two have one size, and records are aligned to words.
        follow_frame_pointers(fp, unsafe { &mut *chunks.as_mut_ptr().cast() });
    }
}

/// The list ends with the first record that does not lead further up the stack.
#[inline(always)]
fn follow_frame_pointers(mut fp: u64, records: &mut FrameRecords) {
    for record in records {
        let size = size_of_val(record) as u32;
        // SAFETY: the helper checks the address, and the size is the record's.
        unsafe { bpf_probe_read_user(record.as_mut_ptr().cast(), size, fp as *const _) };
        if record[0] <= fp {
            break;
        }
        fp = record[0];
    }
}
