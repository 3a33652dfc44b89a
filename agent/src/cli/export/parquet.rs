//! `ktrail export --format parquet`.

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use anyhow::Result;

use crate::{
    cli::{
        input::Trace,
        output::{Output, Placed, create_folder},
    },
    formats::parquet::Writer,
};

/// Returns the bytes written. A file without its footer spoils every query that matches it, so a
/// failure leaves the folder's files as they were.
pub fn write(trace: &mut Trace, folder: &Path) -> Result<u64> {
    create_folder(folder)?;
    let (mut placed, mut sizes) = (Vec::new(), Vec::new());
    let create = |name: &str| {
        let mut output = Output::create_binary(&folder.join(name))?;
        placed.extend(output.placed.take());
        sizes.push(output.written.clone());
        anyhow::Ok(output)
    };
    let written =
        Writer::new(create, trace.meta(), trace.selection.clone()).and_then(|mut writer| {
            let tracker = trace.replay(&mut writer)?;
            let lost = (trace.format != "kmon").then_some(trace.lost.total());
            Ok(writer.finish(&tracker, lost, trace.source.faults().is_empty())?)
        });
    written.inspect_err(|_| placed.into_iter().for_each(Placed::undo))?;
    Ok(sizes.iter().map(|size| size.load(Relaxed)).sum())
}
