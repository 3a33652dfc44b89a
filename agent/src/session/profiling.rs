//! Takes a profile of a live capture, and writes its file.

use std::{path::PathBuf, process::ExitCode, sync::atomic::Ordering::Relaxed};

use anyhow::Result;
use ktrail_analysis::{profile::Profile, report::profile::Stacks};
use ktrail_trace::{Tracker, replay, store};

use crate::{
    output::{
        Outputs, Publisher,
        profile_files::{self, Histogram},
    },
    render::units::bytes,
    say,
    session::{
        Feed, Session,
        recording::{self, Progress},
    },
};

/// Where a profile is saved.
pub struct File {
    pub path: PathBuf,
    /// None for a trace.
    pub format: Option<profile_files::Format>,
    pub histogram: Histogram,
}

pub fn run(
    mut session: Session,
    file: Option<File>,
    print: impl FnOnce(&Stacks) -> Result<()>,
) -> Result<ExitCode> {
    let format = file.as_ref().and_then(|file| file.format);
    let create = if format.is_some_and(profile_files::Format::is_text) {
        Outputs::create
    } else {
        Outputs::create_binary
    };
    let mut outputs = Outputs::default();
    let mut output = file.as_ref().map(|file| create(&mut outputs, &file.path)).transpose()?;
    let written = output.as_ref().map(|output| (output.name.clone(), output.written.clone()));
    let (trace, progress) = (output.take_if(|_| format.is_none()), Progress::default());
    session.status =
        Some(Box::new(recording::status(progress.clone(), written.clone().unwrap_or_default().1)));

    let consume = move |feed: &mut Feed| {
        let mut profile = Profile::new(feed.source.meta(), feed.source.meta().features.wall);
        let Some(trace) = trace else {
            let tracker = replay(&mut *feed.source, &mut (&mut profile, progress))?;
            return Ok((profile, tracker, outputs));
        };
        // Part of a trace is of use, so it takes its name early. Part of any other file is not.
        let written = trace.written.clone();
        let mut writer = store::Writer::new(trace, feed.source.meta())?;
        let mut publisher = Publisher::new(outputs, written);
        let mut observers = ((&mut writer, &mut publisher), (&mut profile, progress));
        let tracker = replay(&mut *feed.source, &mut observers)?;
        writer.finish()?;
        Ok((profile, tracker, publisher.outputs))
    };
    session.run(consume, |(profile, tracker, mut outputs): (Profile, Tracker, Outputs)| {
        let stacks =
            Stacks { profile: &profile, symbols: &tracker.symbols, integrity: tracker.integrity() };
        let saved = output.zip(format).zip(file).map_or(Ok(()), |((output, format), file)| {
            profile_files::write(output, format, &file.histogram, &stacks, &tracker)
        });
        let saved = saved.and_then(|()| Ok(outputs.commit()?));
        // The run cannot be had again, so the report is printed even if the file has failed.
        saved.and(print(&stacks))?;
        written
            .iter()
            .for_each(|(name, size)| say!("ktrail: wrote {} to {name}", bytes(size.load(Relaxed))));
        Ok(())
    })
}
