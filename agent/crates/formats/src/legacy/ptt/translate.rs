//! Turns a trace's events into PTT's.
//!
//! A thread's `pthread_t` and name, and the kind of object that a wait is for, become known a
//! little after the events that need them. So steps wait in a queue before they go to the sink.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    io,
    rc::Rc,
    sync::Arc,
};

use ktrail_trace::{
    Event, Flow, Integrity, Kind, Lock, LockKind, Meta, Observer, PerThread, PthreadCall,
    PthreadLevel, Serial, Thread, ThreadLabel, Tid, Time, Tracker,
};

use super::{
    Event as Ptt, Field, Inner, Record,
    calls::{Change, Objects},
    table::{MOST_ARGS, VERSION},
};

const QUEUE: usize = 1 << 16;

/// A thread, for as long as its records have one id.
pub struct Actor {
    pub serial: Serial,
    pub process: Serial,
    pub label: RefCell<ThreadLabel>,
    /// 0 until it is known, or until a record has to be written without it.
    id: Cell<u64>,
}

pub struct Step {
    pub record: Record,
    pub actor: Option<Rc<Actor>>,
    /// What is known of the record's object.
    pub lock: Option<Arc<Lock>>,
}

pub trait Sink {
    fn step(&mut self, step: &Step) -> io::Result<()>;
}

struct State {
    actor: Rc<Actor>,
    pointer: u64,
    wait: Option<OpenWait>,
    /// Its open call is left out.
    hidden: bool,
}

struct OpenWait {
    word: u64,
    /// Of its step, counted from the first.
    index: usize,
    lock: Arc<Lock>,
}

pub struct Translator<S> {
    sink: S,
    start: Time,
    levels: Vec<PthreadLevel>,
    /// Of the next step.
    ns: u64,
    in_window: bool,
    queue: VecDeque<Step>,
    threads: PerThread<State>,
    objects: Objects,
    /// Steps that have left the queue.
    passed: usize,
    /// Calls on the C library's own objects, which are left out.
    pub internal_calls: u64,
}

impl<S: Sink> Translator<S> {
    pub fn new(sink: S, meta: &Meta) -> Self {
        let mut this = Self {
            sink,
            ns: 0,
            start: meta.start,
            levels: meta.features.pthread.clone(),
            in_window: false,
            queue: VecDeque::new(),
            threads: PerThread::default(),
            objects: Objects::default(),
            passed: 0,
            internal_calls: 0,
        };
        let levels = meta.features.pthread.iter().fold(0, |bits, &level| bits | 1 << level as u32);
        this.add(Ptt::Inner(Inner::Start), &[VERSION.into(), levels, meta.wall_start_ns], None);
        this
    }

    pub fn finish(mut self) -> io::Result<S> {
        self.pass_on(0).map(|()| self.sink)
    }

    fn pass_on(&mut self, kept: usize) -> io::Result<()> {
        for mut step in self.queue.drain(..self.queue.len().saturating_sub(kept)) {
            if let Some(actor) = &step.actor {
                let label = actor.label.borrow();
                if actor.id.get() == 0 {
                    actor.id.set(label.tid.0.into());
                }
                (step.record.pid, step.record.thread) = (label.pid, actor.id.get());
            }
            self.passed += 1;
            self.sink.step(&step)?;
        }
        Ok(())
    }

    fn add(&mut self, event: Ptt, values: &[u64], actor: Option<Rc<Actor>>) {
        let mut args = [0; MOST_ARGS];
        args.iter_mut().zip(event.fields()).zip(values).for_each(|((arg, _), value)| *arg = *value);
        let record = Record { event, ns: self.ns, pid: Tid::IDLE, thread: 0, args };
        self.queue.push_back(Step { record, actor, lock: None });
    }

    /// Adds a step of a thread, after its THREAD_INIT if need be.
    fn act(&mut self, thread: &Thread, event: Ptt, values: &[u64], lock: Option<Arc<Lock>>) {
        let actor = self.state(thread).actor.clone();
        self.add(event, values, Some(actor));
        if let Some(step) = self.queue.back_mut() {
            step.lock = lock;
        }
    }

