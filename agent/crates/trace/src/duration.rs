//! Lengths of time as people type them.

use std::time::Duration;

/// What a number with no unit means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bare {
    /// Seconds, as `sleep` has it.
    Seconds,
    /// No unit is the obvious one, so one must be given.
    Refused,
}

/// Reads `5`, `.5s`, `20MS`, `1m30s` or `2 minutes`. An error names a spelling that works.
pub fn parse_duration(text: &str, bare: Bare) -> Result<Duration, String> {
    const FORM: &str = "a duration is a number and a unit, such as 500ms, 1.5s or 2m30s";
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let text = text.trim();
    if text.contains(',') {
        return Err("a duration has no comma; write 1.5s or 1500ms".into());
    }
    let (mut rest, mut total) = (text.strip_prefix('+').unwrap_or(text), Duration::ZERO);
    let whole = rest;
    loop {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let (unit, is_alone) = (unit.trim(), rest == whole && after.is_empty());
        let unit = match unit {
            _ if !number.contains(|c: char| c.is_ascii_digit()) => return Err(FORM.into()),
            "" if is_alone && bare == Bare::Seconds => "s".into(),
            "" => return Err(format!("{number} has no unit; write {number}s or {number}ms")),
            "M" if is_alone => {
                return Err(format!(
                    "M is no unit of time; write {number}m for minutes, or {number}ms"
                ));
            }
            // The Greek letter looks the same as the micro sign.
            unit => unit.to_lowercase().replace('\u{3bc}', "\u{b5}"),
        };
        let unit = humantime::parse_duration(&format!("1{unit}")).map_err(|_| FORM)?;
        total = times(unit, number).and_then(|part| total.checked_add(part)).ok_or(FORM)?;
        rest = after;
        if rest.is_empty() {
            return Ok(total);
        }
    }
}

/// `unit` times a decimal number, to the nanosecond. Floating point would round an offset.
fn times(unit: Duration, number: &str) -> Option<Duration> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let scale = 10u128.checked_pow(fraction.len().try_into().ok()?)?;
    Some(Duration::from_nanos((unit.as_nanos().checked_mul(digits)? / scale).try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_give_what_was_meant() {
        let spellings = [
            ("5", 5_000_000_000),
            (".5s", 500_000_000),
            ("5S", 5_000_000_000),
            ("5.", 5_000_000_000),
            ("20MS", 20_000_000),
            (" +1.353177\n", 1_353_177_000),
            ("1H30M", 5_400_000_000_000),
            ("1m 30s", 90_000_000_000),
            ("2 Minutes", 120_000_000_000),
            ("3\u{3bc}s", 3000),
        ];
        for (text, ns) in spellings {
            assert_eq!(parse_duration(text, Bare::Seconds), Ok(Duration::from_nanos(ns)), "{text}");
        }
    }

    #[test]
    fn what_is_ambiguous_gets_a_spelling_that_works() {
        let cases = [
            ("5M", "5m for minutes"),
            ("1 5s", "1 has no unit"),
            ("1m30", "30s"),
            ("20", "20ms"),
            ("1,5s", "1.5s"),
            ("1.2.3s", "500ms"),
            ("-1s", "500ms"),
            ("", "500ms"),
            ("99999999999999y", "500ms"),
        ];
        for (text, advice) in cases {
            assert!(parse_duration(text, Bare::Refused).unwrap_err().contains(advice), "{text}");
        }
    }
}
