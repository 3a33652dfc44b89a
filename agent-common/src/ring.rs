//! The layout of the rings, and the rules that keep them whole.
//!
//! All rings lie side by side in one array map, which the agent maps into its memory. A position
//! counts bytes from a ring's start, and never wraps. Only the ring's own CPU writes records, but a
//! probe may be interrupted or preempted by another at any instruction. This is safe because:
//!
//! 1. A probe takes its bytes with one compare-and-swap of [`CpuState::reserved`], so no two probes
//!    ever hold the same byte. It takes none past [`CpuState::limit`].
//! 2. The agent zeroes what it has read before it raises the limit, so a probe gets only zeroes.
//! 3. A probe writes a record's type last, and no type is zero. The agent stops at a record that
//!    has none, so it never reads half of one, nor what an earlier lap left.
//!
//! [`CpuState::reserved`]: crate::config::CpuState::reserved
//! [`CpuState::limit`]: crate::config::CpuState::limit

use crate::record::Head;

/// The size of the map's elements. The verifier lets no record cross from one to the next.
pub const SEGMENT: u64 = 1 << 20;

/// Where a record of at most `room` bytes starts, if the last one ended at `position`.
///
/// One that might cross the end of its segment, or of its ring, starts after it. A record of type
/// [`Nothing`](crate::record::RecordType::Nothing) fills the hole, and room for its head is always left.
#[inline(always)]
pub fn place(position: u64, room: u64, ring_size: u64) -> u64 {
    let boundary = (position | (ring_size - 1) & (SEGMENT - 1)) + 1;
    if position + room + size_of::<Head>() as u64 <= boundary { position } else { boundary }
}
