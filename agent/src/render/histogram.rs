//! A distribution of durations as lines of bars.

use ktrail_analysis::histogram::Octave;

use super::units::duration;

const BAR_WIDTH: u64 = 40;

/// At most `max` lines: where there are more powers of two, neighbours share a line.
pub fn lines(octaves: &[Octave], max: usize) -> Vec<String> {
    let join = |part: &[Octave]| {
        (
            part[0].from_ns,
            part[part.len() - 1].from_ns.saturating_mul(2),
            part.iter().map(|octave| octave.count).sum(),
        )
    };
    let parts: Vec<(u64, u64, u64)> =
        octaves.chunks(octaves.len().div_ceil(max.max(1)).max(1)).map(join).collect();
    let highest = parts.iter().map(|part| part.2).max().unwrap_or(1);
    let line = |&(from, to, count): &(u64, u64, u64)| {
        let bar = "#"
            .repeat((u128::from(count) * u128::from(BAR_WIDTH)).div_ceil(highest.into()) as usize);
        format!("{:>9} .. {:<8}{count:>10} |{bar}", duration(from), duration(to))
    };
    parts.iter().map(line).collect()
}
