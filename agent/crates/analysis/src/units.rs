//! Numbers for people.

/// With three or four significant digits: `812 ns`, `1.25 ms`, `3600 s`.
pub fn duration(ns: u64) -> String {
    let (unit, size) = match ns {
        ..1_000 => return format!("{ns} ns"),
        1_000..999_500 => ("us", 1e3),
        999_500..999_500_000 => ("ms", 1e6),
        _ => ("s", 1e9),
    };
    format!("{} {unit}", significant(ns as f64 / size))
}

/// `+1.25 ms` or `-812 ns`.
pub fn difference(before_ns: u64, after_ns: u64) -> String {
    let sign = if after_ns < before_ns { '-' } else { '+' };
    format!("{sign}{}", duration(after_ns.abs_diff(before_ns)))
}

fn significant(value: f64) -> String {
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$}")
}

/// In full, with its thousands marked.
pub fn count(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", count(value / 1000), value % 1000),
    }
}

/// `1 thread`, `2 threads`.
pub fn counted(value: u64, noun: &str) -> String {
    let plural = if noun.ends_with(['s', 'h']) { "es" } else { "s" };
    format!("{} {noun}{}", count(value), if value == 1 { "" } else { plural })
}

pub fn bytes(value: u64) -> String {
    bytesize::ByteSize(value).to_string()
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// To the nearest percent.
pub fn whole_percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", part as f64 * 100.0 / whole.max(1) as f64)
}

/// How many of `value` there are each second, if they took `ns`.
pub fn rate(value: u64, ns: u64) -> u64 {
    (value as f64 * 1e9 / ns.max(1) as f64).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_round_into_the_next_unit() {
        let cases = [999, 1_000, 9_996, 999_499, 999_500, 1_234_567_890, 3_600_000_000_000];
        let expected = ["999 ns", "1.00 us", "10.0 us", "999 us", "1.00 ms", "1.23 s", "3600 s"];
        assert_eq!(cases.map(duration), expected);
    }

    #[test]
    fn counts_keep_every_digit() {
        assert_eq!([0, 999, 1_000, 12_003_040].map(count), ["0", "999", "1,000", "12,003,040"]);
    }
}
