//! Records as TI's reader prints them: CSV, or debug text.

use std::{
    fmt::{Display, from_fn},
    io::{self, Write},
};

use super::{
    MICROS,
    location::Location,
    record::{Header, Module, Record, boundary},
};

const COLUMNS: &str = "time,PID,handle,name,domAD,domVD,domID,domAE,domVE,domIE,type,operation";
/// With their bits, in the order of the columns.
const DOMAINS: [(&str, u32); 6] =
    [("AD", 16), ("VD", 18), ("ID", 20), ("AE", 17), ("VE", 19), ("IE", 21)];
/// An event is padded to this many columns before its location.
const EVENT_COLUMNS: usize = 8;

/// C's `%g` with this many significant digits.
pub fn general(value: f64, digits: usize) -> String {
    let trim = |number: &str| match number.contains('.') {
        true => number.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => number.to_owned(),
    };
    let scientific = format!("{value:.*e}", digits - 1);
    let parts = scientific.split_once('e');
    match parts.and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?))) {
        Some((_, exponent)) if (-4..digits as i32).contains(&exponent) => {
            trim(&format!("{value:.*}", (digits as i32 - 1 - exponent) as usize))
        }
        Some((mantissa, exponent)) => format!("{}e{exponent:+03}", trim(mantissa)),
        None if value.is_nan() && value.is_sign_negative() => "-nan".into(),
        None => scientific.to_lowercase(),
    }
}

/// Prints one log.
pub struct Printer {
    csv: bool,
    /// What stands between each line's time and its event.
    prefix: String,
    location: Option<Location>,
    event: Vec<u8>,
}

impl Printer {
    /// Prints the opening lines. `handle` tells this log from others.
    pub fn start(
        header: &Header,
        handle: u32,
        csv: bool,
        output: &mut impl Write,
    ) -> io::Result<Self> {
        let (pid, id, module) = (header.pid as i32, header.id, Module::new(header.kind));
        let domains =
            DOMAINS.map(|(name, bit)| if header.kind >> bit & 1 != 0 { name } else { "" });
        let prefix = if csv {
            writeln!(output, "{COLUMNS}")?;
            format!(",{pid},{handle:08x},{id},{},{module},", domains.join(","))
        } else {
            let named = domains.iter().filter(|name| !name.is_empty());
            let domains: String = named.flat_map(|name| ["+", name]).collect();
            format!("> {{{pid}-{handle:08x}, name: {id}, domain: {domains}, module: {module}}} ")
        };
        let mut printer = Self { csv, prefix, location: None, event: b"Create".into() };
        printer.line(header.start, output).map(|()| printer)
    }

    pub fn record(&mut self, now: u64, record: &Record, output: &mut impl Write) -> io::Result<()> {
        match record {
            Record::Unassigned => {}
            Record::Location(location) => self.location = Some(*location),
            _ => {
                describe(record, self.csv, &mut self.event).and_then(|()| self.line(now, output))?
            }
        }
        Ok(())
    }

    /// Marks the next line as one that the file lacks.
    pub fn mark_missing(&mut self) {
        self.location = Some(Location::new(b"end_of_input", 0, b"incomplete_log"));
    }

    fn line(&mut self, now: u64, output: &mut impl Write) -> io::Result<()> {
        let opening = if self.csv { "" } else { "<" };
        write!(output, "{opening}{}.{:06}{}", now / MICROS, now % MICROS, self.prefix)?;
        output.write_all(&self.event)?;
        match self.location.take() {
            Some(Location { file, line, function }) if self.csv => {
                let commas = self.event.iter().filter(|&&byte| byte == b',').count();
                write!(output, "{:,<1$}{file},{line},{function}", "", EVENT_COLUMNS - commas)?;
            }
            Some(Location { file, line, function }) => {
                write!(output, " in {file}:line {line}:{function}()")?;
            }
            None => {}
        }
        self.event.clear();
        output.write_all(b"\n")
    }
}

fn describe(record: &Record, csv: bool, text: &mut Vec<u8>) -> io::Result<()> {
    macro_rules! either {
        ($csv:literal, $debug:literal) => {
            if csv { write!(text, $csv) } else { write!(text, $debug) }
        };
    }
    match *record {
        Record::Unassigned | Record::Location(_) => Ok(()),
        Record::Done => write!(text, "Done"),
        Record::Boundary(value) => {
            let state = if value & boundary::COMPLETED == 0 { "started" } else { "completed" };
            let phase = ["NONE", "Setup", "Cleanup", "Steady"][value as usize & 3];
            either!("Boundary,{value:#x},{state} {phase}", "Boundary({value:#x} = {state} {phase})")
        }
        Record::Thread { tid, name } => {
            either!("Thread,{tid},{name}", "Thread(pid={tid} name={name})")
        }
        Record::Log(a, b, c) => either!("Log,{a:#x},{b:#x},{c:#x}", "Log({a:#x}, {b:#x}, {c:#x})"),
        Record::SyncAv { operation, audio, video } => {
            let [audio, video] = [audio, video].map(|time| general(time.into(), 6));
            let op = ["none", "drop_video_frame"].get(operation as usize).unwrap_or(&"INVALID");
            either!(
                "SyncAV,{audio},{video},{op}",
                "SyncAV(audioTS={audio} videoTS={video} op={op})"
            )
        }
        Record::Command { direction, module, command, argument } => {
            let (verb, name) =
                (direction.name(), if command == 0 { "Status" } else { "<unknown>" });
            let end = if direction.is_outward() { "to" } else { "from" };
            either!(
                "Command,{verb},{module},{command:#x},{argument:#x},{name}",
                "Command({verb} {end}={module} cmd={command:#x}({argument:#x}) = {name})"
            )
        }
        Record::Buffer(buffer) => {
            let (verb, noun, size) = (buffer.route.verb(), buffer.noun(), buffer.size);
            either!("Buffer,{verb},{noun}", "Buffer({verb} {noun}")?;
            for (end, module) in buffer.route.ends() {
                match module {
                    Some(module) => either!(",{module}", " {end}={module}")?,
                    None => either!(",", "")?,
                }
            }
            either!(",{size:#x}", " size={size:#x}")?;
            for address in [buffer.address].into_iter().chain(buffer.second) {
                either!(",{address:#x}", " addr={address:#x}")?;
            }
            either!("", ")")
        }
    }
}

/// A figure of the realtime report.
pub fn figure(value: f64) -> impl Display {
    from_fn(move |f| f.write_str(&general(value, 3)))
}
