//! Parsers for the values of flags.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::{Range, RangeInclusive},
    path::Path,
    time::Duration,
};

use ktrail_formats::legacy::ti_perf::WordSize;
use ktrail_live::capture::LARGEST_RING;
use ktrail_trace::{Bare, Feature, PthreadLevel, Tid, hex, parse_duration};

use crate::{session::Process, top::SHORTEST_INTERVAL};

/// The items of a flag's value, split by commas or white space.
#[derive(Clone)]
pub struct List<T>(Vec<T>);

impl<T: Clone + PartialEq> List<T> {
    /// An empty list is refused. `-p "$(pidof x)"` with no x must not trace the whole system.
    fn parse<E: ToString>(text: &str, item: impl Fn(&str) -> Result<T, E>) -> Result<Self, String> {
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        let items = words.filter(|word| !word.is_empty()).map(item).collect::<Result<Vec<_>, _>>();
        let items = items.map_err(|error| error.to_string())?;
        if items.is_empty() { Err("the list is empty".into()) } else { Ok(Self(items)) }
    }

    /// The items of each time that the flag was given, without repeats.
    pub fn all(lists: &[Self]) -> Vec<T> {
        let mut all = Vec::new();
        for item in lists.iter().flat_map(|list| &list.0) {
            if !all.contains(item) {
                all.push(item.clone());
            }
        }
        all
    }
}

pub fn duration(text: &str) -> Result<Duration, String> {
    const YEAR: Duration = Duration::from_hours(365 * 24);
    match parse_duration(text, Bare::Seconds)? {
        Duration::ZERO => Err("a duration must be above zero".into()),
        duration if duration > YEAR => Err("a duration must be at most a year".into()),
        duration => Ok(duration),
    }
}

pub fn interval(text: &str) -> Result<Duration, String> {
    let is_long_enough = |interval: &Duration| interval.as_nanos() >= SHORTEST_INTERVAL.into();
    Some(duration(text)?).filter(is_long_enough).ok_or("an interval is at least 1ms".into())
}

/// `10%` or `10`, as a share.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse::<f64>();
    match number {
        Ok(percent) if percent > 0.0 && percent < 1.0 && !text.contains('%') => {
            Err("that could be a share or a percentage; write it with %, such as 10%")
        }
        Ok(percent) if percent.is_finite() && percent >= 0.0 => Ok(percent / 100.0),
        _ => Err("a percentage is a number from zero up, such as 10% or 2.5%"),
    }
}

/// What the first of `endings` that the path has stands for, in any letter case.
pub fn by_ending<T: Copy>(path: &Path, endings: &[(&str, T)]) -> Option<T> {
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    endings.iter().find(|(ending, _)| name.ends_with(ending)).map(|&(_, meaning)| meaning)
}

/// A size, in bytes if it has no unit, as the legacy tools have it.
pub fn bytes(text: &str) -> Result<u64, String> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 > 0 => Ok(size.0),
        _ => Err("a size is a number above zero and a unit, such as 512K or 1.5G".into()),
    }
}

/// A bare number below `LEAST` is too small to be meant as bytes, so it needs a unit.
pub fn size_from<const LEAST: u64>(text: &str) -> Result<u64, String> {
    let (number, size) = (text.trim(), bytes(text)?);
    if size < LEAST && !number.ends_with(char::is_alphabetic) {
        return Err(format!("{number} has no unit; write {number}M for megabytes, or {number}B"));
    }
    Ok(size)
}

pub fn size(text: &str) -> Result<u64, String> {
    size_from::<{ 64 << 10 }>(text)
}

fn within_a_ring(size: u64) -> Result<u32, String> {
    let size = u32::try_from(size).ok().filter(|&size| size <= LARGEST_RING);
    size.ok_or("a ring holds at most 1G".into())
}

pub fn ring_size(text: &str) -> Result<u32, String> {
    within_a_ring(size(text)?)
}

pub fn ring_bytes(text: &str) -> Result<u32, String> {
    within_a_ring(bytes(text)?)
}

