//! Protobuf messages that encode each field as it is set, since exports are streamed and a tree of
//! structs would cost several allocations for every event.

/// Declares messages as a .proto file does. Each becomes a type with a method for each field, which
/// appends that field; a repeated field is set once for each element.
///
/// A field's type is `uint` (also for `bool` and enums), `int` (not zigzag), `string` or a message.
macro_rules! messages {
    ($($(#[$doc:meta])* message $name:ident { $($type:ident $field:ident = $number:literal;)* })*) => {$(
        $(#[$doc])*
        #[derive(Default)]
        pub struct $name {
            /// The fields so far, encoded. Joining the bytes of two messages merges them.
            pub bytes: Vec<u8>,
        }

        impl $name {
            $($crate::protobuf::messages!(@field $type $field $number);)*
        }
    )*};
    (@field uint $field:ident $number:literal) => {
        #[inline]
        pub fn $field(&mut self, value: impl Into<u64>) -> &mut Self {
            $crate::protobuf::put_integer(&mut self.bytes, $number, value.into());
            self
        }
    };
    (@field int $field:ident $number:literal) => {
        #[inline]
        pub fn $field(&mut self, value: impl Into<i64>) -> &mut Self {
            $crate::protobuf::put_integer(&mut self.bytes, $number, value.into() as u64);
            self
        }
    };
    (@field string $field:ident $number:literal) => {
        #[inline]
        pub fn $field(&mut self, text: &str) -> &mut Self {
            $crate::protobuf::put_delimited(&mut self.bytes, $number, |bytes| {
                bytes.extend_from_slice(text.as_bytes())
            });
            self
        }
    };
    (@field $message:ident $field:ident $number:literal) => {
        #[inline]
        pub fn $field(&mut self, fill: impl FnOnce(&mut $message) -> &mut $message) -> &mut Self {
            $crate::protobuf::put_delimited(&mut self.bytes, $number, |bytes| {
                // The inner message writes straight into the outer one's buffer.
                let mut inner = $message { bytes: std::mem::take(bytes) };
                fill(&mut inner);
                *bytes = inner.bytes;
            });
            self
        }
    };
}

pub(crate) use messages;

#[derive(Clone, Copy)]
enum WireType {
    Varint = 0,
    LengthDelimited = 2,
}

#[inline]
fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

#[inline]
fn put_key(bytes: &mut Vec<u8>, field: u32, wire_type: WireType) {
    put_varint(bytes, u64::from(field) << 3 | wire_type as u64);
}

#[inline]
pub fn put_integer(bytes: &mut Vec<u8>, field: u32, value: u64) {
    put_key(bytes, field, WireType::Varint);
    put_varint(bytes, value);
}

/// The length comes before the contents. It nearly always fits in one byte, so one is set aside.
#[inline(always)]
pub fn put_delimited(bytes: &mut Vec<u8>, field: u32, fill: impl FnOnce(&mut Vec<u8>)) {
    put_key(bytes, field, WireType::LengthDelimited);
    let at = bytes.len();
    bytes.push(0);
    fill(bytes);
    match bytes.len() - at - 1 {
        short @ ..0x80 => bytes[at] = short as u8,
        long => put_long_length(bytes, at, long),
    }
}

#[cold]
fn put_long_length(bytes: &mut Vec<u8>, at: usize, length: usize) {
    let mut varint = Vec::new();
    put_varint(&mut varint, length as u64);
    bytes.splice(at..=at, varint);
}

#[cfg(test)]
mod tests {
    messages! {
        message Test {
            uint a = 1;
            string b = 2;
            Test c = 3;
            int d = 16;
        }
    }

    fn encoded(fill: impl FnOnce(&mut Test) -> &mut Test) -> Vec<u8> {
        fill(&mut Test::default()).bytes.clone()
    }

    /// The first three are the examples in protobuf's guide to its encoding.
    #[test]
    fn fields_have_the_wire_format() {
        assert_eq!(encoded(|test| test.a(150u8)), b"\x08\x96\x01");
        assert_eq!(encoded(|test| test.b("testing")), b"\x12\x07testing");
        assert_eq!(encoded(|test| test.c(|inner| inner.a(150u8))), b"\x1a\x03\x08\x96\x01");
        assert_eq!(encoded(|test| test.d(-2)), b"\x80\x01\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01");
    }

    #[test]
    fn a_length_of_two_bytes_moves_the_contents() {
        let text = "x".repeat(128);
        let expected = [b"\x08\x01\x1a\x83\x01\x12\x80\x01", text.as_bytes()].concat();
        assert_eq!(encoded(|test| test.a(true).c(|inner| inner.b(&text))), expected);
    }
}
