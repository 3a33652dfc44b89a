//! Recognises the code at which unwind tables are missing or mislead.

use std::{fs::File, os::unix::fs::FileExt};

use ktrail_elf::arch::{self, Flow};
use ktrail_trace::Name;

const LONGEST_ENTRY_CODE: u64 = 256;

/// What a frame means to a walk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Ordinary,
    /// A signal handler returns to it, and its frame holds the interrupted registers.
    Restorer,
    /// Nothing called it.
    Outermost,
    /// Kernel code that belongs to the tracing of a switch.
    Tracing,
    Go(GoRole),
}

/// Functions of Go's runtime whose callers are not simply next on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoRole {
    /// These three go from a goroutine's stack to the thread's: for the runtime's work, to grow
    /// the stack or be preempted, and to call C.
    SystemStack,
    MoreStack,
    CgoCall,
    /// Goes from C back to the goroutine's stack.
    Callback,
    /// Lets go of the goroutine or chooses the next, so the frames outside it are no longer its own.
    Scheduler,
    /// A signal handler has made it look as if the interrupted code had called it.
    Injected,
}

impl Role {
    /// For code that is returned to, though it made no call. `offset` is in the file.
    pub fn of_trampoline(file: &File, offset: u64, is_return: bool) -> Option<Self> {
        const BEFORE: usize = 9;
        let mut bytes = [0; BEFORE + 16];
        file.read_at(&mut bytes, offset.checked_sub(BEFORE as u64)?).ok()?;
        let is_restorer = |code: &&[u8]| {
            // A thread may also be before or in the syscall.
            let steps = [0, code.len() - arch::SYSCALL_LEN, code.len()];
            let mut steps = steps.iter().take(if is_return { 1 } else { 3 });
            steps.any(|step| bytes[BEFORE - step..].starts_with(code))
        };
        if arch::RESTORERS.iter().any(is_restorer) {
            return Some(Self::Restorer);
        }
        arch::is_context_end(&bytes[BEFORE..]).then_some(Self::Outermost)
    }

    pub fn of_function(name: &str) -> Self {
        let Some(name) = name.strip_prefix("runtime.") else { return Self::Ordinary };
        Self::Go(match name.strip_suffix(".abi0").unwrap_or(name) {
            // Goroutines, threads and the scheduler have their stacks begin here.
            "goexit" | "mstart" | "rt0_go" | "mcall" => return Self::Outermost,
            "systemstack" => GoRole::SystemStack,
            "morestack" => GoRole::MoreStack,
            "asmcgocall" => GoRole::CgoCall,
            "cgocallback" => GoRole::Callback,
            "schedule" | "goschedImpl" | "preemptPark" => GoRole::Scheduler,
            "asyncPreempt" | "sigpanic" | "sigpanic0" => GoRole::Injected,
            _ => return Self::Ordinary,
        })
    }

    pub fn of_kernel(function: Option<&Name>) -> Self {
        let starts: [&[u8]; _] = [
            b"bpf_",
            b"__bpf_trace",
            b"__traceiter",
            b"trace_sched_switch",
            b"__schedule",
            b"schedule",
        ];
        let is_tracing = |name: &Name| starts.iter().any(|start| name.bytes().starts_with(start));
        if function.is_none_or(is_tracing) { Self::Tracing } else { Self::Ordinary }
    }
}

/// Whether `offset` is `distance` bytes into code that runs straight on, calls, and never returns,
/// as that at a program's entry point does.
pub fn is_in_entry_code(file: &File, offset: u64, distance: u64) -> bool {
    let mut bytes = [0; LONGEST_ENTRY_CODE as usize];
    let start = offset.checked_sub(distance).filter(|_| distance < LONGEST_ENTRY_CODE);
    let Some(len) = start.and_then(|start| file.read_at(&mut bytes, start).ok()) else {
        return false;
    };
    let mut has_called = false;
    for instruction in arch::instructions(&bytes[..len], 0) {
        match instruction.flow {
            Flow::Return => return false,
            Flow::Call => has_called = true,
            Flow::Next | Flow::Branch(_) => {}
            _ => return has_called && distance < instruction.end,
        }
    }
    false
}
