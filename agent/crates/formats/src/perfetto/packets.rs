//! Encodes the timeline's events as Perfetto's packets.

use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Cpu, Meta, Name, RunState, Sleep, StackId, Symbols, Syscall, Thread, Tid, Time,
};

use super::proto::{self, FtraceEvent, FtraceEventBundle, InternedData, Trace, TracePacket};

/// Interned names and stacks belong to a sequence of packets. The ftrace bundles need none of them.
const MAIN_SEQUENCE: u8 = 1;
const FTRACE_SEQUENCE: u8 = 2;
/// The flag of `clone` by which the importer tells a new thread from a new process.
const CLONE_THREAD: u32 = 0x1_0000;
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
    pub output: Trace,
    /// Each CPU's ftrace events that are not yet in `output`.
    bundles: Vec<FtraceEventBundle>,
    names: HashMap<Syscall, u64>,
    stacks: HashSet<StackId>,
    /// By function and object.
    frames: HashMap<(Name, Name), u64>,
}

pub fn track(thread: &Thread) -> u64 {
    LOSS_TRACK + thread.serial.0
}

impl Packets {
    fn packet(&mut self, ts: Time, fill: impl FnOnce(&mut TracePacket) -> &mut TracePacket) {
        self.output.packet(|packet| {
            fill(packet.timestamp(ts.0).trusted_packet_sequence_id(MAIN_SEQUENCE))
        });
    }

    /// ftrace events can only be on the boot clock, so the trace's clock is presented as that.
    pub fn start(&mut self, meta: &Meta) {
        let others =
            [(proto::CLOCK_MONOTONIC, meta.start.0), (proto::CLOCK_REALTIME, meta.wall_start_ns)];
        self.packet(meta.start, |packet| {
            packet
                .sequence_flags(proto::SEQ_INCREMENTAL_STATE_CLEARED)
                .first_packet_on_sequence(true);
            packet.clock_snapshot(|snapshot| {
                snapshot
                    .clocks(|clock| clock.clock_id(proto::CLOCK_BOOTTIME).timestamp(meta.start.0));
                for (id, ns) in others.into_iter().filter(|&(_, ns)| ns > 0) {
                    snapshot.clocks(|clock| clock.clock_id(id).timestamp(ns));
                }
                snapshot
            })
        });
        // The release tells the importer how to read a switch's state, which is written as 6.1 has it.
        let release = if meta.kernel.is_empty() { "6.1.0" } else { &meta.kernel };
        self.packet(meta.start, |packet| {
            packet.system_info(|system| {
                system.utsname(|name| name.sysname("Linux").release(release).machine(&meta.arch))
            })
        });
    }

    fn ftrace(
        &mut self,
        cpu: Cpu,
        ts: Time,
        current: Tid,
        fill: impl FnOnce(&mut FtraceEvent) -> &mut FtraceEvent,
    ) {
        let index = usize::from(cpu.0);
        if index >= self.bundles.len() {
            self.bundles.resize_with(index + 1, FtraceEventBundle::default);
        }
        self.bundles[index].event(|event| fill(event.timestamp(ts.0).pid(current.0)));
    }