    /// A thread is announced when first seen, and again if its id has to change.
    fn state(&mut self, thread: &Thread) -> &mut State {
        let known = self.threads.slot(thread.slot).take().filter(|state| {
            if state.actor.id.get() == 0 {
                state.actor.id.set(thread.pointer);
            }
            [state.pointer, state.actor.id.get()].contains(&thread.pointer)
        });
        let state = known.unwrap_or_else(|| {
            let (label, id) = (thread.label().into(), thread.pointer.into());
            let actor =
                Rc::new(Actor { serial: thread.serial, process: thread.process, label, id });
            self.add(Ptt::Inner(Inner::ThreadInit), &[thread.tid.0.into()], Some(actor.clone()));
            State { actor, pointer: 0, wait: None, hidden: false }
        });
        self.threads.slot(thread.slot).insert(State { pointer: thread.pointer, ..state })
    }

    fn begin_wait(&mut self, thread: &Thread, word: u64, tracker: &Tracker) {
        let lock = lock_at(thread, word, tracker);
        let holder = thread.lock_wait.as_ref().and_then(|wait| wait.holder);
        let values = [lock.address, lock.kind as u64, holder.map_or(0, |peer| peer.tid.0.into())];
        self.act(thread, wait_events(&lock).0, &values, Some(lock.clone()));
        let index = self.passed + self.queue.len() - 1;
        self.state(thread).wait = Some(OpenWait { word, index, lock });
    }

    /// More has been learnt of the object that the thread waits for.
    fn revise_wait(&mut self, thread: &Thread, tracker: &Tracker) -> Option<()> {
        let wait = self.threads.slot(thread.slot).as_mut()?.wait.as_mut()?;
        let step = self.queue.get_mut(wait.index.checked_sub(self.passed)?)?;
        wait.lock = tracker.lock(thread, wait.word)?.lock.clone();
        step.record.event = wait_events(&wait.lock).0;
        step.record.args[..2].copy_from_slice(&[wait.lock.address, wait.lock.kind as u64]);
        step.lock = Some(wait.lock.clone());
        None
    }

    /// An entry, or with a result a return.
    fn call(
        &mut self,
        thread: &Thread,
        call: &PthreadCall,
        result: Option<i32>,
        tracker: &Tracker,
    ) {
        // PTT's format has a number for each function, and none for an unknown one.
        if call.function.level() == PthreadLevel::Unknown {
            return;
        }
        let lock = |address| tracker.lock(thread, address).map(|known| known.lock.clone());
        let object = call.function.lock_kind().and_then(|_| lock(call.object));
        let state = self.state(thread);
        let is_internal = object.as_ref().is_some_and(|lock| lock.internal);
        // An entry that was written keeps its return, whatever has been learnt since.
        if is_internal && (result.is_none() || state.hidden) {
            state.hidden = true;
            self.internal_calls += u64::from(result.is_none());
            return;
        }
        state.hidden = false;
        let (event, change) = match result {
            None => (Ptt::In(call.function), self.objects.enter(thread, call)),
            Some(result) => (Ptt::Out(call.function), self.objects.leave(thread, call, result)),
        };
        if tracker.in_lock_gap() {
            self.objects = Objects::default();
        }
        // Condition variable waits are recorded for the mutex level too, and mutexes only for it.
        let change = change.filter(|_| {
            call.function.level() != PthreadLevel::Cond
                || self.levels.contains(&PthreadLevel::Mutex)
        });
        let note = |this: &mut Self, change: Option<Change>| {
            if let Some((inner, address, count)) = change {
                this.act(thread, Ptt::Inner(inner), &[address, count], lock(address));
            }
        };
        note(self, change.filter(|_| result.is_some()));
        if self.levels.contains(&call.function.level()) {
            let mut values = [0; MOST_ARGS];
            for (value, field) in values.iter_mut().zip(event.fields()) {
                *value = match field {
                    Field::Object => call.object,
                    Field::Result => int(result.unwrap_or_default()),
                    Field::Count => u64::from(call.other as u32),
                    _ => call.other,
                };
            }
            self.act(thread, event, &values, object);
        }
        note(self, change.filter(|_| result.is_none()));
    }

