//! Walks a copy of a user stack, with .eh_frame where there is one and frame pointers elsewhere.
//!
//! Each object is given an address range of its own, whichever processes map it and wherever. So
//! there is one unwinder, and what it learns from one process serves all.

use std::fs::File;

use framehop::{
    FrameAddress, Module, Unwinder as _,
    x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64},
};
use ktrail_common::record::Registers;

use super::elf;
use crate::{capture::RawStack, model::ObjectId};

const MOST_FRAMES: usize = 512;
/// An address in no object's range.
const NOWHERE: u64 = 2;

#[derive(Default)]
pub struct Unwinder {
    unwinder: UnwinderX86_64<Vec<u8>>,
    cache: CacheX86_64,
}

fn base(object: ObjectId) -> u64 {
    u64::from(object.0) << 32
}

impl Unwinder {
    pub fn add(&mut self, object: ObjectId, file: &File) {
        if let Some(tables) = elf::unwind_tables(file) {
            let range = base(object)..base(object) + u64::from(u32::MAX);
            self.unwinder.add_module(Module::new(String::new(), range, base(object), tables));
        }
    }

    pub fn remove(&mut self, object: ObjectId) {
        self.unwinder.remove_module(base(object));
    }

    /// Calls `visit` with each frame's address, and whether that is a return address. It gives the
    /// object and link-time address if the code has a file, and None to stop at what is no code.
    /// Returns whether the walk reached the outermost frame.
    pub fn walk(
        &mut self,
        stack: &RawStack,
        mut visit: impl FnMut(&mut Self, u64, bool) -> Option<Option<(ObjectId, u64)>>,
    ) -> bool {
        let Registers { ip, sp, fp } = stack.registers;
        let (mut regs, mut address) = (UnwindRegsX86_64::new(ip, sp, fp), ip);
        for depth in 0..MOST_FRAMES {
            let Some(place) = visit(self, address, depth > 0) else { break };
            let own = place
                .filter(|place| place.1 <= u32::MAX.into())
                .map_or(NOWHERE, |(object, address)| base(object) + address);
            let frame = FrameAddress::from_return_address(own).filter(|_| depth > 0);
            let mut has_read = false;
            let mut read = |address: u64| {
                has_read = true;
                let bytes = stack
                    .memory
                    .get(address.wrapping_sub(stack.base) as usize..)
                    .and_then(<[u8]>::first_chunk);
                bytes.map(|bytes| u64::from_ne_bytes(*bytes)).ok_or(())
            };
            let frame = frame.unwrap_or(FrameAddress::from_instruction_pointer(own));
            match self.unwinder.unwind_frame(frame, &mut regs, &mut self.cache, &mut read) {
                Ok(Some(caller)) => address = caller,
                // The outermost frame says that it is. A return address of 0 is only garbage.
                Ok(None) => return place.is_some() && !has_read,
                Err(_) => break,
            }
        }
        false
    }
}
