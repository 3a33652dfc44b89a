//! The encoding of one event's body. It depends on no other event, so extended kmon logs use it too.

mod body;
mod enums;
mod fields;
mod resources;
#[cfg(test)]
mod tests;

pub(crate) use body::{BodyReader, BodyWriter, Parts};
use fields::Field;
pub(crate) use resources::{Numbered, Numbers, write_resource};

use super::Malformed;
use crate::{Event, Kind, Time};

/// Appends numbers and bodies to a buffer.
pub struct Output<'a>(pub &'a mut Vec<u8>);

impl Output<'_> {
    /// LEB128.
    #[inline(always)]
    pub fn uint(&mut self, value: impl Into<u64>) -> &mut Self {
        match value.into() {
            small @ 0..0x80 => self.0.push(small as u8),
            // Most differences of time.
            middle @ 0x80..0x4000 => self.0.extend_from_slice(
                &(middle as u16 & 0x7f | 0x80 | (middle as u16 & !0x7f) << 1).to_le_bytes(),
            ),
            large => self.large(large),
        }
        self
    }

    /// Ids and addresses, in one store: a byte at a time is a tenth of the agent's work.
    #[inline(never)]
    fn large(&mut self, value: u64) {
        let spread = |bits: u64, low: u64, by: u32| bits & low | (bits & !low) << by;
        let halves = spread(value & (u64::MAX >> 8), 0x0fff_ffff, 4);
        let groups = spread(spread(halves, 0x3fff_0000_3fff, 2), 0x007f_007f_007f_007f, 1);
        if value >> 56 != 0 {
            self.0.extend_from_slice(&(groups | 0x8080_8080_8080_8080).to_le_bytes());
            self.uint(value >> 56);
            return;
        }
        let unused = groups.leading_zeros() / 8;
        let end = self.0.len() + 8 - unused as usize;
        self.0.extend_from_slice(&(groups | 0x0080_8080_8080_8080 >> (8 * unused)).to_le_bytes());
        self.0.truncate(end);
    }

    /// A zigzag uint.
    #[inline(always)]
    pub fn int(&mut self, value: impl Into<i64>) -> &mut Self {
        let value = value.into();
        self.uint((value << 1 ^ value >> 63) as u64)
    }

    /// A length, and that many bytes.
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.uint(bytes.len() as u64).0.extend_from_slice(bytes);
        self
    }

    /// The body of `event` in one piece, for a record whose length is kept elsewhere. Later fields
    /// follow the others. Those at the end that are all zeros are left out, as they read the same.
    pub fn body(&mut self, event: &Event) -> &mut Self {
        let [_, mut later @ ..] = Parts::<Vec<u8>>::default();
        BodyWriter::write(event, self.0, &mut later, &mut []);
        let last = later.iter().rposition(|field| field.iter().any(|&byte| byte != 0));
        self.0.extend(later[..last.map_or(0, |last| last + 1)].iter().flatten());
        self
    }
}

/// Takes numbers and bodies from the front of a slice.
#[derive(Clone, Copy, Default)]
pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    /// LEB128. A value that does not fit `T` is malformed.
    #[inline(always)]
    pub fn uint<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        let value = match *self.0 {
            [small @ 0..0x80, ref rest @ ..] => {
                self.0 = rest;
                u64::from(small)
            }
            // Most differences of time.
            [low, high @ 0..0x80, ref rest @ ..] => {
                self.0 = rest;
                u64::from(low & 0x7f) | u64::from(high) << 7
            }
            _ => self.large()?,
        };
        T::try_from(value).map_err(|_| Malformed)
    }

    fn large(&mut self) -> Result<u64, Malformed> {
        let mut value = 0;
        for at in 0..10 {
            let byte = *self.0.get(at).ok_or(Malformed)?;
            value |= u64::from(byte & 0x7f) << (7 * at);
            // The tenth byte has room for one bit.
            if byte < if at == 9 { 2 } else { 0x80 } {
                self.0 = &self.0[at + 1..];
                return Ok(value);
            }
        }
        Err(Malformed)
    }

    /// A zigzag uint.
    #[inline(always)]
    pub fn int<T: TryFrom<i64>>(&mut self) -> Result<T, Malformed> {
        let value: u64 = self.uint()?;
        T::try_from((value >> 1) as i64 ^ -((value & 1) as i64)).map_err(|_| Malformed)
    }

    /// A length, and that many bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let len: usize = self.uint()?;
        self.0.split_off(..len).ok_or(Malformed)
    }

    /// What [`Output::body`] wrote for an event at time `ts`, whose type is from 1 to below
    /// [`Kind::COUNT`]. The input must end where the record does.
    pub fn body(&mut self, number: u8, ts: Time) -> Result<Kind, Malformed> {
        let mut body = Err(Malformed);
        BodyReader::read(number, ts, self, &mut [], &mut [], |kind| body = Ok(kind)).and(body)
    }
}
