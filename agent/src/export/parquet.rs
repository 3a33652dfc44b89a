//! `ktrail export --format parquet`.

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use anyhow::Result;
use ktrail_analysis::why::Options;
use ktrail_formats::{
    aliases::Aliases,
    parquet::{RequestWriter, Writer},
};
use ktrail_trace::Reach;

use crate::{
    input::Rewindable,
    output::{Folder, Outputs},
};

/// Returns the bytes written.
pub fn write(input: &mut Rewindable, path: &Path, outputs: &mut Outputs) -> Result<u64> {
    let (folder, mut sizes) = (Folder::for_outputs(path)?, Vec::new());
    let mut create = |name: &str| {
        outputs.create_in(&folder, name).inspect(|output| sizes.push(output.written.clone()))
    };
    let mut writer = Writer::new(&mut create, input.trace.meta(), input.trace.selection.clone())?;
    let requests = create("requests.parquet")?;
    let why = input.quiet_twin()?.explain(&Aliases::default(), Options::default())?;
    let (diagnosis, trace) = (why.map(|why| why.diagnosis), &mut input.trace);
    let overlapping = diagnosis.as_ref().map(|it| it.overlapping.clone()).unwrap_or_default();
    let mut requests =
        RequestWriter::new(requests, trace.meta(), trace.selection.clone(), overlapping)?;
    let tracker = trace.replay_beside(Reach::Rest, &mut writer, &mut requests)?;
    writer.finish(&tracker, &trace.integrity, diagnosis.as_ref())?;
    requests.finish()?;
    Ok(sizes.iter().map(|size| size.load(Relaxed)).sum())
}
