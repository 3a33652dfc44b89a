//! The live line that a terminal shows during a recording.

use std::io::{IsTerminal, Write, stderr};

use rustix::{
    process::getpgrp,
    termios::{tcgetpgrp, tcgetwinsize},
};

pub struct StatusLine {
    /// A command writes to the terminal too. The line then keeps the last row to itself, by
    /// making the rest a scrolling region, so that neither overwrites the other.
    shared: bool,
    /// The height for which the region was set.
    reserved: Option<u16>,
    drawn: bool,
}

impl StatusLine {
    pub fn new(shared: bool) -> Option<Self> {
        let capable =
            stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        capable.then(|| Self { shared, reserved: None, drawn: false })
    }

    /// `text` is ASCII.
    pub fn draw(&mut self, text: &str) {
        if tcgetpgrp(stderr()).is_ok_and(|foreground| foreground != getpgrp()) {
            return;
        }
        let (rows, columns) =
            tcgetwinsize(stderr()).map_or((0, 0), |size| (size.ws_row, size.ws_col));
        let text = text.get(..usize::from(columns).wrapping_sub(1)).unwrap_or(text);
        let mut codes = String::new();
        if self.shared && rows > 2 {
            if self.reserved.replace(rows) != Some(rows) {
                // Scrolls if the cursor is on the last row, and leaves it in its column.
                codes = format!("\x1b7\x1b[r\x1b8\x1bD\x1b7\x1b[1;{}r\x1b8\x1b[A", rows - 1);
            }
            codes += &format!("\x1b7\x1b[{rows};1H{text}\x1b[K\x1b8");
        } else {
            codes = format!("\r{text}\x1b[K");
        }
        self.drawn = true;
        _ = stderr().write_all(codes.as_bytes());
    }

    pub fn erase(&mut self) {
        let codes = match (self.reserved.take(), std::mem::take(&mut self.drawn)) {
            (Some(rows), _) => format!("\x1b7\x1b[r\x1b[{rows};1H\x1b[K\x1b8"),
            (None, true) => "\r\x1b[K".into(),
            (None, false) => return,
        };
        _ = stderr().write_all(codes.as_bytes());
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.erase();
    }
}
