//! Parsers for the values of flags.

use std::{
    net::{Ipv4Addr, SocketAddr},
    ops::Range,
    time::Duration,
};

use crate::{
    capture::LARGEST_RING,
    model::{Cpu, PthreadLevel, Tid, hex},
    ui::top::SHORTEST_INTERVAL,
};

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const YEAR: Duration = Duration::from_hours(365 * 24);
    match humantime::parse_duration(text.trim()) {
        Ok(Duration::ZERO) => Err("a duration must be above zero"),
        Ok(duration) if duration > YEAR => Err("a duration must be at most a year"),
        Ok(duration) => Ok(duration),
        Err(_) => Err("a duration is a number and a unit, such as 500ms, 10s or 2m"),
    }
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    let is_long_enough = |interval: &Duration| interval.as_nanos() >= SHORTEST_INTERVAL.into();
    Some(duration(text)?).filter(is_long_enough).ok_or("an interval is at least 1ms")
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    match text.trim().parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 > 0 => Ok(size.0),
        _ => Err("a size is a number of bytes above zero, such as 65536, 512K or 8M"),
    }
}

pub fn ring_size(text: &str) -> Result<u32, &'static str> {
    let size = u32::try_from(size(text)?).ok();
    size.filter(|&size| size <= LARGEST_RING).ok_or("a ring holds at most 1G")
}

pub fn id(text: &str) -> Result<Tid, &'static str> {
    text.trim().parse().map(Tid).map_err(|_| "an id is a whole number")
}

pub fn cpu(text: &str) -> Result<Cpu, &'static str> {
    text.trim().parse().map(Cpu).map_err(|_| "a CPU is a whole number")
}

pub fn frequency(text: &str) -> Result<u32, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|hz| (1..=50_000).contains(hz))
        .ok_or("a frequency is a whole number from 1 to 50000")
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

/// Also takes PTT's spelling, such as `LEVEL_MUTEX_ALL`.
pub fn pthread_level(text: &str) -> Result<PthreadLevel, String> {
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

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let on_loopback = port.parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback.or(text.parse()).map_err(|_| "an address is a port such as 9464, or IP:PORT")
}
