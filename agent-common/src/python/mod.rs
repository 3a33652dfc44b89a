//! Reads CPython's structures. The probes do so in the current thread, and the agent from outside
//! for a thread that sleeps.
//!
//! Nothing here needs to know the process's files, so a process has Python frames from its first
//! instruction on. Any program's memory may be read this way, and every pointer may be wrong. So each
//! step checks what it finds, and the agent compares the version with that of the interpreter's file.

mod code;
mod layout;

use bytemuck::{Pod, Zeroable};
pub use code::*;
pub use layout::*;

use crate::{IS_ARM64, record::Head};

/// The most frames of one stack that are read.
pub const MAX_FRAMES: u32 = 256;

/// In glibc's `struct pthread`, to which a `pthread_t` points: the thread's id, and the sequence
/// number and value of each of its first keys.
const PTHREAD_TID: u16 = if IS_ARM64 { 0xd0 } else { 0x2d0 };
const PTHREAD_KEYS: u16 = PTHREAD_TID + 0x40;
const KEYS: u16 = 32;

/// Offsets that are the same in every version.
const OBJECT_TYPE: u16 = 8;
const TYPE_BASIC_SIZE: u16 = 32;
const STATE_INTERPRETER: u16 = 16;
const GIL_LAST_HOLDER: u16 = 8;
const GIL_LOCKED: u16 = 16;
/// Its two condition variables and two mutexes.
const GIL_FUTEXES: core::ops::Range<u64> = 32..if IS_ARM64 { 224 } else { 208 };

/// In the `_PyCFrame` of 3.11.
const CFRAME_CURRENT: u16 = 8;
pub const CFRAME_PREVIOUS: u64 = 16;

/// The memory of a process.
pub trait Memory {
    fn read<T: Pod>(&self, address: u64) -> Option<T>;

    #[inline(always)]
    fn member<T: Pod>(&self, base: u64, offset: u16) -> Option<T> {
        self.read(base.wrapping_add(offset.into()))
    }
}

/// Whether `state` is the `PyThreadState` of the thread at `pointer`, in some version.
#[inline(always)]
pub fn is_state_of(memory: &impl Memory, state: u64, pointer: u64) -> bool {
    THREAD_ID_OFFSETS.iter().any(|&offset| memory.member(state, offset) == Some(pointer))
}

/// The `PyThreadState` of the thread at `pointer`. `is_state` calls [`is_state_of`].
///
/// CPython keeps it under a pthread key, also while the thread does not have the GIL.
#[inline(always)]
pub fn thread_state(
    memory: &impl Memory,
    pointer: u64,
    is_state: impl Fn(u64) -> bool,
) -> Option<u64> {
    for first in (0..KEYS).step_by(4) {
        let keys: [[u64; 2]; 4] = memory.member(pointer, PTHREAD_KEYS + 16 * first)?;
        for &[_, value] in &keys {
            if value != 0 && is_state(value) {
                return Some(value);
            }
        }
    }
    None
}

/// One link of a thread's chain of frames.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Frame {
    pub address: u64,
    /// 0 in the outermost.
    pub previous: u64,
    /// 0 in the frame that the interpreter, from 3.12 on, puts on the C stack each time it is entered.
    pub code: u64,
    /// The offset of its present instruction, in bytes.
    pub position: i32,
    /// Non-zero in the outermost frame of each native call of the interpreter.
    pub is_entry: u32,
}

/// The first frame of a chain.
#[derive(Clone, Copy)]
pub struct Top {
    pub frame: u64,
    /// In 3.11, the `_PyCFrame` that the innermost native call of the interpreter has on the C stack.
    pub cframe: u64,
}

/// The GIL that a thread waits for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Gil {
    /// 0 if the wait is for something else.
    pub address: u64,
    /// The other thread that has it, by the id in that thread's own pid namespace, or 0.
    pub holder: u64,
}

impl Layout {
    #[inline(always)]
    fn owns(&self, memory: &impl Memory, state: u64, pointer: u64) -> Option<()> {
        (memory.member::<u64>(state, self.thread_id)? == pointer).then_some(())
    }

