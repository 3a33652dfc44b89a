//! The parts of a thread's user stack that follow a [`Stack`](crate::record::Stack) record.

use bytemuck::{Pod, Zeroable};

/// A read is all or nothing, so each stays within one page.
pub const CHUNK: usize = 1024;
/// The most bytes in the second copy.
pub const SECOND_LIMIT: usize = 16 << 10;

/// What each frame pointer points to, from the thread's own on: the next one, and a return address.
pub type FrameRecords = [[u64; 2]; CHUNK / 16];

/// The parts follow in this order. Each length is in bytes, and a multiple of [`CHUNK`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Parts {
    /// That of [`FrameRecords`], or 0 if the first copy has the whole stack.
    pub records_len: u64,
    /// The copy that starts at the stack pointer.
    pub base: u64,
    pub len: u64,
    /// The copy of the stack's outer end, or of the other stack of a Go thread.
    pub second_base: u64,
    pub second_len: u64,
    pub goroutine: Goroutine,
}

impl Parts {
    #[inline(always)]
    pub fn size(&self) -> usize {
        (self.records_len + self.len + self.second_len) as usize
    }
}

/// The goroutine that a thread works for. It is all 0 if there is none.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Goroutine {
    /// That of its `g`.
    pub address: u64,
    /// The bounds of its stack.
    pub low: u64,
    pub high: u64,
    /// Where it was when the thread last changed to its own stack, that of `g0`.
    pub saved_sp: u64,
    pub saved_ip: u64,
    pub saved_link: u64,
    /// Where the thread left its own stack.
    pub system_sp: u64,
}
