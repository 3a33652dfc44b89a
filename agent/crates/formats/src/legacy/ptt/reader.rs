//! Reads a PTT trace a record at a time, from any part to the last.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use ktrail_trace::Name;

use super::{
    LAST_PART,
    layout::{HEADER_SIZE, LITTLE_ENDIAN, MARK, Record, Width, checksum, number, part_path},
    table::{Event, Inner, MAJOR, MINOR},
};
use crate::known::Known;

#[derive(Debug, thiserror::Error)]
#[error("{file}: offset {offset}: {problem}")]
pub struct Fault {
    pub file: String,
    pub offset: u64,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the file is empty")]
    Empty,
    #[error(transparent)]
    Other(Known),
    #[error("not a PTT file: it does not begin with a pointer size of 4 or 8")]
    NotPtt,
    #[error("not one of ktrail's PTT files; those of the original tracer cannot be decoded")]
    Foreign,
    #[error("the byte order is not little-endian")]
    ByteOrder,
    #[error("wrong version {0}.{1}; this ktrail reads version {MAJOR}.{MINOR}")]
    Version(u32, u32),
    #[error("the clock rate, {0} kHz, is under 1000 kHz")]
    Rate(i32),
    #[error("the header says that this is part {0}")]
    PartNumber(u32),
    #[error("this part is of another trace than the one before it")]
    OtherTrace,
    #[error("the file is cut short in its header")]
    CutHeader,
    #[error("the file is cut short in this record")]
    Cut,
    #[error("unknown trace point {0}")]
    Point(u32),
    #[error("wrong checksum {stored:#010x}; the record's is {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("this part is missing, so part {0} and any after it were not read")]
    Missing(u32),
    #[error("this is part {0}, but its name does not end in -{0:04}.bin, so no other was read")]
    Renamed(u32),
}

impl Problem {
    /// Whether the trace was one that could be read, and has been cut or spoilt since.
    pub fn is_damage(&self) -> bool {
        use Problem::*;
        matches!(
            self,
            Empty | CutHeader | Cut | Point(_) | Checksum { .. } | Missing(_) | Renamed(_)
        )
    }
}

#[derive(Clone, Copy)]
struct Header {
    width: Width,
    minor: u32,
    ticks_per_us: u64,
    part: u32,
    start: u64,
}

impl Header {
    /// A problem comes with its offset.
    fn read(input: &mut impl Read) -> Result<Self, (u64, Problem)> {
        let mut bytes = Vec::new();
        input.take(HEADER_SIZE as u64).read_to_end(&mut bytes).map_err(|e| (0, e.into()))?;
        Known::Ptt.or_unknown(&bytes).map_err(|known| (0, Problem::Other(known)))?;
        let width = match bytes.first() {
            None => return Err((0, Problem::Empty)),
            Some(4) => Width::Bits32,
            Some(8) => Width::Bits64,

            _ => return Err((0, Problem::NotPtt)),
        };
        if bytes.len() < HEADER_SIZE {
            return Err((bytes.len() as u64, Problem::CutHeader));
        }
        let [order, major, minor, khz, part, mark] =
            std::array::from_fn(|i| number(&bytes[1 + 4 * i..][..4]) as u32);
        Err(match () {
            () if mark != MARK && mark != MARK.swap_bytes() => (21, Problem::Foreign),
            () if order != LITTLE_ENDIAN => (1, Problem::ByteOrder),
            () if major != MAJOR => (5, Problem::Version(major, minor)),
            () if khz.cast_signed() < 1000 => (13, Problem::Rate(khz.cast_signed())),
            () if part > LAST_PART + 1 => (17, Problem::PartNumber(part)),
            () => {
                let (ticks_per_us, start) = (u64::from(khz / 1000), number(&bytes[25..]));
                return Ok(Self { width, minor, ticks_per_us, part, start });
            }
        })
    }

    /// Fractions of a MHz are dropped, as PTT drops them.
    fn ns(&self, ticks: u64) -> u64 {
        let ticks = u128::from(ticks.saturating_sub(self.start));
        (ticks * 1000 / u128::from(self.ticks_per_us)).try_into().unwrap_or(u64::MAX)
    }
}

pub struct Reader {
    input: BufReader<File>,
    name: String,
    /// Of the next record.
    offset: u64,
    /// The first that was read, with the number of the present part.
    header: Header,
    prefix: Option<PathBuf>,
    bytes: Vec<u8>,
    /// A minor version other than ours, with where it was first found.
    pub other_minor: Option<Fault>,
}

