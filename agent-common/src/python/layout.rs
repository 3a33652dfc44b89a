//! Where each version of CPython keeps what ktrail reads, in a 64-bit build that has a GIL.
//!
//! The offsets are those of each version's headers. Its patch releases keep them.

/// The offsets that differ between versions, named for CPython's members.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    /// The 12 of 3.12.
    pub minor: u16,
    /// In `PyThreadState`.
    pub thread_id: u16,
    /// In `PyThreadState`: `frame`, `cframe` in 3.11 and 3.12, and then `current_frame`.
    pub top: u16,
    /// In `PyInterpreterState`: `runtime` up to 3.11, and then `ceval.gil`.
    pub gil_pointer: u16,
    /// From where that points to the GIL.
    pub gil: u16,

    /// In a frame.
    pub previous: u16,
    pub code: u16,
    /// `f_lasti` up to 3.10, and then the pointer to the present instruction.
    pub instruction: u16,
    /// `is_entry` in 3.11, and then `owner`.
    pub entry_mark: u16,
    /// The `tp_basicsize` of frames up to 3.10, and then of code objects, where it is also the offset
    /// of the instructions. No two versions have the same.
    pub object_size: u16,

    /// In `PyCodeObject`. The name is `co_qualname` where there is one.
    pub name: u16,
    pub file: u16,
    pub line_table: u16,
    pub first_line: u16,
    pub first_traceable: u16,

    /// The size of the header of a string that is all ASCII, and of any other.
    pub ascii_header: u16,
    pub unicode_header: u16,
}

/// The values of [`Layout::thread_id`].
pub const THREAD_ID_OFFSETS: [u16; 3] = [176, 152, 136];

const V3_9: Layout = Layout {
    minor: 9,
    thread_id: 176,
    top: 24,
    gil_pointer: 16,
    gil: 352,
    previous: 24,
    code: 32,
    instruction: 104,
    entry_mark: 0,
    object_size: 368,
    name: 112,
    file: 104,
    line_table: 120,
    first_line: 40,
    first_traceable: 0,
    ascii_header: 48,
    unicode_header: 72,
};

const V3_10: Layout = Layout { minor: 10, instruction: 96, object_size: 360, ..V3_9 };

const V3_11: Layout = Layout {
    minor: 11,
    thread_id: 152,
    top: 56,
    gil_pointer: 40,
    gil: 360,
    previous: 48,
    instruction: 56,
    entry_mark: 68,
    object_size: 184,
    name: 128,
    file: 112,
    line_table: 136,
    first_line: 72,
    first_traceable: 168,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    thread_id: 136,
    gil_pointer: 384,
    gil: 0,
    previous: 8,
    code: 0,
    entry_mark: 70,
    object_size: 192,
    first_line: 68,
    first_traceable: 176,
    ascii_header: 40,
    unicode_header: 56,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    thread_id: 152,
    top: 72,
    gil_pointer: 16,
    object_size: 200,
    first_traceable: 184,
    ..V3_12
};

const V3_14: Layout =
    Layout { minor: 14, entry_mark: 74, object_size: 208, first_traceable: 192, ..V3_13 };

/// Oldest first, with no version left out.
pub static LAYOUTS: [Layout; 6] = [V3_9, V3_10, V3_11, V3_12, V3_13, V3_14];

/// The versions that have a layout.
pub const MINORS: core::ops::Range<u32> = V3_9.minor as u32..V3_14.minor as u32 + 1;

impl Layout {
    #[inline(always)]
    pub fn of(minor: u32) -> Option<&'static Self> {
        LAYOUTS.get(minor.wrapping_sub(MINORS.start) as usize)
    }
}
