//! A record as a line for programs to read.

use std::io::{self, Write};

use super::{Field, Record};
use crate::aliases::Aliases;

/// Microseconds, process, thread, event and arguments, with a tab between each two.
pub fn raw(output: &mut impl Write, record: &Record, aliases: &Aliases) -> io::Result<()> {
    let name = |address| aliases.or_address(record.pid, address);
    let Record { ns, pid, thread, event, .. } = *record;
    write!(output, "{}\t{pid}\t{}\t{}", ns / 1000, name(thread), event.name())?;
    for (field, value) in record.values() {
        match field {
            Field::Object | Field::Mutex => write!(output, "\t{}", name(value))?,
            Field::Result => write!(output, "\t{}", value as i32)?,
            _ => write!(output, "\t{value}")?,
        }
    }
    writeln!(output)
}
