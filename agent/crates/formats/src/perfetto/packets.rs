//! Perfetto's packets. The numbers are those of the fields in its .proto files.

use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Cpu, Meta, Name, RunState, Sleep, StackId, Symbols, Syscall, Thread, Tid, Time,
};

use crate::protobuf::Message;

const BEGIN: u8 = 1;
const END: u8 = 2;
/// Threads' tracks are numbered by their serials, above this.
pub const LOSS_TRACK: u64 = 1;

/// A side of a switch.
#[derive(Clone)]
pub struct Task {
    pub tid: Tid,
    pub comm: Name,
    pub prio: i16,
}

#[derive(Default)]
pub struct Packets {
    pub output: Message,
    /// Each CPU's ftrace events that are not yet in `output`.
    bundles: Vec<Message>,
    names: HashMap<Syscall, u64>,
    stacks: HashSet<StackId>,
    /// By function and object.
    frames: HashMap<(Name, Name), u64>,
}

pub fn track(thread: &Thread) -> u64 {
    LOSS_TRACK + thread.serial.0
}

impl Packets {
    fn packet(&mut self, ts: Time, fill: impl FnOnce(&mut Message)) {
        self.output.message(1, |packet| fill(packet.uint(8, ts.0).uint(10, 1u8)));
    }

    /// ftrace events can only be on the boot clock, so the trace's clock is presented as that.
    pub fn start(&mut self, meta: &Meta) {
        const CLOCKS: [u8; 3] = [6, 3, 1];
        self.packet(meta.start, |packet| {
            packet.uint(13, 1u8).uint(87, true).message(6, |snapshot| {
                for (id, ns) in
                    CLOCKS.into_iter().zip([meta.start.0, meta.start.0, meta.wall_start_ns])
                {
                    if ns > 0 || id == CLOCKS[0] {
                        snapshot.message(1, |clock| _ = clock.uint(1, id).uint(2, ns));
                    }
                }
            });
        });
        // The release tells the importer how to read a switch's state, which is written as 6.1 has it.
        let release = if meta.kernel.is_empty() { "6.1.0" } else { &meta.kernel };
        self.packet(meta.start, |packet| {
            packet.message(45, |system| {
                system.message(1, |name| {
                    _ = name.text(1, "Linux").text(3, release).text(4, &meta.arch)
                });
            });
        });
    }

    fn ftrace(&mut self, cpu: Cpu, ts: Time, current: Tid, fill: impl FnOnce(&mut Message)) {
        let index = usize::from(cpu.0);
        if index >= self.bundles.len() {
            self.bundles.resize_with(index + 1, Message::default);
        }
        self.bundles[index].message(2, |event| fill(event.uint(1, ts.0).uint(2, current.0)));
    }

    pub fn flush_bundles(&mut self) {
        for (cpu, events) in
            self.bundles.iter_mut().enumerate().filter(|(_, events)| !events.0.is_empty())
        {
            self.output.message(1, |packet| {
                packet
                    .uint(10, 2u8)
                    .message(1, |bundle| bundle.uint(1, cpu as u64).0.append(&mut events.0));
            });
        }
    }

    pub fn switch(
        &mut self,
        cpu: Cpu,
        ts: Time,
        prev: &Task,
        state: RunState,
        forced: bool,
        next: &Task,
    ) {
        let state: u16 = match state {
            RunState::Runnable if forced && prev.tid != Tid::IDLE => 0x100,
            RunState::Running | RunState::Runnable => 0,
            RunState::Blocked(Sleep::Interruptible) => 1,
            RunState::Blocked(Sleep::Uninterruptible | Sleep::Io) => 2,
            RunState::Blocked(Sleep::Stopped) => 4,
            RunState::Dead => 0x10,
            RunState::Blocked(Sleep::Idle) => 0x80,
        };
        self.ftrace(cpu, ts, prev.tid, |event| {
            event.message(4, |switch| {
                switch
                    .text(1, &prev.comm.text())
                    .uint(2, prev.tid.0)
                    .int(3, prev.prio)
                    .uint(4, state);
                switch.text(5, &next.comm.text()).uint(6, next.tid.0).int(7, next.prio);
            });
        });
    }

    pub fn io_wait(&mut self, cpu: Cpu, ts: Time, tid: Tid) {
        self.ftrace(cpu, ts, tid, |event| {
            _ = event.message(18, |reason| _ = reason.uint(1, tid.0).uint(3, true))
        });
    }

    /// `flags` are ftrace's, which tell an interrupt.
    pub fn waking(
        &mut self,
        (cpu, waker, flags): (Cpu, Tid, u8),
        ts: Time,
        target: &Task,
        queue: Cpu,
    ) {
        self.ftrace(cpu, ts, waker, |event| {
            event.uint(5, flags).message(20, |waking| {
                waking
                    .text(1, &target.comm.text())
                    .uint(2, target.tid.0)
                    .int(3, target.prio)
                    .uint(5, queue.0);
            });
        });
    }

