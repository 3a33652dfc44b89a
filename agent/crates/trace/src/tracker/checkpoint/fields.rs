//! The encoding of the values in a checkpoint. "Checkpoints" in docs/ktr-format.md specifies it.
//!
//! A record has a length, so it can gain fields at its end: a reader ignores those that it does not
//! know, and reads a missing one as zero. A value that some event holds is stored as that event, so
//! it grows with the table of events.

use std::sync::Arc;

use crate::{
    Args, Behind, Call, Calling, CgroupId, Container, Cpu, Descriptor, DescriptorKind, DiskQueue,
    Entry, Event, FutexWait, Kind, Lock, LockId, LockRef, LockWait, Loss, LossCause, LossCounts,
    Name, Operand, PathArg, Peer, Program, PthreadCall, Quota, Resource, RunState, Serial, StackId,
    Status, Syscall, Thread, ThreadInfo, Tid, Time, Wait, WaitReason, Waiting, WakeContext, Waker,
    Watched,
    store::{
        Malformed,
        record::{Input, Output},
    },
};

pub(crate) trait Field: Sized {
    fn save(&self, output: &mut Vec<u8>);
    fn load(input: &mut Input) -> Result<Self, Malformed>;
}

pub(crate) fn load<T: Field>(input: &mut Input) -> Result<T, Malformed> {
    T::load(input)
}

pub(super) fn save_record(output: &mut Vec<u8>, fields: impl FnOnce(&mut Vec<u8>)) {
    let mut record = Vec::new();
    fields(&mut record);
    record.len().save(output);
    output.append(&mut record);
}

pub(super) fn load_record<'a>(input: &mut Input<'a>) -> Result<Input<'a>, Malformed> {
    let len: usize = load(input)?;
    input.0.split_off(..len).map(Input).ok_or(Malformed)
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Field for $type {
            fn save(&self, output: &mut Vec<u8>) {
                Output(output).uint(*self as u64);
            }

            fn load(input: &mut Input) -> Result<Self, Malformed> {
                if input.0.is_empty() { Ok(0) } else { input.uint() }
            }
        }
    )+};
}

integers!(u16, u32, u64, usize);

/// Stores each type as another. The way back gives None for a value that means nothing.
macro_rules! stored_as {
    ($($type:ty as $stored:ty: |$value:pat_param| $to:expr, |$found:pat_param| $from:expr;)+) => {$(
        impl Field for $type {
            fn save(&self, output: &mut Vec<u8>) {
                let $value = self;
                <$stored>::save(&$to, output);
            }

            fn load(input: &mut Input) -> Result<Self, Malformed> {
                let $found = <$stored>::load(input)?;
                Option::ok_or($from, Malformed)
            }
        }
    )+};
}

/// The value of the expression, if `$kind` matches the pattern.
macro_rules! within {
    ($kind:ident, $pattern:pat => $value:expr) => {
        if let Some($pattern) = $kind { Some($value) } else { None }
    };
}

const ENTRIES: [Entry; 5] =
    [Entry::Recorded, Entry::Refused, Entry::BeforeTrace, Entry::AfterGap, Entry::Blocked];

