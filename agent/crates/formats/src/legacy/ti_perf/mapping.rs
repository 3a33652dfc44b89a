//! The records that stand for each thing a Linux thread does.

use ktrail_trace::{ArgKind, Call, Cpu, Name, RunState, Sleep, StackId, Symbols, Tid, Traits};

use super::{
    location::Location,
    record::{Buffer, Direction, FourCc, Module, Record, Route},
};

/// The first value of a Log record, which says what the other two are.
pub mod tag {
    pub const PARENTS: u32 = 0x100_0000;
    pub const RESULT: u32 = 0x300_0000;
    /// Plus the depth.
    pub const FRAME: u32 = 0x400_0000;
    pub const STATE: u32 = 0x500_0000;
    pub const EXIT: u32 = 0x600_0000;
    pub const LOST: u32 = 0x700_0000;
}

pub const SWITCHED_IN: Route = Route::Own(Direction::Received, Module::HARDWARE);
pub const SWITCHED_OUT: Route = Route::Own(Direction::Sending, Module::HARDWARE);
pub const WOKEN: Route = Route::Transfer { from: Module::SYSTEM, to: Module::APPLICATION };

pub fn wide(tag: u32, value: u64) -> Record {
    Record::Log(tag, value >> 32, value & 0xffff_ffff)
}

pub fn thread(tid: Tid, exe: &[u8], comm: &Name) -> [Record; 2] {
    let mut name = [b'_'; 4];
    for (at, (kept, &byte)) in name.iter_mut().zip(comm.bytes()).enumerate() {
        // The reader quotes nothing, and a spreadsheet would run a cell that begins as a formula.
        let upsets_csv = b",\"".contains(&byte) || at == 0 && b"=+-@".contains(&byte);
        if byte.is_ascii_graphic() && !upsets_csv {
            *kept = byte;
        }
    }
    let thread = Record::Thread { tid: tid.0.min(Record::LARGEST_TID), name: FourCc(name) };
    [Record::Location(Location::new(exe, 0, comm.bytes())), thread]
}

/// A syscall's entry with its first argument, or its exit with its result.
pub fn syscall(call: &Call, direction: Direction, argument: u64) -> [Record; 2] {
    let nr = call.syscall.nr as u32;
    // Command 0 would print as `Status`.
    let command = nr.wrapping_add(0x1_0000).into();
    [
        Record::Location(Location::new(b"syscall", nr, call.syscall.name().as_bytes())),
        Record::Command { direction, module: Module::SYSTEM, command, argument },
    ]
}

/// The bytes that a call moved. Each route makes one stream, as far as the analysis allows.
pub fn transfer(call: &Call, bytes: u64, on_socket: bool) -> Record {
    let signature = call.transfer().signature();
    let route = if signature.has(Traits::WRITES) {
        Route::Own(Direction::Sending, Module::LLMM)
    } else if on_socket || signature.has(Traits::NETWORK) {
        Route::Own(Direction::Received, Module::SOCKET_NODE)
    } else {
        Route::Own(Direction::Received, Module::COMMON_LAYER)
    };
    let pointer =
        call.args.get(1).filter(|_| matches!(signature.kind(1), Some(ArgKind::Pointer(_))));
    let (size, address) = (bytes.min(Buffer::LARGEST.into()) as u32, pointer.copied().unwrap_or(0));
    Record::Buffer(Buffer { route, frame: true, size, address, second: None })
}

/// It has no size, because each size would be a stream of its own.
pub fn scheduling(route: Route, cpu: Cpu, other: Tid) -> Record {
    let (address, second) = (u64::from(cpu.0) * 16, Some(other.0.into()));
    Record::Buffer(Buffer { route, frame: false, size: 0, address, second })
}

/// With the kernel's number for the state.
pub fn state(state: RunState, priority: i16) -> Record {
    let state = match state {
        RunState::Running | RunState::Runnable => 0,
        RunState::Blocked(Sleep::Interruptible) => 1,
        RunState::Blocked(Sleep::Uninterruptible | Sleep::Io) => 2,
        RunState::Blocked(Sleep::Stopped) => 4,
        RunState::Blocked(Sleep::Idle) => 0x402,
        RunState::Dead => 0x80,
        RunState::Blocked(Sleep::Unknown) | RunState::Unknown => u32::MAX.into(),
    };
    Record::Log(tag::STATE, state, priority as u64)
}

pub fn sample(stack: StackId, symbols: &Symbols) -> Vec<Record> {
    let frames = symbols.places(stack).filter_map(|(_, place, object)| {
        let frame = place.levels(object).next()?.frame;
        let file = if frame.file.is_empty() { &object.path } else { &frame.file };
        let location = Location::new(file.bytes(), frame.line, frame.function.bytes());
        Some((Record::Location(location), place.address))
    });
    let mut frames = frames.peekable();
    let (location, address) = frames.peek().copied().unzip();
    let (route, address) =
        (Route::Transfer { from: Module::HARDWARE, to: Module::ALGORITHM }, address.unwrap_or(0));
    let hit = Record::Buffer(Buffer { route, frame: false, size: 0, address, second: None });
    let logged = |(tag, (location, address))| [location, wide(tag, address)];
    location.into_iter().chain([hit]).chain((tag::FRAME..).zip(frames).flat_map(logged)).collect()
}
