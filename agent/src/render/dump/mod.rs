//! Every event of a trace, as text or as JSON lines.

mod json;
mod text;

use std::io::{self, Write};

pub use json::Json;
pub use text::Text;

/// Collects lines, and keeps a write's failure until the observer can report it.
struct Lines<W> {
    output: W,
    text: String,
    failure: Option<io::Error>,
}

impl<W: Write> Lines<W> {
    fn new(output: W) -> Self {
        Self { output, text: String::new(), failure: None }
    }

    fn end_line(&mut self) {
        self.text.push('\n');
        if self.text.len() >= 64 << 10 {
            self.failure = self.flush().err();
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        let written =
            self.failure.take().map_or_else(|| self.output.write_all(self.text.as_bytes()), Err);
        self.text.clear();
        written.and_then(|()| self.output.flush())
    }
}
