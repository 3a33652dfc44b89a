//! Appends protobuf fields to a buffer. Exports are streamed, so they build no message tree.

use prost::encoding::{WireType, encode_key, encode_varint};

#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    #[inline]
    pub fn uint(&mut self, field: u32, value: impl Into<u64>) -> &mut Self {
        encode_key(field, WireType::Varint, &mut self.0);
        encode_varint(value.into(), &mut self.0);
        self
    }

    /// An int32 or int64, not a zigzag one.
    #[inline]
    pub fn int(&mut self, field: u32, value: impl Into<i64>) -> &mut Self {
        self.uint(field, value.into() as u64)
    }

    #[inline]
    pub fn text(&mut self, field: u32, text: &str) -> &mut Self {
        self.message(field, |message| message.0.extend_from_slice(text.as_bytes()))
    }

    #[inline]
    pub fn message<T>(&mut self, field: u32, fill: impl FnOnce(&mut Self) -> T) -> &mut Self {
        encode_key(field, WireType::LengthDelimited, &mut self.0);
        let at = self.0.len();
        self.0.push(0);
        fill(self);
        match self.0.len() - at - 1 {
            short @ ..0x80 => self.0[at] = short as u8,
            long => {
                let mut len = Vec::new();
                encode_varint(long as u64, &mut len);
                self.0.splice(at..=at, len);
            }
        }
        self
    }
}
