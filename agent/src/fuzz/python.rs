//! The memory of a Python process: its threads, frames, code objects, line tables and GIL.

use ktrail_live::capture::python::{Lines, Python, Snapshot, read_chain, read_gil};
use ktrail_trace::Tid;

use super::Seeds;

/// The input is the memory from address 0 on, and this is the thread pointer.
const POINTER: u64 = 0x10;

/// One thread of CPython 3.13 in one function, with a line table of each form.
pub fn seeds() -> Seeds {
    let [state, frame, code, code_type, string, table, end] =
        [0x540, 0x600, 0x680, 0x780, 0x7c0, 0x800, 0x880];
    let words = [
        (POINTER + 0x318, state),
        (state + 16, state),
        (state + 72, frame),
        (state + 152, POINTER),
        (frame, code),
        (frame + 56, code + 202),
        (code + 8, code_type),
        (code + 112, string),
        (code + 128, string),
        (code + 136, table),
        (code_type + 32, 200),
        (string + 16, 4),
        (string + 32, 0x64),
        (string + 40, u64::from_le_bytes(*b"main\0\0\0\0")),
        (table + 16, 8),
        (table + 32, u64::from_le_bytes([0x80, 0, 0xd8, 1, 2, 0xe8, 5, 0xf8])),
    ];
    let mut memory = vec![0; end as usize];
    for (address, word) in words {
        memory[address as usize..][..8].copy_from_slice(&word.to_le_bytes());
    }
    assert!(read_chain(&Snapshot(&memory), POINTER).is_some());
    vec![memory]
}

pub fn run(input: &[u8]) {
    let memory = Snapshot(input);
    _ = read_gil(&memory, POINTER, 0x5a0);
    if let Some(mut chain) = read_chain(&memory, POINTER) {
        Python::default().name_chain(Tid(1), &mut chain, &memory);
        for link in &chain.links {
            _ = link
                .code
                .as_ref()
                .and_then(|code| Some(code.lines.as_ref()?.at(link.frame.position)));
        }
    }
    for (minor, first_line) in [(9, i32::MAX), (10, i32::MIN), (11, 1)] {
        Lines::decode(minor, first_line, input).at(input.len() as i32);
    }
}