    fn thread_event(&mut self, thread: &Thread, kind: &Kind, tracker: &Tracker) -> Option<()> {
        match *kind {
            Kind::Thread(_) | Kind::ThreadPointer { .. } | Kind::Rename { .. } => {
                self.state(thread).actor.label.replace(thread.label());
            }
            Kind::Exec { .. } => self.objects.forget(thread.process),
            Kind::Exit { status } => {
                self.act(thread, Ptt::Inner(Inner::ThreadDead), &[status.into()], None);
            }
            Kind::FutexWait(futex) => match &self.state(thread).wait {
                Some(open) if futex.found && open.word == futex.word => {
                    self.revise_wait(thread, tracker);
                }
                _ => self.begin_wait(thread, futex.word, tracker),
            },
            Kind::Lock { .. } => _ = self.revise_wait(thread, tracker),
            Kind::FutexEnd { result, waker } => {
                let lock = self.state(thread).wait.take()?.lock;
                let values = [lock.address, int(result as i32), waker.0.into()];
                self.act(thread, wait_events(&lock).1, &values, Some(lock));
            }
            Kind::FutexWake { word, count } => {
                let lock = lock_at(thread, word, tracker);
                let values = [lock.address, count.into()];
                self.act(thread, Ptt::Inner(Inner::FutexWake), &values, Some(lock));
            }
            Kind::PthreadEnter(call) => self.call(thread, &call, None, tracker),
            Kind::PthreadExit { call, result } => self.call(thread, &call, Some(result), tracker),
            _ => {}
        }
        None
    }

    fn is_chosen(thread: &Thread, tracker: &Tracker) -> bool {
        thread.info.traced && !thread.info.kernel && tracker.selection().thread(thread)
    }
}

fn int(value: i32) -> u64 {
    value.cast_unsigned().into()
}

fn lock_at(thread: &Thread, word: u64, tracker: &Tracker) -> Arc<Lock> {
    let bare = || Arc::new(Lock { address: word, ..Lock::default() });
    tracker.lock(thread, word).map_or_else(bare, |known| known.lock.clone())
}

fn wait_events(lock: &Lock) -> (Ptt, Ptt) {
    match lock.kind {
        LockKind::Barrier => (Ptt::Inner(Inner::WaitBarrier), Ptt::Inner(Inner::WakeBarrier)),
        _ => (Ptt::Inner(Inner::Wait), Ptt::Inner(Inner::Wake)),
    }
}

impl<S: Sink> Observer for Translator<S> {
    /// The threads and waits that there are when the window opens begin then.
    fn advance(&mut self, now: Time, tracker: &Tracker) -> Flow {
        if self.in_window || now < tracker.selection().from {
            return Ok(());
        }
        (self.in_window, self.ns) = (true, tracker.selection().from.since(self.start));
        let mut threads: Vec<_> = tracker.threads().collect();
        threads.retain(|thread| thread.exit.is_none() && Self::is_chosen(thread, tracker));
        threads.sort_by_key(|thread| thread.serial);
        for thread in threads {
            self.state(thread);
            if let Some(wait) = &thread.lock_wait {
                self.begin_wait(thread, wait.futex.word, tracker);
            }
        }
        Ok(())
    }

    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.ns = self.ns.max(event.ts.since(self.start));
        if let Kind::Loss(loss) = &event.kind {
            let lost = [loss.counts.lock, loss.counts.task, loss.counts.unknown];
            if let lost @ 1.. = lost.into_iter().fold(0, u64::saturating_add) {
                self.add(Ptt::Inner(Inner::Lost), &[lost, loss.until.since(event.ts)], None);
                self.objects = Objects::default();
                self.threads.values_mut().for_each(|state| state.wait = None);
            }
        } else if let Some(thread) = tracker.thread(event.tid)
            && Self::is_chosen(thread, tracker)
            && (thread.exit.is_none() || matches!(event.kind, Kind::Exit { .. }))
        {
            self.thread_event(thread, &event.kind, tracker);
        }
        Ok(())
    }

    /// A loss with no count marks the place where the source was cut.
    fn input_ended(&mut self, integrity: &Integrity, _: &Tracker) -> Flow {
        if !integrity.complete {
            self.add(Ptt::Inner(Inner::Lost), &[0, 0], None);
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.threads.take(thread);
        self.objects.thread_ended(thread);
        Ok(())
    }

    fn batch_ended(&mut self, _: &Tracker) -> Flow {
        Ok(self.pass_on(QUEUE)?)
    }
}
