//! The bytes of `sendmmsg` and `recvmmsg`. These calls return a number of messages, and store each
//! one's length in the caller's array of `struct mmsghdr`.

use aya_ebpf::helpers::bpf_probe_read_user;

use crate::{arch, kernel::Typed};

/// The kernel's `UIO_MAXIOV`, at which `sendmmsg` stops.
const MAX_MESSAGES: u64 = 1024;
const UNKNOWN: u64 = u64::MAX;

/// The total length of the `count` messages that the call which is returning has moved.
#[inline(always)]
pub fn message_bytes(regs: Typed, compat: bool, nr: i32, count: u64) -> Option<u64> {
    let array = arch::message_array(regs, compat, nr)?;
    let (entry_size, length_offset) = if compat { (32, 28) } else { (64, 56) };
    Some(sum_lengths(array + length_offset, entry_size, count)).filter(|&sum| sum != UNKNOWN)
}

/// The function is exported so that the verifier walks its loop once, and not for each caller.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn sum_lengths(first: u64, stride: u64, count: u64) -> u64 {
    let (mut address, mut sum) = (first, 0);
    if count > MAX_MESSAGES {
        return UNKNOWN;
    }
    for index in 0..MAX_MESSAGES {
        // Hiding `count` keeps both bounds. Merged, they would be one that old verifiers lose.
        if index >= core::hint::black_box(count) {
            break;
        }
        // SAFETY: the helper checks the address.
        let Ok(length) = (unsafe { bpf_probe_read_user(address as *const u32) }) else {
            return UNKNOWN;
        };
        (address, sum) = (address + stride, sum + u64::from(length));
    }
    sum
}
