//! A camera's shot-to-shot times.

use std::io::{self, Write};

use super::{
    record::{Buffer, Direction, Module, Route},
    statistics::Sums,
    text::figure,
};

/// Frames up to this size are previews.
const LARGEST_PREVIEW: u32 = 0x11_9000;
/// A shot may be this much smaller than the buffer that was given for it.
const SLACK: u32 = 2048;

#[derive(Default)]
struct Gaps {
    raw: Sums,
    /// Without each burst's first two and its last.
    modified: Sums,
}

#[derive(Default)]
pub struct Shots {
    /// Print each gap and each burst.
    verbose: bool,
    smallest: u32,
    largest: u32,
    latest_shot: Option<u64>,
    in_burst: bool,
    /// In seconds. It counts as modified once another follows.
    latest_gap: f64,
    burst: Gaps,
    all: Gaps,
    /// From one burst to the next.
    single: Sums,
}

impl Shots {
    pub fn new(verbose: bool) -> Self {
        Self { verbose, ..Self::default() }
    }

    pub fn buffer(&mut self, now: u64, buffer: &Buffer, out: &mut impl Write) -> io::Result<()> {
        let fits = (self.smallest..=self.largest).contains(&buffer.size);
        match buffer.route {
            _ if !buffer.frame || buffer.second.is_some() => {}
            Route::Own(Direction::Sending, Module::HARDWARE) if !fits => {
                let burst = std::mem::take(&mut self.burst);
                if self.verbose {
                    self.sum_up("Modified burst", &burst.modified, out)?;
                    self.sum_up("Raw burst", &burst.raw, out)?;
                }
                (self.smallest, self.largest) = (buffer.size.saturating_sub(SLACK), buffer.size);
                self.in_burst = false;
            }
            Route::Own(Direction::Received, Module::HARDWARE)
                if fits && self.largest > LARGEST_PREVIEW =>
            {
                self.shot(now, out)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn shot(&mut self, now: u64, out: &mut impl Write) -> io::Result<()> {
        let in_burst = std::mem::replace(&mut self.in_burst, true);
        let Some(before) = self.latest_shot.replace(now) else { return Ok(()) };
        let (gap, size, verbose) = ((now - before) as f64 / 1e6, self.smallest, self.verbose);
        let mut add = |sums: &mut Sums, mark, label, gap| {
            sums.add(gap);
            let (n, gap) = (sums.count, figure(gap));
            match verbose {
                true => {
                    writeln!(out, "rtPERF: [{mark}{n}] {label} shot-to-shot[{size:#X}]: {gap} s")
                }
                false => Ok(()),
            }
        };
        if !in_burst {
            return add(&mut self.single, "#", "Single", gap);
        }
        if self.burst.raw.count > 2 {
            self.all.modified.add(self.latest_gap);
            add(&mut self.burst.modified, "", "Modified burst", self.latest_gap)?;
        }
        self.latest_gap = gap;
        self.all.raw.add(gap);
        add(&mut self.burst.raw, "#", "Raw burst", gap)
    }

    pub fn summary(&self, out: &mut impl Write) -> io::Result<()> {
        self.sum_up("Avg. modified burst", &self.all.modified, out)?;
        self.sum_up("Avg. raw burst", &self.all.raw, out)?;
        self.sum_up("Avg. single", &self.single, out)
    }

    fn sum_up(&self, label: &str, gaps: &Sums, out: &mut impl Write) -> io::Result<()> {
        let spread = match gaps.count {
            0 => return Ok(()),
            1 => String::new(),
            count => format!(" +- {} s ({count} samples)", figure(gaps.deviation())),
        };
        let (size, mean) = (self.smallest, figure(gaps.mean()));
        writeln!(out, "rtPERF: {label} shot-to-shot[{size:#X}]: {mean}{spread}")
    }
}