stored_as! {
    bool as u64: |&flag| flag.into(), |number| Some(number != 0);
    i32 as u32: |&number| number as u32, |number| Some(number as i32);
    Time as u64: |time| time.0, |ns| Some(Self(ns));
    Tid as u32: |tid| tid.0, |id| Some(Self(id));
    Cpu as u16: |cpu| cpu.0, |id| Some(Self(id));
    Serial as u64: |serial| serial.0, |id| Some(Self(id));
    LockId as u64: |lock| lock.0, |id| Some(Self(id));
    CgroupId as u64: |cgroup| cgroup.0, |id| Some(Self(id));
    StackId as u32: |stack| stack.0, |id| Some(Self(id));
    Entry as usize:
        |entry| ENTRIES.iter().take_while(|known| *known != entry).count(),
        |code| Some(ENTRIES.get(code).copied().unwrap_or(Self::AfterGap));
    DescriptorKind as u64:
        |kind| match kind { Self::File => 0, Self::Socket => 1 },
        |code| Some(if code == 1 { Self::Socket } else { Self::File });
    Behind as (u64, Option<Peer>):
        |behind| match *behind {
            Self::Unknown => (0, None),
            Self::Thread(peer) => (1, Some(peer)),
            Self::IdleExit => (2, None),
            Self::Idle => (3, None),
            Self::Quota => (4, None),
            Self::Hypervisor => (5, None),
        },
        |found| Some(match found {
            (1, Some(peer)) => Self::Thread(peer),
            (2, _) => Self::IdleExit,
            (3, _) => Self::Idle,
            (4, _) => Self::Quota,
            (5, _) => Self::Hypervisor,
            _ => Self::Unknown,
        });
    Calling as (u64, Option<Call>):
        |calling| match calling {
            Self::Unknown => (0, None),
            Self::Newborn => (1, None),
            Self::Outside => (2, None),
            Self::Inside(call) => (3, Some(call.clone())),
            Self::Unhooked => (4, None),
        },
        |found| Some(match found {
            (1, _) => Self::Newborn,
            (2, _) => Self::Outside,
            (3, Some(call)) => Self::Inside(call),
            (4, _) => Self::Unhooked,
            _ => Self::Unknown,
        });
    Box<Call> as Call: |call| Call::clone(call), |call| Some(Self::new(call));

    ThreadInfo as Body:
        |info| Kind::Thread(Box::new(info.clone())).into(),
        |Body(kind)| within!(kind, Kind::Thread(info) => *info);
    Arc<Container> as Body:
        |container| {
            let (id, path, container) = (CgroupId(0), Name::default(), Some(container.clone()));
            Kind::Cgroup { id, path, container }.into()
        },
        |Body(kind)| within!(kind, Kind::Cgroup { container: Some(container), .. } => container);
    Arc<Program> as Body:
        |program| Kind::Program(program.clone()).into(),
        |Body(kind)| within!(kind, Kind::Program(program) => program);
    RunState as Body:
        |&state| Kind::Status(Box::new(Status { state, cpu: Cpu(0), call: None })).into(),
        |Body(kind)| within!(kind, Kind::Status(status) => status.state);
    Syscall as Body:
        |&syscall| Kind::SysExit { syscall, result: 0 }.into(),
        |Body(kind)| within!(kind, Kind::SysExit { syscall, .. } => syscall);
    Args as Vec<u64>: |args| args.to_vec(), |args| Some(Self::new(args));
    PathArg as Body:
        |path| Kind::Path(path.clone()).into(),
        |Body(kind)| within!(kind, Kind::Path(path) => path);
    Operand as Body:
        |operand| Kind::Operand(operand.clone()).into(),
        |Body(kind)| within!(kind, Kind::Operand(operand) => operand);
    WakeContext as Body:
        |&context| Kind::Waking { target: Tid::IDLE, context }.into(),
        |Body(kind)| within!(kind, Kind::Waking { context, .. } => context);
    FutexWait as Body:
        |&wait| Kind::FutexWait(wait).into(),
        |Body(kind)| within!(kind, Kind::FutexWait(wait) => wait);
    Arc<Lock> as Body:
        |lock| Kind::Lock { word: 0, lock: lock.clone() }.into(),
        |Body(kind)| within!(kind, Kind::Lock { lock, .. } => lock);
    PthreadCall as Body:
        |&call| Kind::PthreadEnter(call).into(),
        |Body(kind)| within!(kind, Kind::PthreadEnter(call) => call);
    Arc<Resource> as Body:
        |resource| Kind::Ready { resource: resource.clone() }.into(),
        |Body(kind)| within!(kind, Kind::Ready { resource } => resource);
    Arc<WaitReason> as Body:
        |reason| Kind::WaitReason(reason.clone()).into(),
        |Body(kind)| within!(kind, Kind::WaitReason(reason) => reason);
    Arc<DiskQueue> as Body:
        |queue| Kind::DiskQueue(queue.clone()).into(),
        |Body(kind)| within!(kind, Kind::DiskQueue(queue) => queue);
    Arc<Watched> as Body:
        |watched| Kind::Watched(watched.clone()).into(),
        |Body(kind)| within!(kind, Kind::Watched(watched) => watched);
    Loss as Body:
        |loss| Kind::Loss(Box::new(loss.clone())).into(),
        |Body(kind)| within!(kind, Kind::Loss(loss) => *loss);
    LossCounts as Loss:
        |&counts| Loss { cause: LossCause::RingFull, until: Time(0), all_cpus: true, counts },
        |loss| Some(loss.counts);
}

