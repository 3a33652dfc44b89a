//! The encoding of each type that a field of an event can have.

use std::{ops::Range, sync::Arc};

use super::{BodyReader, BodyWriter};
use crate::{
    Abi, Args, CgroupId, Congestion, Container, Cpu, DiskQueue, Frame, FutexWait, Location,
    LocationId, Lock, LockKind, Loss, LossClass, LossCounts, Name, Object, ObjectId, Operand,
    PathArg, Pending, ProcessLabel, Program, PthreadCall, Quota, Receipt, Resource, Stack, StackId,
    Status, Switch, Syscall, ThreadInfo, Tid, Time, WaitReason, WaitStart, Watched,
    store::Malformed,
};

pub(crate) trait Field: Sized {
    fn write(&self, body: &mut BodyWriter);
    fn read(body: &mut BodyReader) -> Result<Self, Malformed>;
}

/// Implements [`Field`] from a closure that writes and one that reads.
macro_rules! field {
    ($type:ty, |$value:ident, $writer:ident| $write:expr, |$reader:ident| $read:expr $(,)?) => {
        impl Field for $type {
            #[inline(always)]
            fn write(&self, $writer: &mut BodyWriter) {
                let $value = self;
                _ = $write;
            }

            #[inline(always)]
            fn read($reader: &mut BodyReader) -> Result<Self, Malformed> {
                $read
            }
        }
    };
}

/// Structs that are stored as their members, in the order given here. As in the table of event
/// types, a member that is added to a released struct is a `later` one.
macro_rules! structs {
    ($($type:ty { $($member:tt $(= later $place:literal)?),* })*) => {$(
        field!(
            $type,
            |value, body| { $(body $(.later::<$place>())? .field(&value.$member);)* },
            |body| Ok(Self { $($member: body $(.later::<$place>())? .field()?),* }),
        );
    )*};
}

structs! {
    Tid { 0 }
    Cpu { 0 }
    Time { 0 }
    CgroupId { 0 }
    ObjectId { 0 }
    LocationId { 0 }
    StackId { 0 }
    Range<u64> { start, end }
    PathArg { arg, cut, path }
    Quota { throttled, throttled_ns }
    Switch { next, state, voluntary, prev_prio, next_prio, prev_quota, next_throttled_ns }
    Status { state, cpu, call }
    Program { cut, exe, args }
    Object { path, build_id, text, text_offset = later 1 }
    Frame { function, file, line }
    Location { object, address, function_start, frames }
    Stack { cut, locations }
    FutexWait { word, timed, found, owner }
    Lock { address, kind, internal, symbol }
    PthreadCall { function, object, other }
    ProcessLabel { pid, comm }
    Container { name, pod, cgroup }
    Operand { place, resource }
    WaitStart { call, resource, found }
    WaitReason { reason, subject, resource, holder, holder_tid }
    DiskQueue { device, others }
    Watched { resources, cut }
    Receipt { socket, bytes, queued_ns, last_queued_ns, is_crossed, first_bytes }
    Pending { socket, unread_ns }
    Congestion { socket, holdup, count, ns }
}

field!(u8, |value, body| body.output.uint(*value), |body| body.input.uint());
field!(u16, |value, body| body.output.uint(*value), |body| body.input.uint());
field!(u32, |value, body| body.output.uint(*value), |body| body.input.uint());
field!(u64, |value, body| body.output.uint(*value), |body| body.input.uint());
field!(i16, |value, body| body.output.int(*value), |body| body.input.int());
field!(i32, |value, body| body.output.int(*value), |body| body.input.int());
field!(i64, |value, body| body.output.int(*value), |body| body.input.int());
field!(bool, |value, body| body.flag(*value), |body| body.flag());
field!(Name, |name, to| to.output.bytes(name.bytes()), |from| from.input.bytes().map(Self::new));

impl<T: Field> Field for Box<T> {
    fn write(&self, body: &mut BodyWriter) {
        body.field(&**self);
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        body.field().map(Self::new)
    }
}

/// A shared value that is stored in full at each use, as all but a [`Resource`] are.
impl<T: Field> Field for Arc<T> {
    fn write(&self, body: &mut BodyWriter) {
        body.field(&**self);
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        body.field().map(Self::new)
    }
}

impl<A: Field, B: Field> Field for (A, B) {
    fn write(&self, body: &mut BodyWriter) {
        body.field(&self.0).field(&self.1);
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        Ok((body.field()?, body.field()?))
    }
}

