//! A kmon log as kmonparse prints it.

use std::io::{self, Write};

use ktrail_formats::legacy::kmon::{self, Record, kind};
use ktrail_trace::{Kind, Meta, Observer, Tracker, ignore_done};

use super::dump::Json;

pub const DEFAULT_SCALE: u64 = 1000;

pub struct Lines {
    /// For standard output and for standard error. The caller empties them.
    pub text: Vec<u8>,
    pub warnings: Vec<u8>,
    /// Nanoseconds in a unit of `ts`; never 0.
    scale: u64,
    /// The first time that is not 0.
    base: u64,
    /// Follows ktrail's added records, if they are to be printed.
    tracker: Option<Tracker>,
}

impl Lines {
    pub fn new(scale: std::num::NonZeroU64, extended: bool) -> Self {
        let (text, tracker) = (b"KMON log v1.0\n".into(), extended.then(Tracker::default));
        Self { text, warnings: Vec::new(), scale: scale.get(), base: 0, tracker }
    }

    /// Adds the whole records at the start of `log`, and returns their size.
    pub fn add(&mut self, log: &[u8]) -> io::Result<usize> {
        let mut size = 0;
        for record in kmon::records(log) {
            size += record.size();
            self.begin_line(&record);
            if self.tracker.is_none() || !self.added_record(&record)? {
                self.original_record(&record);
            }
        }
        Ok(size)
    }

    #[inline(always)]
    fn begin_line(&mut self, record: &Record) {
        let ts = record.ts.0;
        if self.base == 0 {
            self.base = ts;
        }
        if ts < self.base {
            field(&mut self.warnings, b"backward time: base=", self.base);
            field(&mut self.warnings, b" curr=", ts);
            self.warnings.push(b'\n');
        }
        let ns = ts.wrapping_sub(self.base);
        // Dividing by a constant is much quicker.
        let ts = if self.scale == DEFAULT_SCALE { ns / DEFAULT_SCALE } else { ns / self.scale };
        field(&mut self.text, b"cpu=", record.cpu);
        field(&mut self.text, b",ts=", ts);
    }

    #[inline(always)]
    fn original_record(&mut self, record: &Record) {
        let text = &mut self.text;
        match record.original() {
            Some((kind::QUEUE, [id, _], _)) => field(text, b",op=QUE,pid=", id),
            Some((kind::DEQUEUE, [id, _], _)) => field(text, b",op=DEQ,pid=", id),
            Some((kind::SWITCH, [prev, next], _)) => {
                field(text, b",op=SWC,prev=", prev);
                field(text, b",next=", next);
            }
            Some((_, [from, to], _)) => {
                field(text, b",op=WAK,from=", from);
                field(text, b",to=", to);
            }
            None => {
                field(text, b",(unknown record ", record.blob.first().copied().unwrap_or(0));
                text.push(b')');
            }
        }
        text.push(b'\n');
    }

    /// Ends the line and returns true if this is a record of ktrail's own.
    fn added_record(&mut self, record: &Record) -> io::Result<bool> {
        let (Some(tracker), text) = (&mut self.tracker, &mut self.text) else { return Ok(false) };
        match (record.blob, kmon::extended_event(record)) {
            ([kind::META, json @ ..], _) => {
                let Ok(meta) = serde_json::from_slice::<Meta>(json) else { return Ok(false) };
                writeln!(text, ",op=META,{}", serde_json::to_string(&meta)?)?;
                *tracker = Tracker::new(meta);
            }
            ([kind::END], _) => writeln!(text, ",op=END")?,
            ([kind::EVENT, ..], Ok(Some(event))) if event.kind != Kind::Tick => {
                write!(text, ",op={},", event.kind.name().to_ascii_uppercase())?;
                let mut json = Json::new(text);
                ignore_done(tracker.apply(&event, &mut json).and(json.batch_ended(tracker)))?;
            }
            (_, event) => {
                if let Ok(Some(event)) = event {
                    ignore_done(tracker.apply(&event, &mut ()))?;
                }
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[inline(always)]
fn field(text: &mut Vec<u8>, label: &[u8], value: impl itoa::Integer) {
    text.extend_from_slice(label);
    text.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}
