//! Walks a copy of a user stack, with unwind tables where there are any and frame pointers elsewhere.
//!
//! Where a frame's caller is in doubt the walk ends, and the stack is cut.

use std::{rc::Rc, sync::LazyLock};

use ktrail_elf::{
    Registers, Rule, Step, Unwinding,
    arch::{self, Call, FP, IP, LINK, REGISTERS, SIGNAL_FRAME, SP},
};

use super::{goroutines::GoStacks, roles::Role};
use crate::capture::RawStack;

const MAX_FRAMES: usize = 512;
/// How far an instruction without a symbol may be from the start of the function that was called.
const MAX_UNNAMED_FUNCTION: u64 = 16 << 10;

pub static FRAME_POINTER: LazyLock<Rule> = LazyLock::new(Rule::frame_pointer);

/// What is known of an instruction.
#[derive(Default)]
pub struct Site {
    pub role: Role,
    /// None for code that has no file.
    pub unwinding: Option<Rc<Unwinding>>,
    /// Its address in the process, less its link-time address.
    pub bias: u64,
}

/// What an address would return to.
#[derive(Clone, Copy)]
pub enum Caller {
    /// The target of a direct call is an address in the process.
    Call(Call),
    /// Code that has no file, or that is returned to though it made no call.
    Unchecked,
    /// It is no return address.
    None,
}

/// Where a frame is, in the code and on the stack.
#[derive(Clone, Copy)]
pub struct Position {
    /// Of its instruction, or within its call.
    pub address: u64,
    pub sp: u64,
}

/// The code of the process whose stack is walked.
pub trait Code {
    /// Adds a frame to the stack. Returns None, and adds none, if there is no code at `address`.
    fn visit(&mut self, address: u64, is_return: bool) -> Option<Site>;
    /// Says where the frame that was just added is.
    fn note(&mut self, position: Position);
    fn caller(&mut self, return_address: u64) -> Caller;
}

/// Where a walk goes from a frame.
pub enum Next {
    Returned,
    /// The next frame made no call, so its address is that of an instruction that has yet to run.
    Interrupted,
    Outermost,
    Cut,
}

impl From<Step> for Next {
    fn from(step: Step) -> Self {
        match step {
            Step::Returned => Self::Returned,
            Step::Outermost => Self::Outermost,
            Step::Stuck => Self::Cut,
        }
    }
}

pub struct Cursor<'a> {
    pub stack: &'a RawStack,
    pub registers: Registers,
    /// Whether the frame's address is a return address.
    pub is_return: bool,
    /// False if the stack pointer is only a lower bound.
    pub is_sp_exact: bool,
}

/// Visits each frame. Returns whether the walk reached the outermost.
pub fn walk(stack: &RawStack, code: &mut impl Code) -> bool {
    let (mut cursor, mut go) = (Cursor::new(stack), GoStacks::new(stack));
    for _ in 0..MAX_FRAMES {
        let Some(site) = cursor.registers[IP].and_then(|ip| code.visit(ip, cursor.is_return))
        else {
            break;
        };
        code.note(cursor.position());
        let next = match (site.role, site.unwinding.as_deref()) {
            (Role::Outermost, _) => Next::Outermost,
            (Role::Restorer, _) => cursor.leave_handler().map_or(Next::Cut, |()| Next::Interrupted),
            (role, Some(Unwinding::Go(frame))) => go.step(&mut cursor, role, *frame),
            // Without Go's own table, nothing says where its runtime changes stacks.
            (Role::Go(_), _) => Next::Cut,
            (_, Some(Unwinding::Rule(rule))) => cursor.apply(rule),
            (_, Some(Unwinding::Unknown { start })) => {
                cursor.guess(start.map(|start| start.wrapping_add(site.bias)), code)
            }
            (_, None) => cursor.guess(None, code),
        };
        cursor.is_return = match next {
            Next::Returned => true,
            Next::Interrupted => false,
            Next::Outermost => return true,
            Next::Cut => break,
        };
    }
    false
}

impl<'a> Cursor<'a> {
    fn new(stack: &'a RawStack) -> Self {
        let mut registers = [None; REGISTERS];
        for (value, number) in
            stack.extras.general_registers.into_iter().flatten().zip(arch::COPIED)
        {
            registers[number] = Some(value);
        }
        let own = stack.registers;
        (registers[IP], registers[SP], registers[FP]) = (Some(own.ip), Some(own.sp), Some(own.fp));
        LINK.into_iter().for_each(|link| registers[link] = Some(own.link));
        Self { stack, registers, is_return: false, is_sp_exact: true }
    }

    fn position(&self) -> Position {
        let [ip, sp] = [IP, SP].map(|register| self.registers[register].unwrap_or(0));
        Position { address: ip.wrapping_sub(self.is_return.into()), sp }
    }

    pub fn apply(&mut self, rule: &Rule) -> Next {
        let was_exact = std::mem::replace(&mut self.is_sp_exact, rule.is_cfa_exact);
        if !(was_exact || rule.is_outermost())
            && rule.settle_stack_pointer(&mut self.registers).is_none()
        {
            return Next::Cut;
        }
        match rule.apply(&mut self.registers, &|address| self.stack.word(address)) {
            Step::Returned if rule.is_signal_frame => Next::Interrupted,
            step => step.into(),
        }
    }

    /// Takes the registers from the `ucontext_t` that the kernel left for a signal's handler.
    fn leave_handler(&mut self) -> Option<()> {
        let start =
            self.registers[SP].filter(|_| self.is_sp_exact)?.checked_add(SIGNAL_FRAME.offset)?;
        let saved = |index: usize| self.stack.word(start.checked_add(8 * index as u64)?);
        (SIGNAL_FRAME.is_genuine)(&saved).then_some(())?;
        for (index, &number) in SIGNAL_FRAME.registers.iter().enumerate() {
            self.registers[number] = saved(index);
        }
        Some(())
    }

    /// Leaves a function that no table covers. `start` is its address, if that is known.
    fn guess(&mut self, start: Option<u64>, code: &mut impl Code) -> Next {
        let (Some(ip), Some(sp)) = (self.registers[IP], self.registers[SP]) else {
            return Next::Cut;
        };
        let fp = self.registers[FP].filter(|fp| *fp >= sp && fp % 8 == 0);
        let in_frame =
            fp.and_then(|fp| self.stack.word(fp.checked_add(8)?)).map(arch::return_address);
        // A leaf with no frame has the return address of its own call where the call left it.
        let as_left = match LINK {
            Some(link) => {
                self.registers[link].map(arch::return_address).filter(|it| Some(*it) != in_frame)
            }
            None => self.stack.word(sp),
        };
        if !self.is_return
            && let Some(address) = start.and(as_left)
            && matches!(code.caller(address), Caller::Call(Call::Direct { target, .. }) if Some(target) == start)
        {
            let next = self.apply(&Rule::with_pushed(0));
            // A link register does not show whether the leaf has lowered the stack pointer.
            self.is_sp_exact = LINK.is_none();
            return next;
        }
        let Some(address) = in_frame else { return Next::Cut };
        let is_own_frame = match code.caller(address) {
            // If the call was of another function with a frame, this one has none, and the frame
            // pointer would skip its caller.
            Caller::Call(Call::Direct { target, target_sets_frame_pointer: true }) => start
                .map_or(ip.wrapping_sub(target) < MAX_UNNAMED_FUNCTION, |start| start == target),
            Caller::Call(_) | Caller::Unchecked => true,
            Caller::None => false,
        };
        if is_own_frame { self.apply(&FRAME_POINTER) } else { Next::Cut }
    }
}
