//! The events and their arguments: the one table behind the writer, the reader and the C headers.
//!
//! Each trace point holds one event, and has that event's number.

use std::sync::LazyLock;

use ktrail_trace::{Function, Role};

/// Changes when a number or an argument does. It is far from any that PTT may have used.
pub const MAJOR: u32 = 100;
/// Changes when events are added.
pub const MINOR: u32 = 0;
/// As the first record gives it.
pub const VERSION: u32 = MAJOR * 10_000 + MINOR;
pub const MOST_ARGS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int,
    Uint,
    Pointer,
    Long,
}

/// What an argument means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Object,
    Mutex,
    Result,
    Count,
    Kind,
    Holder,
    Waker,
    Tid,
    Status,
    Version,
    Levels,
    WallNs,
    Lost,
    LengthNs,
}

impl Field {
    pub fn describe(self) -> (&'static str, Type) {
        match self {
            Self::Object => ("object", Type::Pointer),
            Self::Mutex => ("mutex", Type::Pointer),
            Self::Result => ("result", Type::Int),
            Self::Count => ("count", Type::Uint),
            Self::Kind => ("kind", Type::Uint),
            Self::Holder => ("holder", Type::Uint),
            Self::Waker => ("waker", Type::Uint),
            Self::Tid => ("tid", Type::Uint),
            Self::Status => ("status", Type::Uint),
            Self::Version => ("version", Type::Uint),
            Self::Levels => ("levels", Type::Uint),
            Self::WallNs => ("wall_ns", Type::Long),
            Self::Lost => ("lost", Type::Long),
            Self::LengthNs => ("length_ns", Type::Long),
        }
    }
}

macro_rules! inner_events {
    ($($event:ident $name:literal [$($field:ident),*];)+) => {
        /// An event that is no call or return.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Inner { $($event),+ }

        const INNER: &[(Inner, &str, &[Field])] = &[$((Inner::$event, $name, &[$(Field::$field),*])),+];
    };
}

inner_events! {
    Start "START_USER" [Version, Levels, WallNs];
    Lost "EVENTS_LOST" [Lost, LengthNs];
    ThreadInit "THREAD_INIT" [Tid];
    ThreadDead "THREAD_STATE_DEAD" [Status];
    Wait "THREAD_STATE_WAIT" [Object, Kind, Holder];
    Wake "THREAD_STATE_WAKE" [Object, Result, Waker];
    WaitBarrier "THREAD_STATE_WAIT_BARRIER" [Object, Kind, Holder];
    WakeBarrier "THREAD_STATE_WAKE_BARRIER" [Object, Result, Waker];
    FutexWake "FUTEX_WAKE" [Object, Count];
    MutexRequired "MUTEX_STATE_REQUIER" [Object];
    MutexTaken "MUTEX_STATE_TAKEN" [Object];
    MutexFree "MUTEX_STATE_FREE" [Object];
    MutexDeeper "MUTEX_COUNT_INC" [Object, Count];
    MutexShallower "MUTEX_COUNT_DEC" [Object, Count];
    BarrierReached "BARRIER_LEFT_DEC" [Object, Count];
    BarrierPassed "BARRIER_LEFT_INC" [Object, Count];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Inner(Inner),
    In(Function),
    Out(Function),
}

struct Row {
    event: Event,
    name: String,
    fields: Vec<Field>,
}

/// In the order of their numbers. Functions come last, since their list grows.
static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let inner = INNER.iter().map(|&(event, name, fields)| Row {
        event: Event::Inner(event),
        name: name.into(),
        fields: fields.into(),
    });
    let calls = Function::all().flat_map(|function| {
        let name = function.name().trim_start_matches("pthread_").trim_end_matches("_np");
        let family = if function.lock_kind().is_none() { "THREAD_" } else { "" };
        let stem = family.to_owned() + &name.to_uppercase();
        let fields = match function.role() {
            Role::CondWait => vec![Field::Object, Field::Mutex],
            Role::Count => vec![Field::Object, Field::Count],
            _ => vec![Field::Object],
        };
        let with_result = [&fields[..], &[Field::Result]].concat();
        [
            Row { event: Event::In(function), name: format!("{stem}_IN"), fields },
            Row { event: Event::Out(function), name: format!("{stem}_OUT"), fields: with_result },
        ]
    });
    inner.chain(calls).collect()
});

impl Event {
    pub fn all() -> impl Iterator<Item = Self> {
        ROWS.iter().map(|row| row.event)
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Some(ROWS.get(number.checked_sub(1)? as usize)?.event)
    }

    fn index(self) -> usize {
        match self {
            Self::Inner(inner) => inner as usize,
            Self::In(function) => INNER.len() + 2 * usize::from(function.code()),
            Self::Out(function) => Self::In(function).index() + 1,
        }
    }

    pub fn number(self) -> u32 {
        self.index() as u32 + 1
    }

    pub fn name(self) -> &'static str {
        &ROWS[self.index()].name
    }

    pub fn fields(self) -> &'static [Field] {
        &ROWS[self.index()].fields
    }
}