impl Reader {
    /// Later parts are looked for beside `path`.
    pub fn open(file: File, name: String, path: &Path) -> Result<Self, Fault> {
        let mut input = BufReader::new(file);
        let header = Header::read(&mut input).map_err(|(offset, problem)| Fault {
            file: name.clone(),
            offset,
            problem,
        })?;
        let suffix = part_path(Path::new(""), header.part);
        let prefix = path.as_os_str().as_bytes().strip_suffix(suffix.as_os_str().as_bytes());
        let prefix = prefix.map(|prefix| OsStr::from_bytes(prefix).into());
        let (offset, bytes) = (HEADER_SIZE as u64, Vec::new());
        let mut reader = Self { input, name, offset, header, prefix, bytes, other_minor: None };
        reader.note_minor(header.minor, 9);
        Ok(reader)
    }

    /// None at the end. Nothing can be read after a fault, as records cannot be found again.
    pub fn read(&mut self) -> Result<Option<Record>, Fault> {
        loop {
            let record = self.record().map_err(|problem| self.fault(self.offset, problem))?;
            if record.is_some() || !self.next_part()? {
                return Ok(record);
            }
        }
    }

    fn fault(&self, offset: u64, problem: Problem) -> Fault {
        Fault { file: self.name.clone(), offset, problem }
    }

    fn note_minor(&mut self, minor: u32, offset: u64) {
        if minor != MINOR && self.other_minor.is_none() {
            self.other_minor = Some(self.fault(offset, Problem::Version(MAJOR, minor)));
        }
    }

    fn fill(&mut self, len: usize) -> Result<(), Problem> {
        (&mut self.input).take((len - self.bytes.len()) as u64).read_to_end(&mut self.bytes)?;
        if self.bytes.len() < len { Err(Problem::Cut) } else { Ok(()) }
    }

    fn record(&mut self) -> Result<Option<Record>, Problem> {
        self.bytes.clear();
        match self.fill(4) {
            Err(Problem::Cut) if self.bytes.is_empty() => return Ok(None),
            filled => filled?,
        }
        let (point, header) = (number(&self.bytes) as u32, self.header);
        let event = Event::from_number(point).ok_or(Problem::Point(point))?;
        let len = 4 * header.width.record_words(event);
        self.fill(len)?;
        let (covered, last) = self.bytes.split_at(len - 4);
        let (stored, computed) = (number(last) as u32, checksum(covered));
        if stored != computed && !cfg!(fuzzing) {
            return Err(Problem::Checksum { stored, computed });
        }
        let record = Record::decode(event, header.width, &self.bytes, |ticks| header.ns(ticks));
        if event == Event::Inner(Inner::Start) {
            let (major, minor) = (record.args[0] as u32 / 10_000, record.args[0] as u32 % 10_000);
            if major != MAJOR {
                return Err(Problem::Version(major, minor));
            }
            self.note_minor(minor, self.offset);
        }
        self.offset += len as u64;
        Ok(Some(record))
    }

    fn next_part(&mut self) -> Result<bool, Fault> {
        let part = self.header.part + 1;
        let prefix = match &self.prefix {
            _ if self.header.part == 0 => return Ok(false),
            None => return Err(self.fault(17, Problem::Renamed(self.header.part))),
            Some(prefix) => prefix,
        };
        let path = part_path(prefix, part);
        self.name = Name::from_os(&path).to_string();
        self.input = match File::open(path) {
            Ok(file) => BufReader::new(file),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let later = (part + 1..=LAST_PART).find(|&later| part_path(prefix, later).exists());
                return later
                    .map_or(Ok(false), |later| Err(self.fault(0, Problem::Missing(later))));
            }
            Err(error) => return Err(self.fault(0, error.into())),
        };
        let header =
            Header::read(&mut self.input).map_err(|(at, problem)| self.fault(at, problem))?;
        if header.part != part {
            return Err(self.fault(17, Problem::PartNumber(header.part)));
        }
        if (header.width, header.start) != (self.header.width, self.header.start) {
            return Err(self.fault(0, Problem::OtherTrace));
        }
        self.note_minor(header.minor, 9);
        (self.header.part, self.offset) = (part, HEADER_SIZE as u64);
        Ok(true)
    }
}