    #[inline(always)]
    pub fn top(&self, memory: &impl Memory, state: u64) -> Option<Top> {
        let top = memory.member(state, self.top)?;
        Some(match self.minor {
            11 => Top { frame: memory.member(top, CFRAME_CURRENT)?, cframe: top },
            12 => Top { frame: memory.read(top)?, cframe: 0 },
            _ => Top { frame: top, cframe: 0 },
        })
    }

    /// None unless this version's frame lies at `address`.
    #[inline(always)]
    pub fn frame(&self, memory: &impl Memory, address: u64) -> Option<Frame> {
        /// `FRAME_OWNED_BY_CSTACK`, and in 3.14 `FRAME_OWNED_BY_INTERPRETER` before it.
        const OWNERS_IN_C: core::ops::RangeInclusive<u8> = 3..=4;
        /// 3.14 keeps a flag in the low bits of a reference.
        const TAG_BITS: u64 = 3;
        let previous = memory.member(address, self.previous)?;
        let mark: u8 = memory.member(address, self.entry_mark)?;
        if self.minor >= 12 && OWNERS_IN_C.contains(&mark) {
            return Some(Frame { address, previous, code: 0, position: 0, is_entry: 1 });
        }
        let code = memory.member::<u64>(address, self.code)? & !TAG_BITS;
        let object = if self.minor <= 10 { address } else { code };
        let size: u64 = memory.member(memory.member(object, OBJECT_TYPE)?, TYPE_BASIC_SIZE)?;
        let instruction: i32 = memory.member(address, self.instruction)?;
        let (position, is_entry) = match self.minor {
            9 => (instruction, 1),
            10 => (instruction.wrapping_mul(2), 1),
            // The low halves of two pointers give their distance.
            minor => (
                instruction.wrapping_sub(code.wrapping_add(size) as i32),
                if minor == 11 { mark.into() } else { 0 },
            ),
        };
        let frame = Frame { address, previous, code, position, is_entry };
        (size == u64::from(self.object_size)).then_some(frame)
    }

    /// Whether the thread at `pointer`, with this `state`, runs Python code in this version.
    #[inline(always)]
    pub fn fits(&self, memory: &impl Memory, state: u64, pointer: u64) -> bool {
        let has_code = || {
            self.owns(memory, state, pointer)?;
            let top = self.frame(memory, self.top(memory, state)?.frame)?;
            Some(top.code != 0 || self.frame(memory, top.previous)?.code != 0)
        };
        has_code() == Some(true)
    }

    /// The address of the GIL of the thread at `pointer`, if the futex `word` is part of it.
    #[inline(always)]
    pub fn gil_around(
        &self,
        memory: &impl Memory,
        (state, pointer): (u64, u64),
        word: u64,
    ) -> Option<u64> {
        self.owns(memory, state, pointer)?;
        let interpreter = memory.member(state, STATE_INTERPRETER)?;
        let gil = memory.member::<u64>(interpreter, self.gil_pointer)?;
        let gil = gil.wrapping_add(self.gil.into());
        GIL_FUTEXES.contains(&word.wrapping_sub(gil)).then_some(gil)
    }

    /// [`Gil::holder`], for a waiter with this `state`.
    #[inline(always)]
    pub fn gil_holder(&self, memory: &impl Memory, gil: u64, state: u64) -> Option<u32> {
        let holder = memory.member(gil, GIL_LAST_HOLDER)?;
        if holder == state || memory.member::<u32>(gil, GIL_LOCKED)? != 1 {
            return None;
        }
        memory.member(memory.member(holder, self.thread_id)?, PTHREAD_TID)
    }
}

/// One frame of the stack whose record follows, innermost first.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FrameRecord {
    pub head: Head,
    /// How many came before.
    pub index: u32,
    pub minor: u32,
    /// That of [`Top`].
    pub cframe: u64,
    pub fingerprint: Fingerprint,
    pub frame: Frame,
}
