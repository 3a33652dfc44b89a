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
//! The agent runs on another CPU, and arm64 may show one CPU's loads and stores to another in any
//! order. So each rule has a pair of barriers. BPF's atomic operations are full barriers on every
//! architecture if they return a value, and none if they do not.
//!
//! | Rule | The first side | The second side |
//! |---|---|---|
//! | 2 | the agent reads and zeroes, then stores the limit with release | a probe loads the limit, and the record's stores depend on that load |
//! | 3 | a probe writes the record, then its seal with an exchange | the agent loads the seal with acquire, then reads the record |
//! | loss | a probe writes the times of a loss, then counts it with a fetching add | the agent loads the count with acquire, then the times |
//!
//! x86-64 keeps stores in order, so its seal is a plain store. An emulator on x86-64 shows no missing
//! barrier. `ring.pml` is a model in which spin checks these, and that none can be left out.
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
