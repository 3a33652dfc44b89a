//! Names and paths from the traced system, which may hold any bytes.

use std::{
    borrow::Cow,
    ffi::OsStr,
    fmt::{self, Write},
    sync::Arc,
};

/// Bytes that are meant as text. Displaying or serialising them is always safe.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Arc<[u8]>);

impl Name {
    /// The kernel keeps this much of a thread's name.
    pub const COMM_LEN: usize = 15;

    /// Copies the bytes, which need not be UTF-8.
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    /// A path or argument of this machine. Unlike `Path::display`, it loses no bytes and is safe to print.
    pub fn from_os(text: impl AsRef<OsStr>) -> Self {
        Self::new(text.as_ref().as_encoded_bytes())
    }

    /// The bytes before the first NUL.
    pub fn terminated(bytes: &[u8]) -> Self {
        Self::new(bytes.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    /// The bytes as they were given.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For terminals and line-based files: no control characters, and no two names look alike.
    pub fn text(&self) -> Cow<'_, str> {
        self.printable_without(&['\\'])
    }

    /// As [`Self::text`], but leaves backslashes alone. It suits a message that may quote names
    /// which are already escaped.
    pub fn printable(&self) -> Cow<'_, str> {
        self.printable_without(&[])
    }

    /// As [`Self::printable`], and escapes the characters that a format reserves.
    pub fn printable_without(&self, reserved: &[char]) -> Cow<'_, str> {
        self.escaping(|c| c.is_control() || reorders_text(c) || reserved.contains(&c))
    }

    /// For formats that have their own way to write the ASCII control characters.
    pub fn unicode(&self) -> Cow<'_, str> {
        self.escaping(|c| c >= '\x7f' && c.is_control())
    }

    /// For OpenMetrics labels, which have an escape of their own for a line feed and for no other control.
    pub fn multiline(&self) -> Cow<'_, str> {
        self.escaping(|c| c.is_control() && c != '\n')
    }

    /// Writes bytes that are not UTF-8, and the characters that `special` picks, as escapes.
    fn escaping(&self, special: impl Fn(char) -> bool) -> Cow<'_, str> {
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
        self.printable_without(&['\\', delimiter])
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
    fn a_message_escapes_what_it_quotes_only_once() {
        let message = format!("{} and \x1b\u{202e}", Name::new(b"a\\\xff"));
        assert_eq!(Name::new(message).printable(), r"a\\\xff and \x1b\xe2\x80\xae");
    }

    #[test]
    fn json_keeps_the_characters_that_it_can_express() {
        let json = serde_json::to_string(&Name::new(b"a\n\\\xff")).unwrap();
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), "a\n\\\\xff");
    }
}
