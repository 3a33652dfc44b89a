//! Decodes CPython's tables from instructions to lines, in their three formats.

/// The line of each run of instructions, by the offset at which the run ends. 0 is no line.
#[derive(Debug, Default)]
pub struct Lines(Vec<(i32, u32)>);

impl Lines {
    pub fn decode(minor: u16, first_line: i32, table: &[u8]) -> Self {
        let mut runs = Runs { lines: Self::default(), end: 0, line: first_line };
        match minor {
            ..=9 => runs.read_lnotab(table),
            10 => runs.read_linetable(table),
            _ => runs.read_locations(table),
        }
        runs.lines.0.shrink_to_fit();
        runs.lines
    }

    /// A frame that has yet to start has a negative `position`.
    pub fn at(&self, position: i32) -> u32 {
        let run = self.0.partition_point(|&(end, _)| end <= position.max(0));
        self.0.get(run).map_or(0, |&(_, line)| line)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

struct Runs {
    lines: Lines,
    end: i32,
    line: i32,
}

impl Runs {
    fn add(&mut self, bytes: i32, has_line: bool) {
        let line = if has_line { self.line.try_into().unwrap_or(0) } else { 0 };
        self.end = self.end.saturating_add(bytes);
        self.lines.0.pop_if(|last| last.1 == line);
        self.lines.0.push((self.end, line));
    }

    fn move_line(&mut self, by: i32) {
        self.line = self.line.saturating_add(by);
    }

    /// Each pair has the length of a run, and then the step to the next run's line.
    fn read_lnotab(&mut self, table: &[u8]) {
        for &[bytes, step] in table.as_chunks().0 {
            self.add(bytes.into(), true);
            self.move_line(step.cast_signed().into());
        }
        self.add(i32::MAX, true);
    }

    /// Each pair has the length of a run, and the step to that run's own line.
    fn read_linetable(&mut self, table: &[u8]) {
        for &[bytes, step] in table.as_chunks().0 {
            let step = Some(step.cast_signed()).filter(|&step| step != i8::MIN);
            self.move_line(step.unwrap_or(0).into());
            self.add(bytes.into(), step.is_some());
        }
    }

    /// Only the first byte of an entry has its top bit set. It holds the entry's form and the number
    /// of its two-byte instructions. The columns, which come last, are not needed.
    fn read_locations(&mut self, table: &[u8]) {
        const NO_LOCATION: u8 = 15;
        for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
            let form = entry[0] >> 3 & 15;
            self.move_line(match form {
                10..=12 => (form - 10).into(),
                13 | 14 => signed_varint(&entry[1..]),
                _ => 0,
            });
            self.add(2 * i32::from((entry[0] & 7) + 1), form != NO_LOCATION);
        }
    }
}

/// Six bits a byte, the lowest first. The lowest bit of all is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0;
    for (shift, byte) in (0..30).step_by(6).zip(bytes) {
        value |= i32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
