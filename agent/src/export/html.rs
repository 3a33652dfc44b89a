//! `ktrail export --format html`.

use std::{io::Write, panic, path::Path, thread};

use anyhow::Result;
use ktrail_analysis::{report::tables, why::Options};
use ktrail_formats::aliases::Aliases;

use crate::{input::Rewindable, output::Outputs, render::html};

/// Returns the bytes written.
pub fn write(
    input: &mut Rewindable,
    aliases: &Aliases,
    path: &Path,
    outputs: &mut Outputs,
) -> Result<u64> {
    let (mut output, mut twin) = (outputs.create(path)?, input.quiet_twin()?);
    let (tables, why) = thread::scope(|threads| {
        let options = Options { timelines: true, ..Options::default() };
        let why = threads.spawn(move || twin.explain(aliases, options));
        let tables = tables::run(&mut input.trace, &|pid, lock| aliases.name(pid, lock));
        (tables, why.join().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    });
    let (tables, why) = (tables?, why?.ok_or_else(|| input.trace.no_thread_chosen())?);
    let page = html::of_trace(input.trace.meta(), &why, &tables);
    output.write_all(page.as_bytes())?;
    Ok(page.len() as u64)
}
