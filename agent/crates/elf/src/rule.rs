//! How to get a caller's registers from those of the function that it called.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, LittleEndian, Location, Value};

use crate::x86_64::{CALLEE_SAVED, FP, IP, REGISTERS, SP};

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
        Self::of_frame(SP, pushed as i64 + 8, false)
    }

    /// For a function whose frame pointer points to its caller's.
    pub fn frame_pointer() -> Self {
        Self::of_frame(FP, 16, true).saving_others()
    }

    /// `saves_fp` says that the caller's frame pointer is just below the return address.
    pub(crate) fn of_frame(register: usize, offset: i64, saves_fp: bool) -> Self {
        let mut recoveries = vec![(IP, Recovery::SavedAtOffset(-8))];
        recoveries.extend(saves_fp.then_some((FP, Recovery::SavedAtOffset(-16))));
        let cfa = Cfa::Register { register, offset };
        Self { cfa, recoveries, return_address: IP, is_signal_frame: false }
    }

    /// The function may have saved any register but the frame pointer in an unknown place.
    pub(crate) fn saving_others(mut self) -> Self {
        let others = CALLEE_SAVED.into_iter().filter(|register| *register != FP);
        self.recoveries.extend(others.map(|register| (register, Recovery::Undefined)));
        self
    }

    pub fn apply(&self, registers: &mut Registers, memory: Memory) -> Step {
        let is_end = |it: &_| matches!(it, (at, Recovery::Undefined) if *at == self.return_address);
        if self.recoveries.iter().any(is_end) {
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
        CALLEE_SAVED.into_iter().for_each(|register| caller[register] = own[register]);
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
        caller[IP] = Some((*caller.get(self.return_address)?)?);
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
        let in_r10 = Rule::of_frame(R10, 8, false);
        assert!(matches!(in_r10.apply(&mut registers, &memory), Step::Returned));
        assert_eq!([IP, SP, FP].map(|it| registers[it]), [Some(1064), Some(72), Some(64)]);
        assert!(matches!(in_r10.apply(&mut registers, &memory), Step::Stuck));
    }
}
