//! Recognises the code at which unwind tables are missing or mislead.

use std::{fs::File, os::unix::fs::FileExt};

use iced_x86::{Decoder, FlowControl, Mnemonic};
use ktrail_trace::Name;

/// `mov $15, %rax; syscall`, which is rt_sigreturn, and the same with `%eax`.
const RESTORERS: [&[u8]; 2] = [b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];
/// How glibc's `__start_context` begins: it takes the next context from where `%rbx` points.
const CONTEXT_END: &[u8] = b"\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff";
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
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
            let steps = [0, code.len() - 2, code.len()];
            let mut steps = steps.iter().take(if is_return { 1 } else { 3 });
            steps.any(|step| bytes[BEFORE - step..].starts_with(code))
        };
        if RESTORERS.iter().any(is_restorer) {
            return Some(Self::Restorer);
        }
        let code = &bytes[BEFORE..];
        code.strip_prefix(ENDBR64)
            .unwrap_or(code)
            .starts_with(CONTEXT_END)
            .then_some(Self::Outermost)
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
    for instruction in Decoder::new(64, &bytes[..len], 0) {
        match instruction.flow_control() {
            FlowControl::Return => return false,
            FlowControl::Call | FlowControl::IndirectCall => has_called = true,
            FlowControl::Next | FlowControl::ConditionalBranch
                if instruction.mnemonic() != Mnemonic::Hlt => {}
            _ => return has_called && distance < instruction.next_ip(),
        }
    }
    false
}
