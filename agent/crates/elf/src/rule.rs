//! How to get a caller's registers from those of the function that it called.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Value};

use crate::arch::{self, CALLEE_SAVED, FP, IP, LINK, REGISTERS, SP};

/// Bounds an expression that loops.
const MAX_OPERATIONS: u32 = 256;

/// By DWARF's numbers. None is a register whose value is unknown.
pub type Registers = [Option<u64>; REGISTERS];

/// Gives the word at an address, if it was copied.
pub type Memory<'a> = &'a dyn Fn(u64) -> Option<u64>;

/// The canonical frame address (CFA), which is the stack pointer before the call.
pub(crate) enum Cfa {
    Register { register: usize, offset: i64 },
    Expression(Box<[u8]>),
}

/// Where a register's earlier value is. Offsets are from the CFA.
pub(crate) enum Recovery {
    Undefined,
    SavedAtOffset(i64),
    Offset(i64),
    Register(usize),
    SavedAtExpression(Box<[u8]>),
    Expression(Box<[u8]>),
}

/// A row of DWARF's call frame information.
pub struct Rule {
    pub(crate) cfa: Cfa,
    pub(crate) recoveries: Vec<(usize, Recovery)>,
    /// The column that holds the return address.
    pub(crate) return_address: usize,
    /// The "caller" was interrupted, so its address is that of an instruction that has yet to run.
    pub is_signal_frame: bool,
    /// False if the caller's stack pointer is only known to be no lower than the CFA.
    pub is_cfa_exact: bool,
}

pub enum Step {
    /// The registers are now the caller's.
    Returned,
    /// The rule says that there is no caller.
    Outermost,
    /// The rule needs a register or memory that is unknown.
    Stuck,
}

impl Rule {
    /// For a function that has `pushed` bytes on the stack, and has changed no other register.
    pub fn with_pushed(pushed: u64) -> Self {
        match LINK {
            Some(link) => Self { return_address: link, ..Self::saving(SP, pushed as i64, &[]) },
            None => Self::saving(SP, pushed as i64 + 8, &[(IP, -8)]),
        }
    }

    /// For a function whose frame pointer points to its caller's. With a link register, a function
    /// may keep that pair anywhere in its frame.
    pub fn frame_pointer() -> Self {
        let rule = Self::saving(FP, 16, &[(IP, -8), (FP, -16)]).saving_others();
        Self { is_cfa_exact: LINK.is_none(), ..rule }
    }

    /// The CFA is at `offset` from `register`, and the `saved` registers are at offsets from that.
    pub(crate) fn saving(register: usize, offset: i64, saved: &[(usize, i64)]) -> Self {
        Self {
            cfa: Cfa::Register { register, offset },
            recoveries: saved.iter().map(|it| (it.0, Recovery::SavedAtOffset(it.1))).collect(),
            return_address: IP,
            is_signal_frame: false,
            is_cfa_exact: true,
        }
    }

    /// Makes the stack pointer exact where the rule needs that, and it is only a lower bound. The frame
    /// pointer points to where the function has saved the earlier one.
    pub fn settle_stack_pointer(&self, registers: &mut Registers) -> Option<()> {
        let Cfa::Register { register: SP, offset } = self.cfa else { return Some(()) };
        let saved_at = self.recoveries.iter().find_map(|recovery| match recovery {
            (FP, Recovery::SavedAtOffset(saved_at)) => Some(*saved_at),
            _ => None,
        });
        let sp = registers[FP]?.checked_sub_signed(saved_at?.checked_add(offset)?)?;
        (sp >= registers[SP]?).then(|| registers[SP] = Some(sp))
    }

    /// The function may have saved any register but the frame pointer in an unknown place.
    pub(crate) fn saving_others(mut self) -> Self {
        let others = CALLEE_SAVED.into_iter().filter(|register| *register != FP);
        self.recoveries.extend(others.map(|register| (register, Recovery::Undefined)));
        self
    }

    /// Whether it says that there is no caller.
    pub fn is_outermost(&self) -> bool {
        let is_end = |it: &_| matches!(it, (at, Recovery::Undefined) if *at == self.return_address);
        self.recoveries.iter().any(is_end)
    }

    pub fn apply(&self, registers: &mut Registers, memory: Memory) -> Step {
        if self.is_outermost() {
            return Step::Outermost;
        }
        let Some(caller) = self.caller(registers, memory) else { return Step::Stuck };
        *registers = caller;
        Step::Returned
    }

    fn caller(&self, own: &Registers, memory: Memory) -> Option<Registers> {
        let cfa = match &self.cfa {
            Cfa::Register { register, offset } => {
                (*own.get(*register)?)?.checked_add_signed(*offset)
            }
            Cfa::Expression(code) => evaluate(code, None, own, memory),
        }?;
        let mut caller = [None; REGISTERS];
        CALLEE_SAVED.into_iter().chain(LINK).for_each(|register| caller[register] = own[register]);
        caller[SP] = Some(cfa);
        for (register, recovery) in &self.recoveries {
            let saved_at = |address: u64| {
                // After an epilogue's `pop`, the table still names the slot, which the copy may lack.
                let is_popped = *register != IP && Some(address) < own[SP];
                memory(address).or(own[*register].filter(|_| is_popped))
            };
            caller[*register] = match recovery {
                Recovery::Undefined => None,
                Recovery::SavedAtOffset(offset) => saved_at(cfa.wrapping_add_signed(*offset)),
                Recovery::Offset(offset) => Some(cfa.wrapping_add_signed(*offset)),
                Recovery::Register(other) => own.get(*other).copied().flatten(),
                Recovery::SavedAtExpression(code) => {
                    evaluate(code, Some(cfa), own, memory).and_then(saved_at)
                }
                Recovery::Expression(code) => evaluate(code, Some(cfa), own, memory),
            };
        }
        // The call has overwritten the link register, so the caller's own is unknown.
        let saved = caller.get_mut(self.return_address)?.take()?;
        LINK.into_iter().filter(|_| !self.is_signal_frame).for_each(|link| caller[link] = None);
        caller[IP] = Some(arch::return_address(saved));
        Some(caller).filter(|caller| (caller[IP], caller[SP]) != (own[IP], own[SP]))
    }
}

fn evaluate(code: &[u8], cfa: Option<u64>, registers: &Registers, memory: Memory) -> Option<u64> {
    let encoding = Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    cfa.into_iter().for_each(|cfa| evaluation.set_initial_value(cfa));
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = (*registers.get(usize::from(register.0))?)?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let value = memory(address)? & u64::MAX >> (64 - 8 * size);
                evaluation.resume_with_memory(Value::Generic(value))
            }
            _ => return None,
        };
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_that_loops_ends() {
        // DW_OP_skip -3
        assert_eq!(evaluate(b"\x2f\xfd\xff", Some(1), &[None; REGISTERS], &|_| None), None);
    }

    #[test]
    fn a_register_that_a_callee_may_change_is_unknown_to_its_caller() {
        const R10: usize = 10;
        let (mut registers, memory) = ([Some(64); REGISTERS], |address| Some(address + 1000));
        let in_r10 = Rule::saving(R10, 8, &[(IP, -8)]);
        assert!(matches!(in_r10.apply(&mut registers, &memory), Step::Returned));
        assert_eq!([IP, SP, FP].map(|it| registers[it]), [Some(1064), Some(72), Some(64)]);
        assert!(matches!(in_r10.apply(&mut registers, &memory), Step::Stuck));
    }
}
