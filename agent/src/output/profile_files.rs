//! The files that a profile can be written as, by `profile` or `export`.

use std::{
    ffi::OsString,
    io::{BufWriter, Write},
    ops::Range,
    os::unix::ffi::OsStrExt,
};

use anyhow::{Context, Result, ensure};
use ktrail_analysis::report::profile::Stacks;
use ktrail_formats::{
    folded,
    legacy::{gmon, ozone},
    pprof,
};
use ktrail_trace::{Ending, Name, Object, ObjectId, SECOND, Tracker};

use super::Output;
use crate::render::{grid::cut, integrity, overview, report::profile::heading};

const USUAL_STEP: u64 = 0x10;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Ozone,
    Gmon,
    Pprof,
    Folded,
    Flamegraph,
}

impl Format {
    pub fn is_text(self) -> bool {
        !matches!(self, Self::Gmon | Self::Pprof)
    }
}

/// Which addresses OZONE's and gprof's histograms cover. What is not given has its default.
pub struct Histogram {
    pub object: Option<OsString>,
    pub range: Option<Range<u64>>,
    pub step: Option<u64>,
}

impl Histogram {
    /// The latest object of that name.
    fn object<'a>(&self, stacks: &Stacks<'a>) -> Result<(ObjectId, &'a Object)> {
        let main = stacks.profile.main.as_ref().map(|main| main.1.exe.clone());
        let given = self.object.as_ref().map(|path| Name::new(path.as_bytes()));
        let real = self
            .object
            .as_ref()
            .and_then(|path| std::fs::canonicalize(path).ok())
            .map(|path| Name::new(path.as_os_str().as_bytes()));
        let wanted =
            given.or(main).context("the trace has no main executable; choose one with --object")?;
        let objects = stacks.symbols.objects.iter().map(|(&id, object)| (id, &**object));
        let matches = |object: &Object| {
            object.path == wanted
                || object.file_name() == wanted
                || Some(&object.path) == real.as_ref()
        };
        let found = objects
            .filter(|entry| matches(entry.1))
            .max_by_key(|entry| (!entry.1.text.is_empty(), entry.0));
        found.with_context(|| {
            format!("the trace has no object {wanted}; `report profile --by module` lists them")
        })
    }
}

pub fn write(
    output: Output,
    format: Format,
    args: &Histogram,
    stacks: &Stacks,
    tracker: &Tracker,
) -> Result<()> {
    let (Stacks { profile, symbols, integrity }, mut output) = (*stacks, BufWriter::new(output));
    let note = format!("{} {}", heading(&stacks.summary()), integrity::text(&integrity));
    match format {
        Format::Folded => folded::write(&mut output, profile, symbols)?,
        Format::Flamegraph => folded::write_flame_graph(
            &mut output,
            profile,
            symbols,
            cut(&overview::target(&tracker.meta), 100),
            note,
        )?,
        Format::Pprof => {
            let (main, time) = (
                args.object(stacks).ok().map(|object| object.0),
                (tracker.meta.wall_start_ns, tracker.duration_ns()),
            );
            pprof::write(&mut output, profile, symbols, main, time, &note)?;
        }
        Format::Ozone | Format::Gmon => {
            let (_, object) = args.object(stacks)?;
            let range = args.range.clone().unwrap_or(object.text.clone());
            ensure!(
                !range.is_empty(),
                "{} could not be read, so its range is empty; give --range",
                object.path
            );
            let entries = profile.entries();
            let address = |(_, location, home): (_, &ktrail_trace::Location, &Object)| {
                (home == object).then_some(location.address)
            };
            if format == Format::Gmon {
                // gprof has no kernel, so time there counts for the instruction that entered it.
                let innermost = |stack| {
                    symbols.places(stack).find(|place| !place.2.is_kernel()).and_then(address)
                };
                let hits = entries
                    .iter()
                    .filter_map(|entry| Some((innermost(entry.stack)?, entry.samples)));
                gmon::write(&mut output, &range, (SECOND / profile.period_ns) as u32, hits)?;
            } else {
                let mut histogram = ozone::Histogram::new(range, args.step.unwrap_or(USUAL_STEP));
                entries.iter().for_each(|entry| {
                    histogram.add(entry.samples, symbols.places(entry.stack).filter_map(address))
                });
                let (argv, status) = profile
                    .main
                    .as_ref()
                    .map_or((&[][..], 0), |main| (&main.1.args, main.2.unwrap_or(0)));
                histogram.write(&mut output, argv, Ending::of(status).as_in_a_shell())?;
            }
        }
    }
    Ok(output.flush()?)
}
