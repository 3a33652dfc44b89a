//! Names and paths from the traced system, which may hold any bytes.

use std::{
    borrow::Cow,
    fmt::{self, Write},
    sync::Arc,
};

/// Bytes that are meant as text. Displaying or serialising them is always safe.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<[u8]>);

impl Name {
    /// The kernel keeps this much of a thread's name.
    pub const COMM_LEN: usize = 15;

    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    /// The bytes before the first NUL.
    pub fn terminated(bytes: &[u8]) -> Self {
        Self::new(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For terminals and line-based files: no control characters, and no two names look alike.
    pub fn text(&self) -> Cow<'_, str> {
        self.escaping(|c| c == '\\' || c.is_control() || reorders_text(c))
    }

    /// For formats that have their own way to write the ASCII control characters.
    pub fn unicode(&self) -> Cow<'_, str> {
        self.escaping(|c| c >= '\x7f' && c.is_control())
    }

    /// Writes bytes that are not UTF-8, and the characters that `special` picks, as escapes.
    pub fn escaping(&self, special: impl Fn(char) -> bool) -> Cow<'_, str> {
        if let Ok(text) = str::from_utf8(&self.0)
            && !text.contains(&special)
        {
            return text.into();
        }
        let mut text = String::new();
        let hex = |text: &mut String, bytes: &[u8]| {
            for byte in bytes {
                _ = write!(text, "\\x{byte:02x}");
            }
        };
        for chunk in self.0.utf8_chunks() {
            for c in chunk.valid().chars() {
                match c {
                    _ if !special(c) => text.push(c),
                    '\n' | '\t' | '\r' | '\\' | '"' => text.extend(c.escape_default()),
                    _ => hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes()),
                }
            }
            hex(&mut text, chunk.invalid());
        }
        text.into()
    }

    /// As [`Self::text`], and escapes `delimiter` too.
    pub fn text_without(&self, delimiter: char) -> Cow<'_, str> {
        self.escaping(|c| c == delimiter || c == '\\' || c.is_control() || reorders_text(c))
    }
}

/// Line separators and bidirectional overrides, which could disguise the rest of a line.
fn reorders_text(c: char) -> bool {
    matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text())
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.text())
    }
}

impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.unicode())
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn text_has_no_control_or_broken_characters() {
        let name = Name::new(b"a\x1b[0m\n\xff\xe2\x82 \xc2\x9b\\ \xc3\xa9");
        assert_eq!(name.text(), r"a\x1b[0m\n\xff\xe2\x82 \xc2\x9b\\ é");
    }

    #[test]
    fn json_keeps_the_characters_that_it_can_express() {
        let json = serde_json::to_string(&Name::new(b"a\n\\\xff")).unwrap();
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), "a\n\\\\xff");
    }
}