pub fn ids(text: &str) -> Result<List<Tid>, String> {
    List::parse(text, |word| word.parse().map(Tid).map_err(|_| "an id is a whole number"))
}

pub fn processes(text: &str) -> Result<List<Process>, String> {
    List::parse(text, |word| match word.bytes().all(|byte| byte.is_ascii_digit()) {
        true => word.parse().map(|id| Process::Id(Tid(id))).map_err(|_| "the id is too large"),
        false => Ok(Process::Name(word.into())),
    })
}

/// As the kernel lists them: `0-3,8`.
pub fn cpus(text: &str) -> Result<List<RangeInclusive<u16>>, String> {
    List::parse(text, |word| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let ends = first.parse().ok().zip(last.parse().ok());
        let range = ends.map(|(first, last)| first..=last).filter(|range| !range.is_empty());
        range.ok_or("CPUs are numbers or rising ranges, such as 0-3,8")
    })
}

/// `all` leaves out pthread, which costs a thousand times more than the calls that it records.
pub fn features(text: &str) -> Result<List<Feature>, String> {
    let all = Feature::ALL.map(|entry| entry.0).into_iter().filter(|&it| it != Feature::Pthread);
    let lists = List::parse(text, |word| match word.eq_ignore_ascii_case("all") {
        true => Ok(Vec::from_iter(all.clone())),
        false => word.parse().map(|one| vec![one]).map_err(|error: String| error + ", all"),
    })?;
    Ok(List(lists.0.concat()))
}

/// `99`, `99Hz` or `1.5kHz`.
pub fn frequency(text: &str) -> Result<u32, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.strip_suffix("hz").unwrap_or(&text);
    let (number, scale) = number.strip_suffix('k').map_or((number, 1.0), |number| (number, 1e3));
    let hz = number.trim().parse::<f64>().ok().map(|number| number * scale);
    let is_valid = |hz: &f64| (1.0..=50_000.0).contains(hz) && (hz - hz.round()).abs() < 1e-6;
    let hz = hz.filter(is_valid).map(|hz| hz.round() as u32);
    hz.ok_or("a frequency is a whole number of Hz, from 1 to 50000")
}

pub fn range(text: &str) -> Result<Range<u64>, &'static str> {
    let ends =
        text.split_once(':').and_then(|(low, high)| Some(hex(low.trim())?..hex(high.trim())?));
    Some(ends.ok_or("a range is LOW:HIGH, in hex")?)
        .filter(|range| !range.is_empty())
        .ok_or("the range is empty: HIGH must be above LOW")
}

pub fn step(text: &str) -> Result<u64, &'static str> {
    Some(hex(text.trim()).ok_or("a step is a number in hex")?)
        .filter(|&step| step > 0)
        .ok_or("the step is zero")
}

pub fn pthread_levels(text: &str) -> Result<List<PthreadLevel>, String> {
    List::parse(text, pthread_level)
}

/// Also takes PTT's spelling, such as `LEVEL_MUTEX_ALL`.
fn pthread_level(text: &str) -> Result<PthreadLevel, String> {
    let text = text.trim().to_ascii_lowercase();
    let name = text.trim_start_matches("level_").trim_end_matches("_all").trim_end_matches("_io");
    if name.starts_with("spin") {
        return Err(
            "pthread_spin_lock starts with a locked instruction, which cannot be probed".into()
        );
    }
    serde_json::from_value(name.into())
        .map_err(|_| "expected thread, mutex, cond, barrier, sem or rwlock".into())
}

pub fn word_size(text: &str) -> Result<WordSize, &'static str> {
    match text.trim() {
        "4" => Ok(WordSize::Four),
        "8" => Ok(WordSize::Eight),
        _ => Err("give 4 for a 32-bit build of TI's reader, or 8 for a 64-bit one"),
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or(text.parse()).map_err(|_| "an address is a port such as 9464, or IP:PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_is_every_feature_but_pthread() {
        let listed = |text| List::all(&[features(text).unwrap()]);
        assert!(!listed("ALL").contains(&Feature::Pthread));
        assert_eq!(listed("sched, all pthread").len(), Feature::ALL.len());
    }
}
