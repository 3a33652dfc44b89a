//! The flags that the commands which give a profile share.

use std::{ffi::OsString, ops::Range};

use anyhow::{Result, ensure};
use ktrail_analysis::profile::Profile;
use ktrail_trace::Meta;

use crate::{
    cli::values,
    error::Usage,
    output::profile_files::{Format, Histogram},
};

#[derive(clap::Args)]
pub struct WeightArgs {
    /// Weigh waiting too, not only time on a CPU
    #[arg(long)]
    pub wall: bool,
    /// Weigh only time on a CPU, though the trace was made with --wall
    #[arg(long, conflicts_with = "wall")]
    on_cpu: bool,
}

impl WeightArgs {
    pub fn profile(&self, meta: &Meta) -> Result<Profile> {
        let wall = self.wall
            || !self.on_cpu
                && (meta.features.wall || meta.features.stacks && meta.features.frequency == 0);
        ensure!(
            wall || meta.features.frequency > 0,
            "the trace has no samples; make it with `ktrail profile` or -e samples"
        );
        ensure!(
            !wall || meta.features.stacks,
            "the trace has no stacks of waiting threads; make it with `ktrail profile --wall` or -e samples,stacks"
        );
        Ok(Profile::new(meta, wall))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "For ozone and gmon")]
pub struct HistogramArgs {
    /// The executable or library, by its path or file name [default: the main executable]
    #[arg(long, value_name = "FILE")]
    object: Option<OsString>,
    /// Link-time addresses, in hex [default: the object's code]
    #[arg(long, value_name = "LOW:HIGH", value_parser = values::range)]
    pub range: Option<Range<u64>>,
    /// Bytes in each of ozone's buckets, in hex [default: 10]
    #[arg(long, value_name = "N", value_parser = values::step)]
    pub step: Option<u64>,
}

impl HistogramArgs {
    pub fn for_format(self, format: Option<Format>) -> Result<Histogram> {
        let is_histogram = matches!(format, Some(Format::Ozone | Format::Gmon));
        ensure!(
            is_histogram || self.object.is_none() && self.range.is_none(),
            Usage("--object and --range need --format ozone or gmon")
        );
        ensure!(
            format == Some(Format::Ozone) || self.step.is_none(),
            Usage("--step needs --format ozone")
        );
        Ok(Histogram { object: self.object, range: self.range, step: self.step })
    }
}
