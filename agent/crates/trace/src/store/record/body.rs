//! Writes and reads the fields of one event's body.
//!
//! A body has a first part, with the fields that its type began with, and a part for each later
//! field. Its flags share one uint, which stands in the place of the first of them.

use super::{Field, Input, Numbered, Numbers, Output};
use crate::{Event, Kind, Time, kind::LATER_FIELDS, store::Malformed};

/// The first part of a body, then each later field.
pub(crate) type Parts<T> = [T; 1 + LATER_FIELDS];

/// This many flags fit a uint of one byte. The next flag begins another.
const FLAGS_PER_BYTE: u32 = 7;
/// What an absent later field is read from.
const ZEROS: &[u8] = &[0; 64];

pub(crate) struct BodyWriter<'a> {
    pub output: Output<'a>,
    later: &'a mut [Vec<u8>],
    /// For the column of this part, and then of each later one. Empty for a body that stands alone.
    pub resources: &'a mut [Numbers],
    /// The event's time.
    pub ts: Time,
    /// Where the flags are in `output`, and how many more they have room for.
    flags_at: usize,
    flags_left: u32,
}

impl<'a> BodyWriter<'a> {
    #[inline(always)]
    fn new(
        first: &'a mut Vec<u8>,
        later: &'a mut [Vec<u8>],
        resources: &'a mut [Numbers],
        ts: Time,
    ) -> Self {
        Self { output: Output(first), later, resources, ts, flags_at: 0, flags_left: 0 }
    }

    /// For a record within a body.
    pub fn alone(output: &'a mut Vec<u8>, ts: Time) -> Self {
        Self::new(output, &mut [], &mut [], ts)
    }

    /// Appends the body of `event`. Syscalls have an inlined path, since they are most of a trace.
    #[inline(always)]
    pub fn write(
        event: &Event,
        first: &mut Vec<u8>,
        later: &mut [Vec<u8>],
        resources: &mut [Numbers],
    ) {
        match event.kind {
            Kind::SysEnter { .. } | Kind::SysExit { .. } => {
                event.kind.write_fields(&mut BodyWriter::new(first, later, resources, event.ts));
            }
            _ => Self::write_other(event, first, later, resources),
        }
    }

    #[inline(never)]
    fn write_other(
        event: &Event,
        first: &mut Vec<u8>,
        later: &mut [Vec<u8>],
        resources: &mut [Numbers],
    ) {
        event.kind.write_fields(&mut BodyWriter::new(first, later, resources, event.ts));
    }

    #[inline(always)]
    pub fn field<T: Field>(&mut self, value: &T) -> &mut Self {
        value.write(self);
        self
    }

    #[inline(always)]
    pub fn flag(&mut self, flag: bool) {
        if self.flags_left == 0 {
            (self.flags_at, self.flags_left) = (self.output.0.len(), FLAGS_PER_BYTE);
            self.output.0.push(0);
        }
        self.output.0[self.flags_at] |= u8::from(flag) << (FLAGS_PER_BYTE - self.flags_left);
        self.flags_left -= 1;
    }

    /// The writer of later field `N`, counted from 1.
    #[inline(always)]
    pub fn later<const N: usize>(&mut self) -> BodyWriter<'_> {
        const { assert!(N >= 1 && N <= LATER_FIELDS, "raise LATER_FIELDS") };
        let resources = self.resources.get_mut(N..).unwrap_or_default();
        BodyWriter::new(&mut self.later[N - 1], &mut [], resources, self.ts)
    }
}

pub(crate) struct BodyReader<'a, 'bytes> {
    pub input: &'a mut Input<'bytes>,
    /// Empty if the later fields follow the first part in `input`.
    later: &'a mut [Input<'bytes>],
    /// For the column of this part, and then of each later one. Empty for a body that stands alone.
    pub resources: &'a mut [Numbered],
    /// The event's time.
    pub ts: Time,
    /// The flags that are yet to be read, and how many they are.
    flags: u64,
    flags_left: u32,
}

impl<'a, 'bytes> BodyReader<'a, 'bytes> {
    #[inline(always)]
    fn new(
        input: &'a mut Input<'bytes>,
        later: &'a mut [Input<'bytes>],
        resources: &'a mut [Numbered],
        ts: Time,
    ) -> Self {
        Self { input, later, resources, ts, flags: 0, flags_left: 0 }
    }

    /// For a record within a body.
    pub fn alone(input: &'a mut Input<'bytes>, ts: Time) -> Self {
        Self::new(input, &mut [], &mut [], ts)
    }

    /// Reads a body of type `number`, and hands it to `take`.
    ///
    /// Syscall and scheduler events are most of a trace. With a constant for the number, the
    /// compiler inlines the code for that type alone, and with a `take` of its own it builds the
    /// event in its place.
    #[inline(always)]
    pub fn read(
        number: u8,
        ts: Time,
        first: &'a mut Input<'bytes>,
        later: &'a mut [Input<'bytes>],
        resources: &'a mut [Numbered],
        take: impl FnOnce(Kind),
    ) -> Result<(), Malformed> {
        match number {
            0 => return Err(Malformed),
            1 => take(Kind::read_fields(1, &mut Self::new(first, later, resources, ts))?),
            2 => take(Kind::read_fields(2, &mut Self::new(first, later, resources, ts))?),
            4 => take(Kind::read_fields(4, &mut Self::new(first, later, resources, ts))?),
            5 => take(Kind::read_fields(5, &mut Self::new(first, later, resources, ts))?),
            6 => take(Kind::read_fields(6, &mut Self::new(first, later, resources, ts))?),
            _ => take(Self::new(first, later, resources, ts).read_other(number)?),
        }
        Ok(())
    }

    #[inline(never)]
    fn read_other(&mut self, number: u8) -> Result<Kind, Malformed> {
        Kind::read_fields(number, self)
    }

    #[inline(always)]
    pub fn field<T: Field>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    #[inline(always)]
    pub fn flag(&mut self) -> Result<bool, Malformed> {
        if self.flags_left == 0 {
            (self.flags, self.flags_left) = (self.input.uint()?, FLAGS_PER_BYTE);
        }
        let flag = self.flags & 1 != 0;
        (self.flags, self.flags_left) = (self.flags >> 1, self.flags_left - 1);
        Ok(flag)
    }

    /// The reader of later field `N`, counted from 1.
    #[inline(always)]
    pub fn later<const N: usize>(&mut self) -> LaterField<'_, 'bytes> {
        let resources = self.resources.get_mut(N..).unwrap_or_default();
        LaterField {
            input: self.later.get_mut(N - 1).unwrap_or(self.input),
            resources,
            ts: self.ts,
        }
    }
}

/// A later field, which a trace from an earlier release lacks.
pub(crate) struct LaterField<'a, 'bytes> {
    input: &'a mut Input<'bytes>,
    resources: &'a mut [Numbered],
    ts: Time,
}

impl LaterField<'_, '_> {
    #[inline(always)]
    pub fn field<T: Field>(self) -> Result<T, Malformed> {
        let mut zeros = Input(ZEROS);
        let input = if self.input.0.is_empty() { &mut zeros } else { self.input };
        BodyReader::new(input, &mut [], self.resources, self.ts).field()
    }
}
