//! arm64.

use object::{Architecture, elf};

use super::{Call, Flow, Instruction, SignalFrame, Stub};
use crate::image::Image;

pub const MACHINE: Architecture = Architecture::Aarch64;
/// Its unwind tables say where a return address is signed.
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;
/// Every instruction's length is a multiple of this.
pub(crate) const QUANTUM: u8 = 4;

/// DWARF's numbers for registers.
pub const FP: usize = 29;
pub const LINK: Option<usize> = Some(30);
pub const SP: usize = 31;
pub const IP: usize = 32;
pub const REGISTERS: usize = 33;
/// A function gives these back as it found them.
pub(crate) const CALLEE_SAVED: [usize; 11] = numbered_from(19);
/// Those that the probes copy from `pt_regs`, in order.
pub const COPIED: [usize; 15] = numbered_from(16);

/// The relocations that fill a slot with an imported function, and with an indirect one's choice.
pub(crate) const IMPORTS: [u32; 2] = [elf::R_AARCH64_JUMP_SLOT, elf::R_AARCH64_GLOB_DAT];
pub(crate) const CHOICE: u32 = elf::R_AARCH64_IRELATIVE;

/// `mov x8, #139; svc #0`, which is rt_sigreturn.
pub const RESTORERS: &[&[u8]] = &[b"\x68\x11\x80\xd2\x01\0\0\xd4"];
pub const SYSCALL_LEN: usize = 4;
/// A `siginfo_t`, and then a `ucontext_t`. The exception level is in the word after the registers.
pub const SIGNAL_FRAME: SignalFrame = SignalFrame {
    offset: 128 + 184,
    registers: &numbered_from::<REGISTERS>(0),
    is_genuine: |word| word(REGISTERS).is_some_and(|state| state & 0x1f == 0),
};

const RETURN: u32 = 0xd65f_03c0;
/// `stp x16, x30, [sp, #-16]!`, with which the code for lazy binding begins.
const SAVE_FOR_BINDING: u32 = 0xa9bf_7bf0;

const fn numbered_from<const N: usize>(first: usize) -> [usize; N] {
    let (mut numbers, mut index) = ([0; N], 0);
    while index < N {
        numbers[index] = first + index;
        index += 1;
    }
    numbers
}

/// Takes off the signature that pointer authentication keeps in an address's unused bits. The kernel
/// decides which those are, for all programs alike. A CPU that does not sign ignores the instruction.
pub fn return_address(saved: u64) -> u64 {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: `xpaclri` changes only the link register.
    let saved = unsafe {
        let mut address = saved;
        std::arch::asm!("hint #7", inout("lr") address, options(nomem, nostack, pure));
        address
    };
    saved
}

/// Whether `code` is glibc's `__startcontext`: `mov x0, x19; cbnz x0`, perhaps after a `bti`.
pub fn is_context_end(code: &[u8]) -> bool {
    let words = code.as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes));
    let mut words = words.skip_while(|word| is_hint(*word));
    words.next() == Some(0xaa13_03e0)
        && words.next().is_some_and(|it| it & 0xff00_001f == 0xb500_0000)
}

/// `nop`, `bti`, and those that sign and check the link register.
fn is_hint(word: u32) -> bool {
    word & 0xffff_f01f == 0xd503_201f
}

/// The signed number in the `width` bits of `word` from bit `low` up.
fn field(word: u32, low: u32, width: u32) -> i64 {
    ((word << (32 - low - width)) as i32 >> (32 - width)).into()
}

fn relative(address: u64, words: i64) -> u64 {
    address.wrapping_add_signed(4 * words)
}

fn flow(word: u32, address: u64) -> Flow {
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(relative(address, field(word, 0, 26))),
        0x94..=0x97 => Flow::Call,
        // `b.cond`, `cbz` and `cbnz`; then `tbz` and `tbnz`.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(relative(address, field(word, 5, 19))),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(relative(address, field(word, 5, 14))),
        // `blr`, `ret` and `br`, also with authentication.
        0xd6 | 0xd7 => match word >> 21 & 7 {
            1 => Flow::Call,
            2 => Flow::Return,
            _ => Flow::Elsewhere,
        },
        // `brk` and `udf`.
        _ if word >> 21 == 0x6a1 || word >> 16 == 0 => Flow::Elsewhere,
        _ => Flow::Next,
    }
}

