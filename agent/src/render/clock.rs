//! Times in a trace, as offsets from its start or as the time of day.

use std::str::FromStr;

use jiff::{Timestamp, civil, tz::TimeZone};
use ktrail_trace::{Bare, Meta, SECOND, Time, parse_duration};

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
                digits(line, part as u64, 2);
                *line += separator;
            }
            ns = time.subsec_nanosecond() as u64;
        } else {
            pad(line, ns / SECOND, 4);
        }
        line.push('.');
        digits(line, ns % SECOND / 1000, 6);
    }
}

/// Appends a number, right-aligned. `write!` takes several times as long.
#[inline(always)]
pub fn pad(line: &mut String, value: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    (digits.len()..width).for_each(|_| line.push(' '));
    *line += digits;
}

/// Appends a number that has at most `count` digits, with zeroes before it to make that many.
#[inline(always)]
pub fn digits(line: &mut String, value: u64, count: u32) {
    *line += &itoa::Buffer::new().format(10u64.pow(count) + value)[1..];
}

/// A moment as a user gives it.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Offset(u64),
    Absolute(Timestamp),
    /// Local time, on the day that puts it nearest to the start of the trace or after it.
    TimeOfDay(civil::Time),
    /// A time of day that a stopwatch might show as well, such as `01:30` or `00:00:05`. With the
    /// offset, in seconds, that it would be there.
    Doubtful(civil::Time, f64),
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if !text.contains(':') {
            return Ok(Self::Offset(parse_duration(text, Bare::Seconds)?.as_nanos() as u64));
        }
        let local =
            || text.parse::<civil::DateTime>().ok()?.to_zoned_datetime(TimeZone::system()).ok();
        if let Some(at) = text.parse().ok().or_else(|| Some(local()?.timestamp())) {
            return Ok(Self::Absolute(at));
        }
        let padding = if text.find(':') == Some(1) { "0" } else { "" };
        let time: civil::Time = format!("{padding}{text}").parse().map_err(
            |_| "give an offset such as 1.5s, or a time such as 14:03:27.5 or 2026-01-31T14:03:27Z",
        )?;
        let [hour, minute, second] = [time.hour(), time.minute(), time.second()].map(f64::from);
        let fraction = f64::from(time.subsec_nanosecond()) / 1e9;
        Ok(match text.matches(':').count() {
            1 => Self::Doubtful(time, hour * 60.0 + minute),
            _ if time.hour() == 0 => Self::Doubtful(time, minute * 60.0 + second + fraction),
            _ => Self::TimeOfDay(time),
        })
    }
}

impl Moment {
    pub fn resolve(self, meta: &Meta) -> Result<Time, String> {
        self.require_plausible(meta, Time::MAX)?;
        let offset = self.offset(meta)?;
        Ok(Time((i128::from(meta.start.0) + offset).clamp(0, u64::MAX.into()) as u64))
    }

    /// A doubtful time is taken for a time of day only within a minute of the trace.
    pub fn require_plausible(self, meta: &Meta, end: Time) -> Result<(), String> {
        const MARGIN: i128 = 60 * SECOND as i128;
        let Self::Doubtful(time, seconds) = self else { return Ok(()) };
        let near = -MARGIN..=i128::from(end.since(meta.start)) + MARGIN;
        if self.offset(meta).is_ok_and(|offset| near.contains(&offset)) {
            return Ok(());
        }
        let start = started(meta).map(|start| format!(", which starts at {start}"));
        Err(format!(
            "{time} is read as a time of day, and is not in the trace{}; \
             write {seconds}s for an offset, or give the date too",
            start.unwrap_or_default()
        ))
    }

    /// Nanoseconds from the start of the trace.
    fn offset(self, meta: &Meta) -> Result<i128, &'static str> {
        let at = match self {
            Self::Offset(ns) => return Ok(ns.into()),
            Self::Absolute(at) => at,
            Self::TimeOfDay(time) | Self::Doubtful(time, _) => {
                let start = wall_start(meta)?.to_zoned_datetime(TimeZone::system());
                // A time shortly before the start means the start, not the next day.
                let earliest = start.saturating_sub(jiff::SignedDuration::from_hours(6));
                let days = [Ok(earliest.date()), earliest.date().tomorrow()].into_iter().flatten();
                let mut times = days
                    .flat_map(|day| day.to_datetime(time).to_zoned_datetime(TimeZone::system()));
                times.find(|at| *at >= earliest).ok_or(NO_WALL_CLOCK)?.timestamp()
            }
        };
        Ok(at.as_nanosecond() - wall_start(meta)?.as_nanosecond())
    }
}