/// The type and body of an event at time 0. None is one of a type that this release does not know.
pub(super) struct Body(pub Option<Kind>);

impl From<Kind> for Body {
    fn from(kind: Kind) -> Self {
        Self(Some(kind))
    }
}

impl Field for Body {
    fn save(&self, output: &mut Vec<u8>) {
        let event = Event::global(Time(0), self.0.clone().unwrap_or(Kind::Tick));
        save_record(output, |record| _ = Output(record).uint(event.kind.number()).body(&event));
    }

    fn load(input: &mut Input) -> Result<Self, Malformed> {
        let mut record = load_record(input)?;
        let number: u8 = record.uint()?;
        let is_known = (1..Kind::COUNT).contains(&number.into());
        is_known.then(|| record.body(number, Time(0))).transpose().map(Self)
    }
}

impl Field for Name {
    fn save(&self, output: &mut Vec<u8>) {
        save_record(output, |record| record.extend(self.bytes()));
    }

    fn load(input: &mut Input) -> Result<Self, Malformed> {
        load_record(input).map(|record| Self::new(record.0))
    }
}

impl<T: Field> Field for Option<T> {
    fn save(&self, output: &mut Vec<u8>) {
        self.is_some().save(output);
        self.iter().for_each(|value| value.save(output));
    }

    fn load(input: &mut Input) -> Result<Self, Malformed> {
        bool::load(input)?.then(|| load(input)).transpose()
    }
}

impl<T: Field> Field for Vec<T> {
    fn save(&self, output: &mut Vec<u8>) {
        self.len().save(output);
        self.iter().for_each(|item| item.save(output));
    }

    fn load(input: &mut Input) -> Result<Self, Malformed> {
        let count: usize = load(input)?;
        (0..count).map(|_| if input.0.is_empty() { Err(Malformed) } else { load(input) }).collect()
    }
}

macro_rules! tuples {
    ($(($($index:tt $type:ident),+))+) => {$(
        impl<$($type: Field),+> Field for ($($type),+) {
            fn save(&self, output: &mut Vec<u8>) {
                $(self.$index.save(output);)+
            }

            fn load(input: &mut Input) -> Result<Self, Malformed> {
                Ok(($($type::load(input)?),+))
            }
        }
    )+};
}

tuples!((0 A, 1 B) (0 A, 1 B, 2 C));

/// Stores each struct as a record of the listed fields, in that order, so a list only grows at its
/// end. The fields after `-` are rebuilt on restoring. One that is in neither list does not
/// compile, so that none is left out by mistake.
macro_rules! records {
    ($($type:ident { $($field:ident),+ $(,)? } $(- { $($other:ident),+ })?)+) => {$(
        impl Field for $type {
            fn save(&self, output: &mut Vec<u8>) {
                save_record(output, |record| { $(self.$field.save(record);)+ });
            }

            fn load(input: &mut Input) -> Result<Self, Malformed> {
                let record = &mut load_record(input)?;
                Ok(Self { $($field: load(record)?,)+ $($($other: Default::default(),)+)? })
            }
        }
    )+};
}

pub(super) use records;

records! {
    Peer { serial, tid }
    Quota { throttled, throttled_ns }
    Waker { at, context, thread }
    Wait { began, place, quota, stretches }
    Call { syscall, args, paths, since, entry, broken, resource, operands }
    Waiting { call, reason, disk, ready, watched }
    Descriptor { kind, name, survives_exec }
    LockRef { id, space, lock }
    LockWait { on, futex, since, began_earlier, holder, looks, stack }
    Thread {
        serial, process, tid, info, described, cgroup, exit, alive_at, state, since, cpu, wait,
        waker, delivers_own_packet, stack, stack_change, calling, interrupted, suspended,
        message_bytes, lock_wait, pointer, pthread_call, waiting, next_waiting, quota_cgroup,
        container,
    } - { slot, program, descriptors, has_earlier_entry }
}
