//! `ktrail legacy perf-reader`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use ktrail_formats::{
    known::Known,
    legacy::ti_perf::{Destination, Fault, Header, Printer, Reader, Realtime, Record, Settings},
};
use ktrail_trace::Name;

use crate::{input, say};

const SETTINGS: &str = "perf.ini";
pub fn run(files: &[PathBuf]) -> Result<ExitCode> {
    let mut replay = Replay { settings: settings().context(SETTINGS)?, logs: 0 };
    let mut status = ExitCode::SUCCESS;
    for path in files {
        let (file, name) = match input::open_file(path) {
            Ok(opened) => opened,
            Err(error) => {
                let Some(errno) = error.downcast_ref().and_then(io::Error::raw_os_error) else {
                    return Err(error);
                };
                say!("Could not open log file {}: {errno}", Name::from_os(path));
                continue;
            }
        };
        let failure = match recognise(file) {
            Err(error) => error,
            Ok(input) => match replay.file(Reader::new(input))? {
                None | Some(Fault::Unfinished) => continue,
                Some(fault @ (Fault::NoHeader(_) | Fault::Io(_))) => fault.into(),
                Some(cut) => {
                    say!("ktrail: warning: {name}: {cut}");
                    continue;
                }
            },
        };
        say!("ktrail: {name}: {failure}");
        status = ExitCode::FAILURE;
    }
    Ok(status)
}

fn settings() -> io::Result<Settings> {
    let (settings, complaints) = match File::open(SETTINGS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Settings::default()),
        file => Settings::read(file?)?,
    };
    for complaint in complaints {
        say!("warning: incorrect line in configuration file: {SETTINGS} {complaint}");
    }
    Ok(settings)
}

fn recognise(file: File) -> Result<impl BufRead> {
    let start = Known::start(&file)?;
    Known::TiPerf.or_unknown(&start)?;
    Ok(BufReader::new(io::Cursor::new(start).chain(file)))
}

struct Replay {
    settings: Settings,
    /// The count so far is the latest log's handle.
    logs: u32,
}

type Sink = BufWriter<Box<dyn Write>>;

impl Replay {
    /// Returns what was wrong with the input, if anything. Only output can fail.
    fn file(&mut self, mut reader: Reader<impl BufRead>) -> Result<Option<Fault>> {
        loop {
            let fault = match reader.header() {
                Ok(None) => return Ok(None),
                Ok(Some(header)) => self.log(&header, &mut reader)?,
                Err(fault) => Some(fault),
            };
            if fault.is_some() {
                return Ok(fault);
            }
        }
    }

    fn log(&mut self, header: &Header, reader: &mut Reader<impl BufRead>) -> Result<Option<Fault>> {
        self.logs = self.logs.wrapping_add(1);
        let Settings { csv, replay_file, realtime, rt_file, analysis } = &self.settings;
        let mut realtime = Realtime::new(header, *analysis).filter(|_| *realtime);
        let mut lines = self.open(replay_file, header, &Destination::Stdout);
        // Where the two share a destination, they keep their order.
        let is_apart = realtime.is_some() && rt_file != replay_file;
        let mut report = is_apart.then(|| self.open(rt_file, header, &Destination::Stderr));
        let mut printer = Printer::start(header, self.logs, *csv, &mut lines)?;
        loop {
            let read = reader.record();
            let record =
                *read.as_ref().inspect_err(|_| printer.mark_missing()).unwrap_or(&Record::Done);
            printer.record(reader.now(), &record, &mut lines)?;
            if let Some(realtime) = &mut realtime {
                realtime.record(reader.now(), &record, report.as_mut().unwrap_or(&mut lines))?;
            }
            if record == Record::Done {
                lines.flush()?;
                let fault = read.err().inspect(|_| say!("Incomplete log ended..."));
                report.iter_mut().try_for_each(Write::flush)?;
                return Ok(fault);
            }
        }
    }

    fn open(&self, to: &Destination, header: &Header, fallback: &Destination) -> Sink {
        BufWriter::new(match to {
            Destination::Nowhere => Box::new(io::sink()),
            Destination::Stdout => Box::new(io::stdout()),
            Destination::Stderr => Box::new(io::stderr()),
            Destination::Files(base) => {
                let id = header.id.to_string().replace('/', "_");
                let path = format!("{base}-{:05}-{:08x}-{id}.log", header.pid, self.logs);
                let mut options = File::options();
                options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
                match options.open(&path) {
                    Ok(file) => Box::new(file),
                    Err(error) => {
                        say!("ktrail: warning: cannot open {}: {error}", Name::new(path));
                        return self.open(fallback, header, fallback);
                    }
                }
            }
        })
    }
}
