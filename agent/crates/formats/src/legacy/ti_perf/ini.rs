//! `perf.ini`, as far as it concerns the reader.

use std::io::{self, Read};

use ktrail_trace::Name;

use crate::text_file;

const LARGEST_MIB: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Nowhere,
    Stdout,
    Stderr,
    /// A file for each log, whose name begins with this.
    Files(String),
}

/// Which buffers the realtime analysis counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The frames that the component is there to deliver.
    Output,
    /// Those that it exchanges with the hardware or the layers above.
    Edges,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Analysis {
    pub detail: Detail,
    pub window_seconds: u64,
    pub summary: bool,
    pub debug: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub csv: bool,
    pub replay_file: Destination,
    pub realtime: bool,
    pub rt_file: Destination,
    pub analysis: Analysis,
}

impl Default for Settings {
    fn default() -> Self {
        let analysis =
            Analysis { detail: Detail::Output, window_seconds: 1, summary: true, debug: 0 };
        let (replay_file, rt_file) = (Destination::Stdout, Destination::Stderr);
        Self { csv: true, replay_file, realtime: false, rt_file, analysis }
    }
}

impl Settings {
    /// Also returns a sentence for each bad line, which has no effect.
    pub fn read(input: impl Read) -> io::Result<(Self, Vec<String>)> {
        let (mut settings, mut complaints) = (Self::default(), Vec::new());
        for (number, line) in text_file::lines(&text_file::read(input, LARGEST_MIB)?) {
            if let Err(cause) = settings.apply(line) {
                complaints.push(format!("line {number}: {cause}: {}", Name::new(line)));
            }
        }
        Ok((settings, complaints))
    }

    fn apply(&mut self, line: &str) -> Result<(), &'static str> {
        let (key, value) = line.split_once('=').ok_or("expected `key = value`")?;
        let comment = [" #", "\t#", " ;", "\t;"].iter().filter_map(|mark| value.find(mark)).min();
        let value = value[..comment.unwrap_or(value.len())].trim().trim_matches(['"', '\'']);
        let key = key.to_ascii_lowercase();
        let (tag, key) =
            key.split_once('.').filter(|parts| !parts.1.trim().is_empty()).unwrap_or(("", &key));
        if !"replay".starts_with(tag.trim()) {
            return Ok(());
        }
        if value.is_empty() {
            return Err("no value");
        }
        let number = || number(value).ok_or("expected a number, `on` or `off`");
        let analysis = &mut self.analysis;
        match key.trim() {
            "csv" => self.csv = number()? != 0,
            "replay_file" => self.replay_file = destination(value),
            "realtime" => self.realtime = number()? != 0,
            "rt_file" => self.rt_file = destination(value),
            "rt_detailed" => {
                analysis.detail =
                    [Detail::Output, Detail::Edges, Detail::All][number()?.min(2) as usize];
            }
            "rt_granularity" => analysis.window_seconds = number()?.clamp(1, 15).into(),
            "rt_summary" => analysis.summary = number()? != 0,
            "rt_debug" => analysis.debug = number()? & 0x1ff,
            // These are for TI's writer, which shares the file.
            "log_file" | "debug" | "detailed_debug" | "mask" | "trace_file" | "buffer_size"
            | "delayed_open" => {}
            _ => return Err("unknown key"),
        }
        Ok(())
    }
}

/// A comment may follow it.
fn number(value: &str) -> Option<u32> {
    let word = value.split(['#', ';']).next()?.trim().to_ascii_lowercase();
    match (&*word, word.strip_prefix("0x").or(word.strip_prefix('$'))) {
        ("on" | "true" | "enabled", _) => Some(1),
        ("off" | "false" | "disabled" | "no", _) => Some(0),
        (_, Some(hex)) => u32::from_str_radix(hex, 16).ok(),
        (decimal, None) => decimal.parse().ok(),
    }
}

fn destination(value: &str) -> Destination {
    match &*value.to_ascii_uppercase() {
        "NULL" => Destination::Nowhere,
        "STDOUT" => Destination::Stdout,
        "STDERR" => Destination::Stderr,
        _ => Destination::Files(value.into()),
    }
}