    pub fn birth(&mut self, cpu: Cpu, ts: Time, parent: Tid, child: &Thread) {
        let flags = if child.tid == child.info.pid { 0 } else { libc::CLONE_THREAD };
        self.ftrace(cpu, ts, parent, |event| {
            event.message(235, |task| {
                _ = task.uint(1, child.tid.0).text(2, &child.info.comm.text()).int(3, flags)
            });
        });
    }

    /// Names the thread and its process.
    pub fn describe(&mut self, ts: Time, thread: &Thread) {
        let info = &thread.info;
        self.packet(ts, |packet| {
            packet.message(2, |tree| {
                if thread.tid == info.pid {
                    tree.message(1, |process| {
                        process.uint(1, info.pid.0).uint(2, info.ppid.0);
                        let args = thread
                            .program
                            .as_ref()
                            .map(|program| &program.args[..])
                            .filter(|args| !args.is_empty());
                        args.unwrap_or(std::slice::from_ref(&info.comm))
                            .iter()
                            .for_each(|arg| _ = process.text(3, &arg.text()));
                    });
                }
                tree.message(2, |entry| {
                    _ = entry.uint(1, thread.tid.0).text(2, &info.comm.text()).uint(3, info.pid.0)
                });
            });
        });
    }

    pub fn thread_track(&mut self, ts: Time, thread: &Thread, track: u64) {
        self.packet(ts, |packet| {
            packet.message(60, |descriptor| {
                descriptor
                    .uint(1, track)
                    .message(4, |ids| _ = ids.uint(1, thread.info.pid.0).uint(2, thread.tid.0));
            });
        });
    }

    pub fn named_track(&mut self, ts: Time, track: u64, name: &str) {
        self.packet(ts, |packet| {
            _ = packet.message(60, |descriptor| _ = descriptor.uint(1, track).text(2, name))
        });
    }

    pub fn child_track(&mut self, ts: Time, track: u64, parent: u64, name: &str) {
        self.packet(ts, |packet| {
            _ = packet.message(60, |descriptor| {
                _ = descriptor.uint(1, track).text(2, name).uint(5, parent)
            })
        });
    }

    pub fn begin_call(&mut self, ts: Time, track: u64, syscall: Syscall) {
        let next = self.names.len() as u64 + 1;
        let id = *self.names.entry(syscall).or_insert(next);
        self.packet(ts, |packet| {
            if id == next {
                packet.message(12, |interned| {
                    _ = interned
                        .message(2, |name| _ = name.uint(1, id).text(2, &syscall.to_string()))
                });
            }
            packet
                .uint(13, 2u8)
                .message(11, |event| _ = event.uint(9, BEGIN).uint(11, track).uint(10, id));
        });
    }

    /// Each frame gets a mapping and strings of its own, under its own number.
    pub fn sample(
        &mut self,
        cpu: Cpu,
        ts: Time,
        thread: &Thread,
        stack: StackId,
        symbols: &Symbols,
    ) {
        let mut interned = Message::default();
        if self.stacks.insert(stack) {
            let frame = |level: ktrail_trace::Level| {
                let next = self.frames.len() as u64 + 1;
                *self
                    .frames
                    .entry((level.frame.function.clone(), level.object.path.clone()))
                    .or_insert_with(|| {
                        interned.message(5, |name| {
                            _ = name.uint(1, next).text(2, &level.frame.function.text())
                        });
                        interned.message(17, |path| {
                            _ = path
                                .uint(1, next)
                                .text(2, level.object.path.text().trim_start_matches('/'))
                        });
                        interned.message(19, |mapping| _ = mapping.uint(1, next).uint(7, next));
                        interned.message(6, |frame| {
                            _ = frame.uint(1, next).uint(2, next).uint(3, next)
                        });
                        next
                    })
            };
            let frames: Vec<_> = symbols.levels(stack).map(frame).collect();
            interned.message(7, |callstack| {
                _ = frames
                    .iter()
                    .rev()
                    .fold(callstack.uint(1, stack.0), |callstack, &frame| callstack.uint(2, frame))
            });
        }
        self.packet(ts, |packet| {
            packet.uint(13, 2u8).message(12, |data| data.0.append(&mut interned.0));
            packet.message(66, |sample| {
                _ = sample
                    .uint(1, cpu.0)
                    .uint(2, thread.info.pid.0)
                    .uint(3, thread.tid.0)
                    .uint(4, stack.0)
            });
        });
    }

    pub fn begin(&mut self, ts: Time, track: u64, name: &str) {
        self.packet(ts, |packet| {
            _ = packet.message(11, |event| _ = event.uint(9, BEGIN).uint(11, track).text(23, name))
        });
    }

    pub fn end<'a>(
        &mut self,
        ts: Time,
        track: u64,
        number: Option<(&str, i64)>,
        texts: impl Iterator<Item = (&'a str, &'a Name)>,
    ) {
        self.packet(ts, |packet| {
            packet.message(11, |event| {
                event.uint(9, END).uint(11, track);
                if let Some((name, value)) = number {
                    event.message(4, |note| _ = note.text(10, name).int(4, value));
                }
                texts.for_each(|(name, text)| {
                    _ = event.message(4, |note| _ = note.text(10, name).text(6, &text.text()))
                });
            });
        });
    }
}
