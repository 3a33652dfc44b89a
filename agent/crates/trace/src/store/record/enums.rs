//! The codes of enums. Each enum is open: a code from a later release reads as its unknown value.

use super::{BodyReader, BodyWriter, Field};
use crate::{
    Function, Holdup, LockKind, LossCause, Place, Reason, ResourceKind, RunState, Sleep,
    SocketRole, WakeContext, store::Malformed,
};

/// No release gives this code a meaning, so an unknown value stays unknown in a copy of its trace.
const UNKNOWN: u8 = 127;
/// The same for a kind of sleep. The codes below it are kept for sleeps, and those above it for
/// other states.
const UNKNOWN_SLEEP: u8 = 63;

impl Field for RunState {
    #[inline(always)]
    fn write(&self, body: &mut BodyWriter) {
        body.field(&match self {
            Self::Running => 0,
            Self::Runnable => 1,
            Self::Blocked(Sleep::Interruptible) => 2,
            Self::Blocked(Sleep::Uninterruptible) => 3,
            Self::Blocked(Sleep::Io) => 4,
            Self::Blocked(Sleep::Stopped) => 5,
            Self::Blocked(Sleep::Idle) => 6,
            Self::Dead => 7,
            Self::Blocked(Sleep::Unknown) => UNKNOWN_SLEEP,
            Self::Unknown => UNKNOWN,
        });
    }

    #[inline(always)]
    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        Ok(match body.field::<u64>()? {
            0 => Self::Running,
            1 => Self::Runnable,
            2 => Self::Blocked(Sleep::Interruptible),
            3 => Self::Blocked(Sleep::Uninterruptible),
            4 => Self::Blocked(Sleep::Io),
            5 => Self::Blocked(Sleep::Stopped),
            6 => Self::Blocked(Sleep::Idle),
            7 => Self::Dead,
            code if code <= UNKNOWN_SLEEP.into() => Self::Blocked(Sleep::Unknown),
            _ => Self::Unknown,
        })
    }
}

/// A code, then a detail.
impl Field for WakeContext {
    #[inline(always)]
    fn write(&self, body: &mut BodyWriter) {
        let (code, detail): (u8, u32) = match *self {
            Self::Task => (0, 0),
            Self::SoftIrq(vector) => (1, vector.into()),
            Self::TimerIrq => (2, 0),
            Self::DeviceIrq(line) => (3, line),
            Self::OtherIrq => (4, 0),
            Self::Unknown => (5, 0),
        };
        body.field(&code).field(&detail);
    }

    #[inline(always)]
    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        Ok(match (body.field::<u64>()?, body.field::<u64>()?) {
            (0, _) => Self::Task,
            (1, vector) => Self::SoftIrq(vector.try_into().unwrap_or(u8::MAX)),
            (2, _) => Self::TimerIrq,
            (3, line) => line.try_into().map_or(Self::OtherIrq, Self::DeviceIrq),
            (4, _) => Self::OtherIrq,
            _ => Self::Unknown,
        })
    }
}

/// A code, then a detail.
impl Field for Place {
    fn write(&self, body: &mut BodyWriter) {
        let (code, detail): (u8, u32) = match *self {
            Self::Descriptor { arg } => (0, arg.into()),
            Self::Address { arg } => (1, arg.into()),
            Self::Created { fd } => (2, fd),
            Self::WorkingDirectory => (3, 0),
            Self::Unknown => (UNKNOWN, 0),
        };
        body.field(&code).field(&detail);
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        Ok(match (body.field::<u64>()?, body.field::<u64>()?) {
            (0, arg @ ..6) => Self::Descriptor { arg: arg as u8 },
            (1, arg @ ..6) => Self::Address { arg: arg as u8 },
            (2, fd) => fd.try_into().map_or(Self::Unknown, |fd| Self::Created { fd }),
            (3, _) => Self::WorkingDirectory,
            _ => Self::Unknown,
        })
    }
}

/// Enums whose code is the value's place in `ALL`.
macro_rules! listed {
    ($($type:ty),*) => {$(
        impl Field for $type {
            fn write(&self, body: &mut BodyWriter) {
                body.field(&if *self == Self::Unknown { UNKNOWN } else { *self as u8 });
            }

            fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
                Ok(Self::ALL.get(body.input.uint::<usize>()?).copied().unwrap_or(Self::Unknown))
            }
        }
    )*};
}

listed!(Holdup, LockKind, LossCause, Reason, ResourceKind, SocketRole);

impl Field for Function {
    fn write(&self, body: &mut BodyWriter) {
        body.field(&self.code());
    }

    fn read(body: &mut BodyReader) -> Result<Self, Malformed> {
        let code = body.field::<u64>()?.try_into().ok();
        Ok(code.and_then(Self::from_code).unwrap_or(Self::UNKNOWN))
    }
}
