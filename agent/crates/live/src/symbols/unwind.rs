//! Walks a copy of a user stack, with .eh_frame where there is one and frame pointers elsewhere.
//!
//! Each object is given an address range of its own, whichever processes map it and wherever. So
//! there is one unwinder, and what it learns from one process serves all.

use std::{fs::File, mem::offset_of};

use framehop::{
    FrameAddress, Module, Unwinder as _,
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
};
use ktrail_common::record::Registers;

use super::{elf, roles::Role};
use crate::capture::RawStack;

const MOST_FRAMES: usize = 512;
/// An address in no object's range.
const NOWHERE: u64 = 2;

/// Stands for a file from when it is opened until it is closed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ModuleId(pub u32);

/// Code that has a file.
#[derive(Clone, Copy)]
pub struct Place {
    pub module: ModuleId,
    /// As linked.
    pub address: u64,
    pub role: Role,
}

#[derive(Default)]
pub struct Unwinder {
    unwinder: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
}

fn base(module: ModuleId) -> u64 {
    u64::from(module.0) << 32
}

fn word(stack: &RawStack, address: u64) -> Option<u64> {
    let bytes = stack.memory.get(address.wrapping_sub(stack.base) as usize..)?;
    Some(u64::from_ne_bytes(*bytes.first_chunk()?))
}

/// The registers in the `ucontext_t` that the kernel left at `context` for a signal's handler.
fn interrupted(stack: &RawStack, context: u64) -> Option<Registers> {
    const USER_CODE_SEGMENT: u16 = 0x33;
    let registers = context.checked_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64)?;
    let saved = |index: i32| word(stack, registers.checked_add(8 * index as u64)?);
    saved(libc::REG_CSGSFS).filter(|segments| *segments as u16 == USER_CODE_SEGMENT)?;
    Some(Registers {
        ip: saved(libc::REG_RIP)?,
        sp: saved(libc::REG_RSP)?,
        fp: saved(libc::REG_RBP)?,
    })
}

impl Unwinder {
    /// Returns the size of the tables.
    pub fn add(&mut self, module: ModuleId, file: &File) -> usize {
        let Some(tables) = elf::unwind_tables(file) else { return 0 };
        let parts = [&tables.eh_frame, &tables.eh_frame_hdr, &tables.debug_frame];
        let bytes = parts.into_iter().flatten().map(Vec::len).sum();
        let range = base(module)..base(module) + u64::from(u32::MAX);
        self.unwinder.add_module(Module::new(String::new(), range, base(module), tables));
        bytes
    }

    pub fn remove(&mut self, module: ModuleId) {
        self.unwinder.remove_module(base(module));
    }

    /// Calls `visit` with each frame's address, and whether that is a return address. It gives the
    /// place if the code has a file, and None to stop at what is no code.
    /// Returns whether the walk reached the outermost frame.
    pub fn walk(
        &mut self,
        stack: &RawStack,
        mut visit: impl FnMut(&mut Self, u64, bool) -> Option<Option<Place>>,
    ) -> bool {
        let start = |Registers { ip, sp, fp }| (UnwindRegsX86_64::new(ip, sp, fp), ip, false);
        let (mut regs, mut address, mut is_return) = start(stack.registers);
        for _ in 0..MOST_FRAMES {
            let Some(place) = visit(self, address, is_return) else { break };
            match place.map(|place| place.role) {
                Some(Role::Outermost) => return true,
                Some(Role::Restorer) => {
                    let Some(registers) = interrupted(stack, regs.sp()) else { break };
                    (regs, address, is_return) = start(registers);
                    continue;
                }
                _ => {}
            }
            let own = place
                .filter(|place| place.address <= u32::MAX.into())
                .map_or(NOWHERE, |place| base(place.module) + place.address);
            let frame = FrameAddress::from_return_address(own).filter(|_| is_return);
            let mut has_read = false;
            let mut read = |address| {
                has_read = true;
                word(stack, address).ok_or(())
            };
            let frame = frame.unwrap_or(FrameAddress::from_instruction_pointer(own));
            match self.unwinder.unwind_frame(frame, &mut regs, &mut self.cache, &mut read) {
                Ok(Some(caller)) => (address, is_return) = (caller, true),
                // The outermost frame says that it is. A return address of 0 is only garbage.
                Ok(None) => return place.is_some() && !has_read,
                Err(_) => break,
            }
        }
        false
    }
}
