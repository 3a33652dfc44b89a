//! x86-64.

use iced_x86::{Decoder, FlowControl, Mnemonic};
use object::{Architecture, elf};

use super::{Call, Flow, Instruction, SignalFrame, Stub};
use crate::image::Image;

pub const MACHINE: Architecture = Architecture::X86_64;
pub(crate) const VENDOR: gimli::Vendor = gimli::Vendor::Default;
/// Every instruction's length is a multiple of this.
pub(crate) const QUANTUM: u8 = 1;

/// DWARF's numbers for registers.
pub const FP: usize = 6;
pub const SP: usize = 7;
pub const IP: usize = 16;
/// A call pushes its return address, so there is no link register.
pub const LINK: Option<usize> = None;
pub const REGISTERS: usize = 17;
/// A function gives these back as it found them: rbx, rbp and r12 to r15.
pub(crate) const CALLEE_SAVED: [usize; 6] = [3, FP, 12, 13, 14, 15];
/// Those that the probes copy from `pt_regs`, in order.
pub const COPIED: [usize; 15] = [15, 14, 13, 12, 6, 3, 11, 10, 9, 8, 0, 2, 1, 4, 5];

/// The relocations that fill a slot with an imported function, and with an indirect one's choice.
pub(crate) const IMPORTS: [u32; 2] = [elf::R_X86_64_JUMP_SLOT, elf::R_X86_64_GLOB_DAT];
pub(crate) const CHOICE: u32 = elf::R_X86_64_IRELATIVE;

/// `mov $15, %rax; syscall`, which is rt_sigreturn, and the same with `%eax`.
pub const RESTORERS: &[&[u8]] = &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
pub const SYSCALL_LEN: usize = 2;
/// A `ucontext_t`. The code segment follows the registers and the flags.
pub const SIGNAL_FRAME: SignalFrame = SignalFrame {
    offset: 40,
    registers: &[8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16],
    is_genuine: |word| word(18).is_some_and(|segments| segments as u16 == 0x33),
};

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
const PUSH_FP: u8 = 0x55;
const COPY_SP_TO_FP: &[u8] = b"\x48\x89\xe5";
const RETURN: u8 = 0xc3;

/// A saved return address is the address itself.
pub fn return_address(saved: u64) -> u64 {
    saved
}

/// Whether `code` is glibc's `__start_context`, which takes the next context from where `%rbx` points.
pub fn is_context_end(code: &[u8]) -> bool {
    let code = code.strip_prefix(ENDBR64).unwrap_or(code);
    code.starts_with(b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff")
}

/// `code` is at `address`.
pub fn instructions(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, 0).into_iter().map(|it| {
        let flow = match it.flow_control() {
            _ if it.is_invalid() => Flow::Invalid,
            FlowControl::Next if it.mnemonic() != Mnemonic::Hlt => Flow::Next,
            FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
            FlowControl::Return => Flow::Return,
            FlowControl::ConditionalBranch => Flow::Branch(it.near_branch_target()),
            FlowControl::UnconditionalBranch => Flow::Jump(it.near_branch_target()),
            _ => Flow::Elsewhere,
        };
        Instruction {
            address: it.ip(),
            end: it.next_ip(),
            flow,
            can_be_probed: !it.has_lock_prefix(),
        }
    })
}

/// Entries take 16 bytes, or 8 if they start with their jump and have nothing else.
pub(crate) fn stub_around(image: &Image, table: u64, address: u64) -> Option<Stub> {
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
        Some(Stub { slot, has_pushed_nothing: address <= next })
    })
}

pub(crate) fn call_before(image: &Image, address: u64) -> Option<Call> {
    let bytes: [u8; 7] = image.loaded(address.checked_sub(7)?)?;
    if let [_, _, 0xe8, distance @ ..] = bytes
        && let Some(target) = address.checked_add_signed(i32::from_le_bytes(distance).into())
        && image.code.contains(&target)
    {
        return Some(Call::Direct {
            target,
            target_sets_frame_pointer: sets_frame_pointer(image, target),
        });
    }
    // `ff /2`, with operands of each length.
    let is_call = |at: usize| bytes[at] == 0xff && bytes[at + 1] & 0x38 == 0x10;
    [0, 1, 3, 4, 5].into_iter().any(is_call).then_some(Call::Indirect)
}

/// Whether the function at `start` begins by setting a frame pointer.
pub(crate) fn sets_frame_pointer(image: &Image, start: u64) -> bool {
    frame_pointer_push(image, start).is_some()
}

/// The address of the `push %rbp`, if the function at `start` begins by setting a frame pointer.
fn frame_pointer_push(image: &Image, start: u64) -> Option<u64> {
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
