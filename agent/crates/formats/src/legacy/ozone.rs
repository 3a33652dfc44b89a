//! The histogram of the OZONE operating system's user profiler.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    ops::Range,
};

use ktrail_trace::Name;

pub struct Histogram {
    range: Range<u64>,
    step: u64,
    hits: BTreeMap<u64, u64>,
    total: u64,
}

impl Histogram {
    /// `step` is above zero.
    pub fn new(range: Range<u64>, step: u64) -> Self {
        Self { range, step, hits: BTreeMap::new(), total: 0 }
    }

    /// Every level gets the hit, so recursion can pass 100%. The total gets it once.
    pub fn add(&mut self, weight: u64, levels: impl Iterator<Item = u64>) {
        self.total += weight;
        for address in levels.filter(|address| weight > 0 && self.range.contains(address)) {
            *self.hits.entry(address - (address - self.range.start) % self.step).or_default() +=
                weight;
        }
    }

    pub fn write(&self, mut output: impl Write, args: &[Name], status: u32) -> io::Result<()> {
        writeln!(
            output,
            "0x{:08X}..{:08X}  /  0x{:X}",
            self.range.start, self.range.end, self.step
        )?;
        for (index, arg) in args.iter().enumerate() {
            writeln!(output, " argv[{index:3}]: {}", arg.printable())?;
        }
        for (address, &hits) in &self.hits {
            let percent = u128::from(hits) * 100 / u128::from(self.total);
            writeln!(output, "    {percent:3}%  {hits:8} : {address:08X}")?;
        }
        writeln!(output, " [total hits {}, exit status {status}]", self.total)
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::testing::reference;

    use super::*;

    fn profile(input: &str) -> String {
        let hex = |word| u64::from_str_radix(word, 16).unwrap();
        let mut lines = input.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let config = lines.next().unwrap();
        let mut histogram = Histogram::new(hex(config[1])..hex(config[2]), hex(config[3]));
        lines.for_each(|words| {
            histogram.add(words[0].parse().unwrap(), words[1..].iter().map(|word| hex(word)))
        });
        let mut text = Vec::new();
        histogram.write(&mut text, &["demo", "two words", ""].map(Name::new), 7).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn every_level_counts_and_the_top_of_the_range_does_not() {
        let text =
            profile("config 100000003 100000010 6\n3 100000003 100000008 100000010\n1 10000000f");
        assert!(text.starts_with("0x100000003..100000010  /  0x6\n argv[  0]: demo\n"), "{text}");
        assert!(text.ends_with("    150%         6 : 100000003\n     25%         1 : 10000000F\n [total hits 4, exit status 7]\n"));
    }

    #[test]
    fn the_originals_inputs_give_its_files_except_where_it_overflowed() {
        let Some(vectors) = reference("vectors/ktop-ozone-gmon") else { return };
        let read = |name: String| std::fs::read_to_string(vectors.join(name)).unwrap();
        for name in ["basic", "empty", "recursion", "overflow"] {
            let expected =
                read(format!("oz-{name}.prof")).replace("  0%  42949673", "100%  42949673");
            assert_eq!(profile(&read(format!("oz-{name}.input"))), expected, "{name}");
        }
    }
}
