//! Reads the Python frames and the GIL of a sleeping thread from outside its process.

use bytemuck::Pod;
use ktrail_common::python::{
    Code, Fingerprint, Gil, LAYOUTS, MAX_FRAMES, Memory, is_state_of, thread_state,
};
use ktrail_trace::Tid;

use super::{Chain, Link, code::fingerprint_of};
use crate::capture::sleepers::read_memory;

/// Memory that can be read in pieces of any size.
pub trait ProcessMemory: Memory {
    /// Returns whether all of `buffer` was filled.
    fn fill(&self, address: u64, buffer: &mut [u8]) -> bool;

    fn value<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.fill(address, bytemuck::bytes_of_mut(&mut value)).then_some(value)
    }
}

/// The memory of this thread's process.
pub struct Outside(pub Tid);

impl ProcessMemory for Outside {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> bool {
        read_memory(self.0, address, buffer) == Some(buffer.len())
    }
}

impl Memory for Outside {
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        self.value(address)
    }
}

/// Memory from address 0 on.
#[cfg(fuzzing)]
pub struct Snapshot<'a>(pub &'a [u8]);

#[cfg(fuzzing)]
impl ProcessMemory for Snapshot<'_> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> bool {
        let bytes = self.0.get(address as usize..).and_then(|rest| rest.get(..buffer.len()));
        bytes.map(|bytes| buffer.copy_from_slice(bytes)).is_some()
    }
}

#[cfg(fuzzing)]
impl Memory for Snapshot<'_> {
    fn read<T: Pod>(&self, address: u64) -> Option<T> {
        self.value(address)
    }
}

fn state_of(memory: &impl Memory, pointer: u64) -> Option<u64> {
    thread_state(memory, pointer, |value| is_state_of(memory, value, pointer))
}

/// The frames of the thread whose thread pointer is `pointer`.
pub fn read_chain(memory: &impl ProcessMemory, pointer: u64) -> Option<Box<Chain>> {
    let state = state_of(memory, pointer)?;
    let layout = LAYOUTS.iter().find(|layout| layout.fits(memory, state, pointer))?;
    let top = layout.top(memory, state)?;
    let at = |address| layout.frame(memory, Some(address).filter(|&it| it != 0)?);
    let frames = std::iter::successors(at(top.frame), |frame| at(frame.previous));
    let links = frames.take(MAX_FRAMES as usize).map(|frame| {
        let fingerprint = match frame.code {
            0 => Fingerprint(0),
            address => fingerprint_of(memory, Code { layout, address }),
        };
        Link { frame, fingerprint, code: None }
    });
    Some(Box::new(Chain { layout, cframe: top.cframe, links: links.collect() }))
}

/// The GIL of the thread at `pointer`, if the futex `word` is part of it.
pub fn read_gil(memory: &impl Memory, pointer: u64, word: u64) -> Option<Gil> {
    let state = state_of(memory, pointer)?;
    LAYOUTS.iter().find_map(|layout| {
        let address = layout.gil_around(memory, (state, pointer), word)?;
        Some(Gil { address, holder: layout.gil_holder(memory, address, state).unwrap_or(0).into() })
    })
}
