//! `ktrail export --format parquet`.

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use anyhow::Result;
use ktrail_formats::parquet::Writer;

use crate::{
    input::Trace,
    output::{Folder, Outputs},
};

/// Returns the bytes written.
pub fn write(trace: &mut Trace, path: &Path, outputs: &mut Outputs) -> Result<u64> {
    let (folder, mut sizes) = (Folder::for_outputs(path)?, Vec::new());
    let create = |name: &str| {
        outputs.create_in(&folder, name).inspect(|output| sizes.push(output.written.clone()))
    };
    let mut writer = Writer::new(create, trace.meta(), trace.selection.clone())?;
    let tracker = trace.replay(&mut writer)?;
    writer.finish(&tracker, &trace.integrity)?;
    Ok(sizes.iter().map(|size| size.load(Relaxed)).sum())
}
