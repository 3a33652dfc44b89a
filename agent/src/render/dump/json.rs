//! One JSON object for each event.

use std::io::{self, Write};

use ktrail_trace::{
    Call, Elapsed, Errno, Event, Flow, Kind, Name, Observer, Outcome, Place, Syscall, Thread, Tid,
    Tracker, plain_kind,
};
use serde::Serialize;

use super::facts::Described;

pub struct Json<W: Write> {
    output: io::BufWriter<W>,
    /// The call that the next exit event ends, with its error.
    ended: Option<(Call, Elapsed, Option<Errno>)>,
}

/// An object whose members are written as they come.
struct Object<'a, W>(&'a mut W);

impl<W: Write> Object<'_, W> {
    #[inline]
    fn put(&mut self, key: &str, value: impl Serialize) -> io::Result<&mut Self> {
        [",\"", key, "\":"].iter().try_for_each(|text| self.0.write_all(text.as_bytes()))?;
        serde_json::to_writer(&mut *self.0, &value)?;
        Ok(self)
    }

    fn put_some(&mut self, key: &str, value: Option<impl Serialize>) -> io::Result<&mut Self> {
        match value {
            Some(value) => self.put(key, value),
            None => Ok(self),
        }
    }

    fn syscall(&mut self, syscall: Syscall) -> io::Result<&mut Self> {
        self.put("syscall", syscall.name())?.put("abi", syscall.abi.name())
    }
}

impl<W: Write> Json<W> {
    pub fn new(output: W) -> Self {
        Self { output: io::BufWriter::with_capacity(64 << 10, output), ended: None }
    }

