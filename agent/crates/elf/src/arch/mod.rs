//! What is particular to an architecture: its registers, and the few instructions that are recognised.
//!
//! Each has the same items, and the machine's own are those of this module. Only its programs are unwound.

#[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
mod arm64;
#[cfg_attr(target_arch = "aarch64", allow(dead_code))]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use arm64::*;
#[cfg(not(target_arch = "aarch64"))]
pub use x86_64::*;

/// An entry of a procedure linkage table.
pub(crate) struct Stub {
    /// The address of the word that it jumps through.
    pub slot: u64,
    /// False where lazy binding has pushed more.
    pub has_pushed_nothing: bool,
}

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Direct { target: u64, target_sets_frame_pointer: bool },
    Indirect,
}

pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub flow: Flow,
    /// False if a uprobe on it would never fire.
    pub can_be_probed: bool,
}

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Return,
    /// To this address, or to the next instruction.
    Branch(u64),
    Jump(u64),
    /// An indirect jump or a trap.
    Elsewhere,
    /// The bytes are no instruction.
    Invalid,
}

/// Where the kernel leaves the interrupted registers for a signal's handler.
pub struct SignalFrame {
    /// The distance of the first from the stack pointer, when the handler has returned.
    pub offset: u64,
    /// DWARF's numbers for them, in order.
    pub registers: &'static [usize],
    /// Whether the words, by their index, are those that the kernel writes for a 64-bit program.
    pub is_genuine: fn(&dyn Fn(usize) -> Option<u64>) -> bool,
}