    pub fn flush_bundles(&mut self) {
        for (cpu, events) in
            self.bundles.iter_mut().enumerate().filter(|(_, events)| !events.bytes.is_empty())
        {
            self.output.packet(|packet| {
                packet.trusted_packet_sequence_id(FTRACE_SEQUENCE).ftrace_events(|bundle| {
                    bundle.cpu(cpu as u64).bytes.append(&mut events.bytes);
                    bundle
                })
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
            // No kernel has this state.
            RunState::Blocked(Sleep::Unknown) | RunState::Unknown => u16::MAX,
        };
        self.ftrace(cpu, ts, prev.tid, |event| {
            event.sched_switch(|switch| {
                switch
                    .prev_comm(&prev.comm.text())
                    .prev_pid(prev.tid.0)
                    .prev_prio(prev.prio)
                    .prev_state(state)
                    .next_comm(&next.comm.text())
                    .next_pid(next.tid.0)
                    .next_prio(next.prio)
            })
        });
    }

    pub fn io_wait(&mut self, cpu: Cpu, ts: Time, tid: Tid) {
        self.ftrace(cpu, ts, tid, |event| {
            event.sched_blocked_reason(|reason| reason.pid(tid.0).io_wait(true))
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
            event.common_flags(flags).sched_waking(|waking| {
                waking
                    .comm(&target.comm.text())
                    .pid(target.tid.0)
                    .prio(target.prio)
                    .target_cpu(queue.0)
            })
        });
    }

    pub fn birth(&mut self, cpu: Cpu, ts: Time, parent: Tid, child: &Thread) {
        let flags = if child.tid == child.info.pid { 0 } else { CLONE_THREAD };
        self.ftrace(cpu, ts, parent, |event| {
            event.task_newtask(|task| {
                task.pid(child.tid.0).comm(&child.info.comm.text()).clone_flags(flags)
            })
        });
    }

    /// Names the thread and its process.
    pub fn describe(&mut self, ts: Time, thread: &Thread) {
        let info = &thread.info;
        let args = thread.program.as_ref().map(|program| &program.args[..]);
        let args = args.filter(|args| !args.is_empty()).unwrap_or(std::slice::from_ref(&info.comm));
        self.packet(ts, |packet| {
            packet.process_tree(|tree| {
                if thread.tid == info.pid {
                    tree.processes(|process| {
                        process.pid(info.pid.0).ppid(info.ppid.0);
                        args.iter().fold(process, |process, arg| process.cmdline(&arg.text()))
                    });
                }
                tree.threads(|entry| {
                    entry.tid(thread.tid.0).name(&info.comm.text()).tgid(info.pid.0)
                })
            })
        });
    }

    pub fn thread_track(&mut self, ts: Time, thread: &Thread, track: u64) {
        self.packet(ts, |packet| {
            packet.track_descriptor(|descriptor| {
                descriptor.uuid(track).thread(|ids| ids.pid(thread.info.pid.0).tid(thread.tid.0))
            })
        });
    }

    pub fn named_track(&mut self, ts: Time, track: u64, name: &str) {
        self.packet(ts, |packet| {
            packet.track_descriptor(|descriptor| descriptor.uuid(track).name(name))
        });
    }

    pub fn child_track(&mut self, ts: Time, track: u64, parent: u64, name: &str) {
        self.packet(ts, |packet| {
            packet.track_descriptor(|descriptor| {
                descriptor.uuid(track).name(name).parent_uuid(parent)
            })
        });
    }

    pub fn begin_call(&mut self, ts: Time, track: u64, syscall: Syscall) {
        let next = self.names.len() as u64 + 1;
        let id = self.names.get(&syscall).copied().unwrap_or(next);
        if id == next {
            self.names.insert(syscall, id);
        }
        self.packet(ts, |packet| {
            if id == next {
                packet.interned_data(|interned| {
                    interned.event_names(|name| name.iid(id).name(&syscall.to_string()))
                });
            }
            packet.sequence_flags(proto::SEQ_NEEDS_INCREMENTAL_STATE).track_event(|event| {
                event.r#type(proto::TYPE_SLICE_BEGIN).track_uuid(track).name_iid(id)
            })
        });
    }

    /// Each frame gets a mapping and strings of its own, under its own number.
    fn intern_frame(&mut self, function: &Name, path: &Name, interned: &mut InternedData) -> u64 {
        let id = self.frames.len() as u64 + 1;
        *self.frames.entry((function.clone(), path.clone())).or_insert_with(|| {
            interned
                .function_names(|name| name.iid(id).str(&function.text()))
                .mapping_paths(|name| name.iid(id).str(path.text().trim_start_matches('/')))
                .mappings(|mapping| mapping.iid(id).path_string_ids(id))
                .frames(|frame| frame.iid(id).function_name_id(id).mapping_id(id));
            id
        })
    }

    pub fn sample(
        &mut self,
        cpu: Cpu,
        ts: Time,
        thread: &Thread,
        stack: StackId,
        symbols: &Symbols,
    ) {
        let mut interned = InternedData::default();
        if self.stacks.insert(stack) {
            let frames: Vec<_> = symbols
                .levels(stack)
                .map(|level| {
                    self.intern_frame(&level.frame.function, &level.object.path, &mut interned)
                })
                .collect();
            interned.callstacks(|callstack| {
                callstack.iid(stack.0);
                frames.iter().rev().fold(callstack, |callstack, &frame| callstack.frame_ids(frame))
            });
        }
        self.packet(ts, |packet| {
            packet.sequence_flags(proto::SEQ_NEEDS_INCREMENTAL_STATE).interned_data(|data| {
                data.bytes.append(&mut interned.bytes);
                data
            });
            packet.perf_sample(|sample| {
                sample.cpu(cpu.0).pid(thread.info.pid.0).tid(thread.tid.0).callstack_iid(stack.0)
            })
        });
    }

    pub fn begin(&mut self, ts: Time, track: u64, name: &str) {
        self.packet(ts, |packet| {
            packet.track_event(|event| {
                event.r#type(proto::TYPE_SLICE_BEGIN).track_uuid(track).name(name)
            })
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
            packet.track_event(|event| {
                event.r#type(proto::TYPE_SLICE_END).track_uuid(track);
                if let Some((name, value)) = number {
                    event.debug_annotations(|note| note.name(name).int_value(value));
                }
                for (name, text) in texts {
                    event.debug_annotations(|note| note.name(name).string_value(&text.text()));
                }
                event
            })
        });
    }
}