/// No command line that fits the capture limit has more arguments, and no stack more frames.
const LONGEST_LIST: usize = 4096;

/// A count, then the items.
impl<T: Field> Field for Vec<T> {
    fn write(&self, body: &mut BodyWriter) {
        body.output.uint(self.len() as u64);
        self.iter().for_each(|item| item.write(body));
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        match body.input.uint()? {
            count @ 0..=LONGEST_LIST => (0..count).map(|_| body.field()).collect(),
            _ => Err(Malformed),
        }
    }
}

/// Options that are stored as a flag, then the value if the flag is set.
macro_rules! flagged {
    ($($type:ty),*) => {$(
        field!(
            Option<$type>,
            |option, body| {
                body.flag(option.is_some());
                option.iter().for_each(|value| value.write(body))
            },
            |body| body.flag()?.then(|| body.field()).transpose(),
        );
    )*};
}

flagged!(
    Name,
    Arc<Container>,
    u64,
    Syscall,
    (Syscall, Args),
    (LockKind, Tid),
    ProcessLabel,
    Arc<Resource>
);

field!(
    Option<Tid>,
    |tid, body| body.output.uint(tid.map_or(0, |tid| u64::from(tid.0) + 1)),
    |body| Ok(body.input.uint::<u64>()?.checked_sub(1).map(|tid| Tid(tid as u32))),
);

// The ABI takes the low three bits.
field!(
    Syscall,
    |call, body| body.output.uint(u64::from(call.nr as u32) << 3 | u64::from(call.abi.code())),
    |body| {
        let value: u64 = body.input.uint()?;
        Ok(Self { abi: Abi::from_code(value as u8 & 7), nr: (value >> 3) as i32 })
    },
);

impl Field for Args {
    #[inline(always)]
    fn write(&self, body: &mut BodyWriter) {
        body.output.uint(self.len() as u64);
        for &arg in self.iter() {
            body.output.int(arg as i64);
        }
    }

    #[inline(always)]
    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        let len @ ..=6 = body.input.uint::<u8>()? else { return Err(Malformed) };
        // With no index that varies, they stay in registers.
        let mut at = |index| if index < len { body.input.int::<i64>() } else { Ok(0) };
        let values = [at(0)?, at(1)?, at(2)?, at(3)?, at(4)?, at(5)?];
        Ok(Self { values: values.map(|value| value as u64), len })
    }
}

impl Field for ThreadInfo {
    fn write(&self, body: &mut BodyWriter) {
        let Self { pid, ppid, ns_tid, start, cgroup, comm, allowed_cpus, .. } = self;
        let Self { traced, kernel, born, process_moved, .. } = self;
        body.field(pid).field(ppid).field(&ns_tid.unwrap_or_default()).field(start).field(cgroup);
        body.field(traced).field(kernel).field(born).field(process_moved).field(comm);
        body.later::<1>().field(allowed_cpus);
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        Ok(Self {
            pid: body.field()?,
            ppid: body.field()?,
            ns_tid: Some(body.field()?).filter(|&tid| tid != Tid(0)),
            start: body.field()?,
            cgroup: body.field()?,
            traced: body.field()?,
            kernel: body.field()?,
            born: body.field()?,
            process_moved: body.field()?,
            comm: body.field()?,
            allowed_cpus: body.later::<1>().field()?,
        })
    }
}

/// The first part of a loss has a count for this many classes. The rest are a list in a later field.
const FIRST_LOSS_CLASSES: usize = 8;

impl Field for Loss {
    fn write(&self, body: &mut BodyWriter) {
        let Self { cause, all_cpus, until, counts } = self;
        let (length, counts) = (until.since(body.ts), LossClass::ALL.map(|class| counts[class]));
        let (first, further) = counts.split_at(FIRST_LOSS_CLASSES);
        body.field(cause).field(all_cpus).field(&length);
        first.iter().for_each(|count| count.write(body));
        body.later::<1>().field(&further.to_vec());
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        let (cause, all_cpus, until) = (body.field()?, body.field()?, body.ts.plus(body.field()?));
        let first: Vec<u64> =
            (0..FIRST_LOSS_CLASSES).map(|_| body.field()).collect::<Result<_, _>>()?;
        let further: Vec<u64> = body.later::<1>().field()?;
        let classes = LossClass::ALL.into_iter().chain(std::iter::repeat(LossClass::Unknown));
        let counts = LossCounts::from_iter(classes.zip(first.into_iter().chain(further)));
        Ok(Self { cause, all_cpus, until, counts })
    }
}