    fn write(&mut self, event: &Event, tracker: &Tracker) -> io::Result<()> {
        let thread = tracker.thread(event.tid);
        let comm = |tid| tracker.thread(tid).map(|thread| &thread.info.comm);
        let has_throttling = tracker.meta.has_throttling();
        self.output.write_all(b"{\"ts_ns\":")?;
        serde_json::to_writer(&mut self.output, &event.ts)?;
        let object = &mut Object(&mut self.output);
        object
            .put("cpu", event.cpu)?
            .put("pid", thread.map_or(Tid::IDLE, |thread| thread.info.pid))?;
        object
            .put("tid", event.tid)?
            .put_some("comm", comm(event.tid))?
            .put("kind", event.kind.name())?;
        match &event.kind {
            Kind::SysEnter { syscall, args, resource } => object
                .syscall(*syscall)?
                .put("args", &**args)?
                .put_some("resource", resource.as_deref().map(Described::new))?,
            Kind::SysExit { syscall, result } => match self.ended.take() {
                Some((call, elapsed, error)) => {
                    let paths: Vec<&Name> = call.paths.iter().map(|path| &path.path).collect();
                    object.syscall(call.syscall)?.put("ret", result)?;
                    object.put_some("errno", error.map(Errno::name))?;
                    object.put_some("duration_ns", elapsed.exact())?;
                    object.put_some("paths", Some(paths).filter(|paths| !paths.is_empty()))?
                }
                None => object.syscall(*syscall)?.put("ret", result)?,
            },
            Kind::Path(path) => {
                object.put("arg", path.arg)?.put("path", &path.path)?.put("cut", path.cut)?
            }
            Kind::Operand(operand) => match operand.place {
                Place::Descriptor { arg } => object.put("place", "descriptor")?.put("arg", arg)?,
                Place::Address { arg } => object.put("place", "address")?.put("arg", arg)?,
                Place::Created { fd } => object.put("place", "created")?.put("fd", fd)?,
                Place::WorkingDirectory => object.put("place", "working_directory")?,
                Place::Unknown => object.put("place", "unknown")?,
            }
            .put("resource", Described::new(&operand.resource))?,
            Kind::Switch(switch) => object
                .put("next_tid", switch.next)?
                .put_some("next_comm", comm(switch.next))?
                .put("state", switch.state.name())?
                .put("voluntary", switch.voluntary)?
                .put("throttled", has_throttling.then_some(switch.prev_quota.throttled))?,
            Kind::Waking { target, context } => object
                .put("target_tid", target)?
                .put("context", context.name())?
                .put_some("irq", tracker.interrupt(*context))?,
            Kind::Wakeup { queue, new, .. } => object.put("target_cpu", queue)?.put("new", new)?,
            Kind::Migrate { from, to, .. } => object.put("from_cpu", from)?.put("to_cpu", to)?,
            Kind::Thread(info) => object
                .put("ppid", info.ppid)?
                .put("cgroup", thread.and_then(|thread| thread.cgroup.as_ref()))?
                .put_some("ns_tid", info.ns_tid)?
                .put("traced", info.traced)?
                .put("kernel", info.kernel)?
                .put_some("allowed_cpus", Some(info.allowed_cpus).filter(|&cpus| cpus > 0))?
                .put("new", info.born)?,
            Kind::Status(status) => {
                match (object.put("state", status.state.name())?, status.call) {
                    (object, Some((syscall, args))) => {
                        object.syscall(syscall)?.put("args", &*args)?
                    }
                    (object, None) => object,
                }
            }
            Kind::Program(program) => object
                .put("exe", &program.exe)?
                .put("argv", &program.args)?
                .put("cut", program.cut)?,
            Kind::Fork { child } => object.put("child_tid", child)?,
            Kind::Exec { old_tid, filename } => {
                object.put("old_tid", old_tid)?.put("filename", filename)?
            }
            Kind::Exit { status } => object.put("wait_status", status)?,
            Kind::Cgroup { id, path, container } => object
                .put("id", id)?
                .put("path", path)?
                .put_some("container", container.as_ref().map(|it| &it.name))?
                .put_some("pod", container.as_ref().and_then(|it| it.pod.as_ref()))?,
            Kind::Irq { line, name } => object.put("line", line)?.put("name", name)?,
            Kind::Loss(loss) => object
                .put("lost", loss.counts.total())?
                .put("lost_by_kind", loss.counts)?
                .put("until_ns", loss.until)?
                .put("all_cpus", loss.all_cpus)?
                .put("cause", loss.cause.name())?,
            Kind::Object { id, object: file } => {
                object.put("id", id)?.put("path", &file.path)?.put("build_id", &file.build_id)?
            }
            Kind::Location { id, location } => {
                let frames = location.frames.iter().map(|frame| serde_json::json!({"function": frame.function, "file": frame.file, "line": frame.line}));
                object
                    .put("id", id)?
                    .put("object", location.object)?
                    .put("address", location.address)?
                    .put("function_start", location.function_start)?
                    .put("frames", frames.collect::<Vec<_>>())?
            }
            Kind::Stack { id, stack } => {
                object.put("id", id)?.put("locations", &stack.locations)?.put("cut", stack.cut)?
            }
            Kind::Sample { stack, .. } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
                let functions: Vec<_> =
                    tracker.symbols.levels(*stack).map(|level| level.frame.function).collect();
                if let Kind::Sample { call: Some(call), .. } = event.kind {
                    object.syscall(call)?;
                }
                object
                    .put("stack", stack)?
                    .put("functions", functions)?
                    .put("cut", tracker.symbols.is_cut(*stack))?
            }
            Kind::Ran { ns } => object.put("ns", ns)?,
            Kind::FutexWait(wait) => {
                let holder = thread.and_then(|thread| thread.lock_wait.as_ref()?.holder);
                object
                    .put("word", wait.word)?
                    .put("timed", wait.timed)?
                    .put("found", wait.found)?
                    .put_some("holder_tid", holder.map(|holder| holder.tid))?
            }
            Kind::FutexEnd { result, waker } => object
                .put("ret", result)?
                .put_some("waker_tid", Some(waker).filter(|tid| tid.0 != 0))?,
            Kind::Lock { word, lock } => object
                .put("word", word)?
                .put("address", lock.address)?
                .put("lock_kind", lock.kind.name())?
                .put_some("symbol", Some(&lock.symbol).filter(|symbol| !symbol.is_empty()))?,
            Kind::PthreadEnter(call) | Kind::PthreadExit { call, .. } => {
                let lock = thread.and_then(|thread| tracker.lock(thread, call.object));
                let result = if let Kind::PthreadExit { result, .. } = event.kind {
                    Some(result)
                } else {
                    None
                };
                object
                    .put("function", call.function.name())?
                    .put("object", call.object)?
                    .put("other", call.other)?
                    .put("internal", lock.is_some_and(|known| known.lock.internal))?
                    .put_some("ret", result)?
            }
            Kind::ThreadPointer { address } => object.put("address", address)?,
            Kind::OwnPacket { target } => object.put("target_tid", target)?,
            Kind::MessageBytes { bytes } => object.put("bytes", bytes)?,
            Kind::Rename { .. } | Kind::Tick => object,
            super::facts::fact!() => super::facts::members(&event.kind)
                .try_fold(object, |object, (name, value)| object.put(&name, value))?,
            plain_kind!() => {
                let mut fields = event.kind.plain_fields().into_iter();
                fields.try_fold(object, |object, (name, value)| object.put(name, value))?
            }
        };
        self.output.write_all(b"}\n")
    }
}

impl<W: Write> Observer for Json<W> {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if event.kind != Kind::Tick {
            self.write(event, tracker)?;
        }
        Ok(())
    }

    fn call_ended(&mut self, _: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.ended = outcome.result.map(|_| (call.clone(), outcome.elapsed, outcome.error(call)));
        Ok(())
    }

    fn batch_ended(&mut self, _: &Tracker) -> Flow {
        Ok(self.output.flush()?)
    }
}
