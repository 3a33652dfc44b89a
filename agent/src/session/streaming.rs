//! Hands a live capture to a printer as it comes, and keeps its trace if that is wanted.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use ktrail_trace::{Integrity, Meta, Observer, Selected, Selection, replay};

use super::{Feed, Session};
use crate::{
    output::{
        Outputs,
        rotation::{Parts, Rotation},
    },
    render::integrity,
    say,
};

/// The file at `path` gets all that is recorded, whatever `selection` leaves out of the print.
pub fn run(
    session: Session,
    path: Option<&Path>,
    selection: Selection,
    printer: impl FnOnce(&Meta) -> Box<dyn Observer> + Send + 'static,
) -> Result<ExitCode> {
    let mut outputs = Outputs::default();
    let output = path.map(|path| outputs.create_binary(path)).transpose()?;
    let consume = move |feed: &mut Feed| {
        let meta = feed.source.meta();
        let open =
            |output| Parts::new(output, outputs, PathBuf::new(), Rotation::default(), meta, &[]);
        let (mut file, mut printer) = (output.map(open).transpose()?, printer(meta));
        let mut observers = (Selected::new(selection, &mut *printer), &mut file);
        let replayed = replay(&mut *feed.source, &mut observers);
        // The file is completed even if the printer has failed, as it does on a closed pipe.
        if let Some(file) = file {
            file.finish()?.1.commit()?;
        }
        Ok(replayed?.integrity())
    };
    session.run(consume, |found: Integrity| {
        if found.lost() != Some(0) {
            say!("ktrail: warning: {}", integrity::text(&found));
        }
        Ok(())
    })
}
