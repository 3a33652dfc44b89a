//! What is particular to x86-64: its registers, and the few instructions that are recognised.

use crate::image::Image;

/// DWARF's numbers for registers.
pub const FP: usize = 6;
pub const SP: usize = 7;
pub const IP: usize = 16;
pub const REGISTERS: usize = 17;
/// A function gives these back as it found them: rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: [usize; 6] = [3, FP, 12, 13, 14, 15];

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const PUSH_FP: u8 = 0x55;
const COPY_SP_TO_FP: &[u8] = b"\x48\x89\xe5";
const RETURN: u8 = 0xc3;

/// An entry of a procedure linkage table.
pub(crate) struct Stub {
    /// The address of the word that it jumps through.
    pub slot: u64,
    /// False from its jump on, where lazy binding pushes more.
    pub has_pushed_nothing: bool,
}

impl Stub {
    /// Entries take 16 bytes, or 8 if they start with their jump and have nothing else.
    pub fn around(image: &Image, table: u64, address: u64) -> Option<Self> {
        [8, 16].into_iter().find_map(|size| {
            let start = address - (address - table) % size;
            let bytes: [u8; 16] = image.loaded(start)?;
            // Before the jump there may be `endbr64`, mold's `mov $index, %r11d`, and `bnd`.
            let mut rest = &bytes[..size as usize];
            rest = rest.strip_prefix(ENDBR64).unwrap_or(rest);
            rest = rest.strip_prefix(b"\x41\xbb").and_then(|it| it.get(4..)).unwrap_or(rest);
            rest = rest.strip_prefix(b"\xf2").unwrap_or(rest);
            let (distance, rest) = rest.strip_prefix(b"\xff\x25")?.split_first_chunk()?;
            let next = start.checked_add(size - rest.len() as u64)?;
            let slot = next.checked_add_signed(i32::from_le_bytes(*distance).into())?;
            Some(Self { slot, has_pushed_nothing: address <= next })
        })
    }
}

/// The instruction before a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Direct { target: u64, target_sets_frame_pointer: bool },
    Indirect,
}

pub(crate) fn call_before(image: &Image, address: u64) -> Option<Call> {
    let bytes: [u8; 7] = image.loaded(address.checked_sub(7)?)?;
    if let [_, _, 0xe8, distance @ ..] = bytes
        && let Some(target) = address.checked_add_signed(i32::from_le_bytes(distance).into())
        && image.code.contains(&target)
    {
        return Some(Call::Direct {
            target,
            target_sets_frame_pointer: frame_pointer_push(image, target).is_some(),
        });
    }
    // `ff /2`, with operands of each length.
    let is_call = |at: usize| bytes[at] == 0xff && bytes[at + 1] & 0x38 == 0x10;
    [0, 1, 3, 4, 5].into_iter().any(is_call).then_some(Call::Indirect)
}

/// The address of the `push %rbp`, if the function at `start` begins by setting a frame pointer.
pub(crate) fn frame_pointer_push(image: &Image, start: u64) -> Option<u64> {
    let bytes: [u8; 24] = image.loaded(start)?;
    let code = bytes.strip_prefix(ENDBR64).unwrap_or(&bytes);
    // Compilers move other instructions in between the two.
    let sets = code[0] == PUSH_FP && code.windows(3).any(|it| it == COPY_SP_TO_FP);
    start.checked_add((bytes.len() - code.len()) as u64).filter(|_| sets)
}

/// The bytes above the stack pointer and below the return address, where the instructions alone
/// tell them: before a frame is set up, and at a `ret`. `start` is that of the function.
pub(crate) fn bytes_pushed(image: &Image, start: Option<u64>, address: u64) -> Option<u64> {
    if start == Some(address) || image.loaded(address) == Some([RETURN]) {
        return Some(0);
    }
    match address.checked_sub(frame_pointer_push(image, start?)?)? {
        0 => Some(0),
        1 => Some(8),
        _ => None,
    }
}
