//! Follows Go's runtime from a thread's own stack to its goroutine's, and back.
//!
//! The runtime's work, C code and the vDSO run on the thread's stack, that of `g0`. C code may call
//! Go again, which then goes on below its earlier frames on the goroutine's stack.

use ktrail_common::{IS_ARM64, user_stack::Goroutine};
use ktrail_elf::{
    GoFrame,
    arch::{FP, IP, LINK, REGISTERS, SP},
};

use super::{
    roles::{GoRole, Role},
    unwind::{Cursor, FRAME_POINTER, Next},
};
use crate::capture::RawStack;

/// Where `asmcgocall` notes what it came from, above its stack pointer: in newer Go, and in older.
const CGO_NOTES: [u64; 2] = [0, 40];
/// The most that `asmcgocall` lowers the stack pointer for those notes.
const CGO_FRAME: u64 = 80;
/// Where `cgocallback` keeps the earlier value of `system_sp`, above its stack pointer.
const CALLBACK_NOTE: u64 = if IS_ARM64 { 16 } else { 0 };
/// How far the injection of a call lowers the stack pointer to save a link register.
const INJECTED_FRAME: u64 = 16;

pub struct GoStacks {
    /// All 0 if the thread has none.
    goroutine: Goroutine,
    /// Whether the walk has passed the scheduler, which may have chosen another goroutine.
    is_scheduling: bool,
}

impl GoStacks {
    pub fn new(stack: &RawStack) -> Self {
        Self { goroutine: stack.extras.goroutine.unwrap_or_default(), is_scheduling: false }
    }

    pub fn step(&mut self, cursor: &mut Cursor, role: Role, frame: GoFrame) -> Next {
        self.try_step(cursor, role, frame).unwrap_or(Next::Cut)
    }

    fn try_step(&mut self, cursor: &mut Cursor, role: Role, frame: GoFrame) -> Option<Next> {
        let (sp, role) =
            (cursor.registers[SP]?, if let Role::Go(role) = role { Some(role) } else { None });
        self.is_scheduling |= role == Some(GoRole::Scheduler);
        let own_sp = match role {
            Some(GoRole::MoreStack) if self.is_scheduling => return Some(Next::Outermost),
            Some(GoRole::Callback) if cursor.is_return && self.is_goroutines(sp) => {
                // The earlier value is for a callback further out.
                let own_sp = self.goroutine.system_sp;
                self.goroutine.system_sp = cursor.stack.word(own_sp.checked_add(CALLBACK_NOTE)?)?;
                own_sp
            }
            Some(GoRole::Callback) => return None,
            _ if !frame.writes_sp || self.is_goroutines(sp) => sp,
            // These functions have left the goroutine's stack, or are about to go back to it.
            _ if !cursor.is_return => {
                cursor.registers[FP]
                    .filter(|fp| frame.has_frame_pointer() && self.is_goroutines(*fp))?;
                return Some(cursor.apply(&FRAME_POINTER));
            }
            Some(GoRole::SystemStack) => self.take_saved_sp()?,
            Some(GoRole::MoreStack) => {
                cursor.registers = [None; REGISTERS];
                cursor.registers[SP] = Some(self.take_saved_sp()?);
                cursor.registers[IP] = Some(self.goroutine.saved_ip);
                LINK.into_iter()
                    .for_each(|link| cursor.registers[link] = Some(self.goroutine.saved_link));
                cursor.is_sp_exact = true;
                return Some(Next::Returned);
            }
            Some(GoRole::CgoCall) => self.before_cgo_call(cursor.stack, sp)?,
            _ => return frame.has_frame_pointer().then(|| cursor.apply(&FRAME_POINTER)),
        };
        cursor.is_sp_exact |= own_sp != sp;
        cursor.registers[SP] = Some(own_sp);
        Some(match cursor.apply(&frame.rule()) {
            Next::Returned if role == Some(GoRole::Injected) => {
                if let Some(link) = LINK {
                    let sp = cursor.registers[SP]?;
                    cursor.registers[link] = cursor.stack.word(sp);
                    cursor.registers[SP] = sp.checked_add(INJECTED_FRAME);
                }
                Next::Interrupted
            }
            next => next,
        })
    }

    fn is_goroutines(&self, address: u64) -> bool {
        (self.goroutine.low..self.goroutine.high).contains(&address)
    }

    /// Only the latest change of stack has its place in the `g`.
    fn take_saved_sp(&mut self) -> Option<u64> {
        Some(std::mem::take(&mut self.goroutine.saved_sp)).filter(|sp| self.is_goroutines(*sp))
    }

    /// `asmcgocall` notes the depth of the goroutine's stack and its `g`. If it was on the thread's
    /// stack already, it notes its stack pointer and 0.
    fn before_cgo_call(&self, stack: &RawStack, sp: u64) -> Option<u64> {
        CGO_NOTES.into_iter().find_map(|offset| {
            let word = |at| stack.word(sp.checked_add(at)?);
            let (low, high) = (word(offset)?, word(offset + 8)?);
            match if IS_ARM64 { (high, low) } else { (low, high) } {
                (earlier, 0) => Some(earlier).filter(|it| it.wrapping_sub(sp) <= CGO_FRAME),
                (depth, g) => (self.goroutine.high.checked_sub(depth))
                    .filter(|sp| g == self.goroutine.address && self.is_goroutines(*sp)),
            }
        })
    }
}
