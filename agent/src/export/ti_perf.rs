//! `ktrail export --format ti-perf`.

use std::{io, path::Path};

use anyhow::{Result, ensure};
use ktrail_formats::legacy::ti_perf::{Store, WordSize, Writer, is_log_name};
use ktrail_trace::Name;

use crate::{
    error::Usage,
    input::Trace,
    output::{Folder, Outputs, Spool, is_standard},
    render::units::{bytes, count, counted},
    say,
};

impl Store for &Spool {
    fn append(&mut self, name: &str, bytes: &[u8]) -> io::Result<()> {
        Spool::append(self, name.as_ref(), bytes)
    }
}

pub fn run(mut trace: Trace, word_size: WordSize, path: &Path) -> Result<()> {
    ensure!(!is_standard(path), Usage("ti-perf is a log for each thread; give -o a folder"));
    let (folder, mut outputs) = (Folder::for_outputs(path)?, Outputs::default());
    outputs.retire(&folder, |name| name.to_str().is_some_and(is_log_name))?;
    let spool = outputs.spool(&folder)?;
    let mut writer = Writer::new(&spool, word_size, trace.meta(), trace.selection.clone());
    trace.replay(&mut writer)?;
    let logs = counted(spool.file_count(), "log");
    outputs.commit()?;
    let omitted: Vec<_> =
        writer.omitted.into_iter().map(|(what, n)| format!("{what} ({}), ", count(n))).collect();
    let name = Name::from_os(path);
    say!("ktrail: wrote {} in {logs} to {name}", bytes(spool.bytes()));
    let (suits, other) = match word_size {
        WordSize::Four => ("a 32-bit", "a 64-bit build, as on x86-64, give --word-size 8"),
        WordSize::Eight => ("a 64-bit", "a 32-bit build, as on OMAP, give --word-size 4"),
    };
    say!("ktrail: the logs suit {suits} build of TI's reader; for {other}");
    say!(
        "ktrail: TI PERF could not hold: {}times below 1 us, syscall arguments but for 32 bits of \
         the first, command lines, cgroups, and names beyond their last 20 characters",
        omitted.concat()
    );
    if trace.meta().wall_start_ns == 0 {
        say!("ktrail: the trace has no wall-clock time, so the logs start in 1970");
    }
    trace.warn_of_integrity();
    Ok(())
}
