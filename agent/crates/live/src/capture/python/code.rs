//! The names and lines of one code object.

use ktrail_common::python::{self, CodeRecord, CodeStart, Fingerprint, Part, Span};
use ktrail_trace::Name;

use super::{Lines, ProcessMemory};

/// A larger part is taken for corrupt.
const LONGEST_STRING: u32 = 4096;
const LONGEST_LINE_TABLE: u32 = 1 << 20;

#[derive(Debug)]
pub struct Code {
    pub function: Name,
    pub file: Name,
    pub start: CodeStart,
    /// None if the table could not be read.
    pub lines: Option<Lines>,
}

impl Code {
    /// `rest` is what follows the record.
    pub fn copied(record: &CodeRecord, rest: &[u8]) -> Option<Self> {
        let [name, file, table] = record.spans;
        let table = rest.get(..table.len as usize).filter(|_| table.width != 0);
        Some(Self {
            function: text(name, record.name.get(..name.len as usize)?)?,
            file: text(file, record.file.get(..file.len as usize)?)?,
            start: record.start,
            lines: table.map(|table| Lines::decode(record.minor as u16, record.start.line, table)),
        })
    }

    /// None unless the object is still the one that had this `fingerprint`.
    pub fn read(
        memory: &impl ProcessMemory,
        code: python::Code,
        fingerprint: Fingerprint,
    ) -> Option<Self> {
        let read = |part, longest| {
            let span = code.span(memory, part).filter(|span| span.len <= longest)?;
            let mut bytes = vec![0; span.len as usize];
            memory.fill(span.address, &mut bytes).then_some((span, bytes))
        };
        let string = |part| read(part, LONGEST_STRING).and_then(|(span, bytes)| text(span, &bytes));
        let (function, file, start) =
            (string(Part::Name)?, string(Part::File)?, code.start(memory)?);
        let table = read(Part::LineTable, LONGEST_LINE_TABLE);
        let lines = table.map(|(_, table)| Lines::decode(code.layout.minor, start.line, &table));
        let is_same = fingerprint.matches(fingerprint_of(memory, code));
        is_same.then_some(Self { function, file, start, lines })
    }

    /// An estimate of its memory.
    pub fn bytes(&self) -> usize {
        let names = self.function.bytes().len() + self.file.bytes().len();
        2 * size_of::<Self>() + names + self.lines.as_ref().map_or(0, Lines::bytes)
    }
}

pub fn fingerprint_of(memory: &impl ProcessMemory, code: python::Code) -> Fingerprint {
    code.fingerprint(memory, |part| code.part_print(memory, part))
}

/// As UTF-8. Python keeps a path's byte that is not valid there as a surrogate, which becomes that
/// byte again.
fn text(span: Span, bytes: &[u8]) -> Option<Name> {
    let width = Some(span.width as usize).filter(|width| matches!(width, 1 | 2 | 4))?;
    let mut text = Vec::with_capacity(bytes.len());
    for unit in bytes.chunks_exact(width) {
        match unit.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte)) {
            escaped @ 0xdc80..=0xdcff => text.push(escaped as u8),
            point => {
                let letter = char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER);
                text.extend(letter.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    }
    Some(Name::new(text))
}