/// `code` is at `address`.
pub fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    code.as_chunks().0.iter().zip(0..).map(move |(bytes, index)| {
        let (word, address) = (u32::from_le_bytes(*bytes), relative(address, index));
        let flow = flow(word, address);
        // The kernel cannot step an exclusive access, nor simulate `retaa` and `retab`.
        let is_refused = word >> 24 & 0x3f == 0x08 || flow == Flow::Return && word & 0x800 != 0;
        Instruction { address, end: relative(address, 1), flow, can_be_probed: !is_refused }
    })
}

fn word_at(image: &Image, address: u64) -> Option<u32> {
    image.loaded(address).map(u32::from_le_bytes)
}

/// An entry is `adrp x16; ldr x17, [x16]; add x16; br x17`, with a hint at either end or none.
pub(crate) fn stub_around(image: &Image, table: u64, address: u64) -> Option<Stub> {
    let address = address & !3;
    let is_page = |word: u32| word & 0x9f00_001f == 0x9000_0010;
    let is_landing = word_at(image, address).is_some_and(|word| word == 0xd503_245f);
    let places = (-5..=i64::from(is_landing)).rev().map(|words| relative(address, words));
    let mut places = places.filter(|at| *at >= table);
    let start = places.find(|at| word_at(image, *at).is_some_and(is_page))?;
    let (page, load) = (word_at(image, start)?, word_at(image, relative(start, 1))?);
    let pages = field(page, 5, 19) << 2 | i64::from(page >> 29 & 3);
    let slot =
        (start & !0xfff).wrapping_add_signed(pages << 12) | u64::from(load >> 10 & 0x1ff) << 3;
    let has_pushed_nothing = word_at(image, relative(start, -1)) != Some(SAVE_FOR_BINDING);
    (load & 0xffc0_03ff == 0xf940_0211).then_some(Stub { slot, has_pushed_nothing })
}

pub(crate) fn call_before(image: &Image, address: u64) -> Option<Call> {
    let at = address.checked_sub(4).filter(|at| at % 4 == 0)?;
    let word = word_at(image, at).filter(|word| flow(*word, at) == Flow::Call)?;
    if word >> 26 != 0x25 {
        return Some(Call::Indirect);
    }
    let target = Some(relative(at, field(word, 0, 26))).filter(|it| image.code.contains(it))?;
    Some(Call::Direct { target, target_sets_frame_pointer: sets_frame_pointer(image, target) })
}

/// Whether the function at `start` begins by setting a frame pointer, with `add x29, sp, #N`.
pub(crate) fn sets_frame_pointer(image: &Image, start: u64) -> bool {
    let words = (0..12).map_while(|index| word_at(image, relative(start, index)));
    let mut straight = words.take_while(|word| flow(*word, 0) == Flow::Next);
    straight.any(|word| word & 0xffc0_03ff == 0x9100_03fd)
}

/// 0 where the instructions alone tell that the stack pointer and the link register are as the caller
/// left them: before a frame is set up, and at a `ret`. `start` is that of the function.
pub(crate) fn bytes_pushed(image: &Image, start: Option<u64>, address: u64) -> Option<u64> {
    let has_done_nothing = |start: u64| {
        let mut done = (start..address).step_by(4);
        address.wrapping_sub(start) <= 8 && done.all(|at| word_at(image, at).is_some_and(is_hint))
    };
    (start.is_some_and(has_done_nothing) || word_at(image, address) == Some(RETURN)).then_some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words and their meaning are as GNU objdump gives them.
    #[test]
    fn each_kind_of_branch_leads_where_objdump_says() {
        let code: [(u32, Flow); 12] = [
            (0xd503_233f, Flow::Next),           // paciasp
            (0x17ff_ffff, Flow::Jump(0x1000)),   // b
            (0x54ff_ffc1, Flow::Branch(0x1000)), // b.ne
            (0xb500_0040, Flow::Branch(0x1014)), // cbnz
            (0x3607_ff80, Flow::Branch(0x1000)), // tbz
            (0x97ff_fffb, Flow::Call),           // bl
            (0xd63f_0020, Flow::Call),           // blr
            (0xd61f_0220, Flow::Elsewhere),      // br
            (0xd400_0001, Flow::Next),           // svc
            (0xd420_7d00, Flow::Elsewhere),      // brk
            (RETURN, Flow::Return),
            (0xd65f_0bff, Flow::Return), // retaa
        ];
        let bytes = code.map(|it| it.0.to_le_bytes()).concat();
        let found = Vec::from_iter(instructions(&bytes, 0x1000));
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.flow)), code.map(|it| it.1));
        assert_eq!(found.iter().position(|it| !it.can_be_probed), Some(11));
    }
}
