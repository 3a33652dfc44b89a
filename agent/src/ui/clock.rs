//! Times in a trace, as offsets from its start or as the time of day.

use std::str::FromStr;

use jiff::{Timestamp, civil, tz::TimeZone};

use crate::model::{Meta, SECOND, Time};

#[derive(Clone)]
pub struct Clock {
    start: Time,
    /// When the trace started, if times are shown by the wall clock.
    wall: Option<(Timestamp, TimeZone)>,
}

const NO_WALL_CLOCK: &str = "this trace has no wall-clock times";

fn wall_start(meta: &Meta) -> Result<Timestamp, &'static str> {
    let start = Timestamp::from_nanosecond(meta.wall_start_ns.into()).ok();
    start.filter(|_| meta.wall_start_ns != 0).ok_or(NO_WALL_CLOCK)
}

/// When the trace started, in the local time zone.
pub fn started(meta: &Meta) -> Option<String> {
    let start = wall_start(meta).ok()?.to_zoned_datetime(TimeZone::system());
    Some(start.strftime("%Y-%m-%d %H:%M:%S%.3f %:z").to_string())
}

impl Clock {
    pub fn offsets(meta: &Meta) -> Self {
        Self { start: meta.start, wall: None }
    }

    pub fn wall(meta: &Meta) -> Result<Self, &'static str> {
        Ok(Self { start: meta.start, wall: Some((wall_start(meta)?, TimeZone::system())) })
    }

    /// The same kind of clock, for a capture that has started since this one was made.
    pub fn starting(self, meta: &Meta) -> Self {
        self.wall.and_then(|_| Self::wall(meta).ok()).unwrap_or(Self::offsets(meta))
    }

    pub fn text(&self, at: Time) -> String {
        let mut text = String::new();
        self.write(&mut text, at);
        text.trim_start().to_owned()
    }

    /// Appends `at` to the microsecond, in a fixed width.
    pub fn write(&self, line: &mut String, at: Time) {
        let mut ns = at.since(self.start);
        if let Some((start, zone)) = &self.wall {
            let at =
                start.checked_add(std::time::Duration::from_nanos(ns)).unwrap_or(Timestamp::MAX);
            let time = zone.to_datetime(at).time();
            for (part, separator) in [(time.hour(), ":"), (time.minute(), ":"), (time.second(), "")]
            {
                pad(line, part as u64, 2, '0');
                *line += separator;
            }
            ns = time.subsec_nanosecond() as u64;
        } else {
            pad(line, ns / SECOND, 4, ' ');
        }
        line.push('.');
        pad(line, ns % SECOND / 1000, 6, '0');
    }
}

/// Appends a number, right-aligned. `write!` takes several times as long.
pub fn pad(line: &mut String, value: u64, width: usize, fill: char) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    line.extend(std::iter::repeat_n(fill, width.saturating_sub(digits.len())));
    *line += digits;
}

/// A moment as a user gives it.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Offset(u64),
    Absolute(Timestamp),
    /// Local time, on the day that puts it nearest to the start of the trace or after it.
    TimeOfDay(civil::Time),
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let local =
            || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
        let offset = || u64::try_from(humantime::parse_duration(text).ok()?.as_nanos()).ok();
        let moment = if text.contains(':') {
            let absolute = text.parse().ok().or_else(|| Some(local()?.timestamp()));
            absolute.map(Self::Absolute).or_else(|| text.parse().ok().map(Self::TimeOfDay))
        } else {
            offset().map(Self::Offset)
        };
        moment.ok_or(
            "give an offset such as 1.5s, or a time such as 14:03:27.5 or 2026-01-31T14:03:27Z",
        )
    }
}

impl Moment {
    pub fn resolve(self, meta: &Meta) -> Result<Time, &'static str> {
        let at = match self {
            Self::Offset(ns) => return Ok(meta.start.plus(ns)),
            Self::Absolute(at) => at,
            Self::TimeOfDay(time) => {
                let start = wall_start(meta)?.to_zoned_datetime(TimeZone::system());
                // A time shortly before the start means the start, not the next day.
                let earliest = start.saturating_sub(jiff::SignedDuration::from_hours(6));
                let days = [Ok(earliest.date()), earliest.date().tomorrow()].into_iter().flatten();
                let mut times = days
                    .flat_map(|day| day.to_datetime(time).to_zoned_datetime(TimeZone::system()));
                times.find(|at| *at >= earliest).ok_or(NO_WALL_CLOCK)?.timestamp()
            }
        };
        let offset = at.as_nanosecond() - wall_start(meta)?.as_nanosecond();
        Ok(Time((i128::from(meta.start.0) + offset).clamp(0, u64::MAX.into()) as u64))
    }
}
