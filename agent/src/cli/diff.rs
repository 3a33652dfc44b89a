//! `ktrail diff`.

use std::{
    ffi::OsString,
    io::{BufWriter, Write},
    panic,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::atomic::Ordering::Relaxed,
    thread,
};

use anyhow::{Result, bail, ensure};
use ktrail_analysis::{
    diff::{Diff, SIDES, Verdict, compare},
    why::{Survey, survey},
};
use ktrail_formats::{aliases::Aliases, folded};

use super::{Usage, aliases::AliasArgs, print, print_json, values};
use crate::{
    error::is_closed_pipe,
    export::say_written,
    input::{Filters, SpillFile, Trace},
    output::{Output, Outputs, is_standard},
    render::{
        self,
        clock::Moment,
        grid::cut,
        units::{duration, percent},
    },
    say,
};

/// The exit status of a gate that fails.
const SLOWER: u8 = 3;

/// Say how much slower or faster a run's work became, and why
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ktrail diff yesterday.ktr today.ktr
  ktrail diff main.ktr branch.ktr --fail-above 10% -o diff.html")]
pub struct Args {
    /// The trace of the earlier run
    before: PathBuf,
    /// The trace of the later run
    after: PathBuf,
    /// Exit with 3 if AFTER is slower by more than this, and with 1 if a trace is incomplete or the runs are unlike
    #[arg(long, value_name = "PERCENT", value_parser = values::percentage, allow_hyphen_values = true)]
    fail_above: Option<f64>,
    /// Also write a report (.html), a differential flame graph (.svg) or its stacks (.folded); may be repeated
    #[arg(short, long, value_name = "FILE")]
    output: Vec<PathBuf>,
    /// Print every change, not only the largest
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    aliases: AliasArgs,
    /// Only threads with this name, or a glob such as 'worker-*'; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Filters")]
    comm: Vec<OsString>,
    /// Start each trace at this offset, such as 1.5s
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    from: Option<Moment>,
    /// End each trace at this offset
    #[arg(long, value_name = "TIME", help_heading = "Filters")]
    to: Option<Moment>,
}

#[derive(Clone, Copy)]
enum Format {
    Html,
    FlameGraph,
    Folded,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let endings = [
            (".html", Self::Html),
            (".htm", Self::Html),
            (".svg", Self::FlameGraph),
            (".folded", Self::Folded),
        ];
        let usage = Usage("the name after -o must end with .html, .svg or .folded");
        Ok(values::by_ending(path, &endings).ok_or(usage)?)
    }

    fn write(self, output: Output, diff: &Diff) -> Result<()> {
        let mut output = BufWriter::new(output);
        match self {
            Self::Html => output.write_all(render::html::of_diff(diff).as_bytes()),
            Self::Folded => folded::write_differential(&mut output, &diff.flame),
            Self::FlameGraph => {
                let key = "Widths are AFTER's. Red grew, and blue shrank.".into();
                let title = cut(&diff.answer[0], 120);
                folded::write_differential_flame_graph(&mut output, &diff.flame, title, key)
            }
        }?;
        Ok(output.flush()?)
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let paths = [&args.before, &args.after];
    ensure!(!paths.iter().all(|path| is_standard(path)), Usage("only one trace can be -"));
    let formats = args.output.iter().map(|path| Format::of(path)).collect::<Result<Vec<_>>>()?;
    let filters = Filters { comm: args.comm, from: args.from, to: args.to, ..Filters::default() };
    let [before, after] = paths.map(|path| Trace::open(std::slice::from_ref(path), &filters));
    let (before, after, aliases) = (before?, after?, &args.aliases.read()?);
    let mut outputs = Outputs::default();
    let files = args.output.iter().map(|path| outputs.create(path)).collect::<Result<Vec<_>>>()?;

    let (before, after) = thread::scope(|threads| {
        let before = threads.spawn(|| surveyed(before, aliases));
        let after = surveyed(after, aliases);
        (before.join().unwrap_or_else(|cause| panic::resume_unwind(cause)), after)
    });
    let diff = compare([&before?, &after?])?;
    let sizes = Vec::from_iter(files.iter().map(|file| file.written.clone()));
    formats.into_iter().zip(files).try_for_each(|(format, file)| format.write(file, &diff))?;
    outputs.commit()?;
    let printed =
        if args.json { print_json(&diff) } else { print(render::diff::text(&diff, args.all)) };
    // A reader that leaves early, as `head` does, must not open the gate.
    printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })?;
    sizes.iter().zip(&args.output).for_each(|(size, path)| say_written(size.load(Relaxed), path));
    args.fail_above.map_or(Ok(ExitCode::SUCCESS), |share| gate(&diff, share))
}

fn surveyed(mut trace: Trace, aliases: &Aliases) -> Result<Survey> {
    let found = survey(&mut trace, SpillFile::create()?, &|pid, lock| aliases.name(pid, lock))?;
    trace.require_sched()?;
    found.ok_or_else(|| trace.no_thread_chosen())
}

fn gate(diff: &Diff, share: f64) -> Result<ExitCode> {
    for (side, run) in SIDES.iter().zip(diff.runs()) {
        if let Some(flaw) = run.flaw() {
            bail!("{side} {flaw}, so it cannot pass --fail-above");
        }
    }
    let gap = diff.after_ns.saturating_sub(diff.before_ns);
    if !diff.is_slower_by(share) {
        if let Some(difference) = diff.differences.first() {
            bail!("unlike runs cannot pass --fail-above. {difference}");
        }
        if gap as f64 > diff.before_ns as f64 * share {
            let excuse = match diff.verdict {
                Verdict::Same => "the difference is within the noise".into(),
                _ => format!(
                    "{} more went to the hypervisor or to ktrail",
                    duration(diff.intrusion_ns)
                ),
            };
            say!("ktrail: --fail-above passes, since {excuse}");
        }
        return Ok(ExitCode::SUCCESS);
    }
    let growth = percent(gap, diff.before_ns);
    say!("ktrail: AFTER is {growth} slower, which is above --fail-above");
    Ok(SLOWER.into())
}
