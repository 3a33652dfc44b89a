//! Every event of a trace, as text or as JSON lines.

mod facts;
mod failed;
mod json;
mod prompt;
mod text;

use std::io::{self, Write};

pub use failed::Failed;
pub use json::Json;
pub use prompt::Prompt;
pub use text::Text;

/// Collects lines, to write many at once.
struct Lines<W> {
    output: W,
    text: String,
}

impl<W: Write> Lines<W> {
    fn new(output: W) -> Self {
        Self { output, text: String::new() }
    }

    fn end_line(&mut self) -> io::Result<()> {
        self.text.push('\n');
        if self.text.len() >= 64 << 10 {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.output.write_all(self.text.as_bytes());
        self.text.clear();
        written.and_then(|()| self.output.flush())
    }
}
