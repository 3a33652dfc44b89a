//! Names the frames of kernel stacks, without holding up the thread that drains the rings.

use std::{
    fs::File,
    io::Read,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::stacks::Frame;
use crate::symbols::KernelFunctions;

/// A frame with no name may be in a module that was loaded since. The list is read again for that,
/// at once the first time, and then with pauses that double from this one.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const MAX_CACHED_FRAMES: usize = 1 << 14;

/// Whether /proc/kallsyms shows addresses to this process. It shows all or none.
pub fn can_name_functions() -> bool {
    let mut start = String::new();
    _ = File::open("/proc/kallsyms").and_then(|file| file.take(4096).read_to_string(&mut start));
    start.lines().any(|line| !line.trim_start_matches('0').starts_with(' ') && line.contains(' '))
}

pub struct Functions {
    known: Option<KernelFunctions>,
    /// It takes the kernel about 50 ms to list its symbols.
    reader: Option<JoinHandle<KernelFunctions>>,
    next_reading: Instant,
    pause: Duration,
    /// By return address.
    frames: HashMap<u64, Frame>,
}

fn spawn_reader() -> Option<JoinHandle<KernelFunctions>> {
    let reader = thread::Builder::new().name("kallsyms".into());
    can_name_functions().then(|| reader.spawn(KernelFunctions::read).ok())?
}

impl Functions {
    pub fn start_reading() -> Self {
        let (reader, frames) = (spawn_reader(), HashMap::default());
        Self { known: None, reader, next_reading: Instant::now(), pause: FIRST_PAUSE, frames }
    }

    /// The frames from the scheduler's caller outwards. Only a call at the very start of a
    /// recording can block.
    pub fn frames(&mut self, stack: &[u64]) -> Vec<Frame> {
        if let Some(reader) = self.reader.take_if(|it| self.known.is_none() || it.is_finished()) {
            self.known = reader.join().ok();
            self.frames.clear();
        }
        let Some(known) = &self.known else { return Vec::new() };
        if self.frames.len() > MAX_CACHED_FRAMES {
            self.frames.clear();
        }
        let frame = |&address: &u64| {
            // A call can be its function's last instruction.
            let name = || known.at(address.wrapping_sub(1)).unwrap_or_default().0;
            self.frames.entry(address).or_insert_with(|| Frame::new(&name())).clone()
        };
        let mut frames = Vec::from_iter(stack.iter().map(frame));
        // The probe's own frames come first, and have no names.
        frames.drain(..frames.iter().position(Frame::is_scheduler).map_or(0, |index| index + 1));
        // The outermost may be the end of a kernel thread's stack, which is no function.
        let has_stranger = frames.iter().rev().skip(1).any(|frame| frame.function.is_empty());
        if has_stranger && self.reader.is_none() && Instant::now() >= self.next_reading {
            (self.reader, self.next_reading) = (spawn_reader(), Instant::now() + self.pause);
            self.pause *= 2;
        }
        frames
    }
}
