//! `ktrail top`.

use std::{
    io::{self, IsTerminal, Seek},
    path::{Path, PathBuf},
    process::ExitCode,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use ktrail_analysis::syscalls::Grouping;
use ktrail_trace::{Meta, Selection};

use super::{Usage, print, target, values};
use crate::{
    input::{ClockArgs, Filters, Trace},
    output::{Output, Outputs, is_standard},
    render::overview,
    say,
    session::{Feed, Session, signals::Signals},
    top::{
        Controls, Top, Update, View, batch,
        pipeline::{self, Display, Pipeline},
        terminal::Screens,
    },
};

/// Show which threads make which syscalls, and which use the CPUs, live or from a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo ktrail top -p 812
  ktrail top -b -i trace.ktr")]
pub struct Args {
    /// Print plain text each interval; the default if the output is no terminal
    #[arg(short, long)]
    batch: bool,
    /// Stop after this many intervals
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// The length of an interval
    #[arg(long, default_value = "1s", value_parser = values::interval)]
    interval: Duration,
    /// Write ktop's log
    #[arg(short, long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Include ktrail itself
    #[arg(short = 's', long = "self", conflicts_with_all = ["input", "cgroup"])]
    trace_self: bool,
    /// Print each event as it happens, in place of the screens
    #[arg(short, long)]
    dump: bool,
    /// Whose calls share a row
    #[arg(long, default_value = "thread", ignore_case = true)]
    by: Grouping,
    /// Replay a recording
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["all", "cgroup", "command", "events", "frequency", "buffer_size"])]
    input: Option<PathBuf>,
    #[command(flatten)]
    clock: ClockArgs,
    #[command(flatten)]
    probes: target::ProbeArgs,
    #[command(flatten)]
    pub target: target::Args,
    #[command(flatten)]
    filters: Filters,
}

impl Args {
    fn has_screens(&self) -> bool {
        let logs_to_terminal = self.log.as_deref().is_some_and(is_standard);
        let capable = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        capable && !(self.batch || self.dump || logs_to_terminal)
    }

    fn view(&self) -> View {
        View { by: self.by, filter: String::new() }
    }

    fn pipeline(&self, meta: &Meta, selection: Selection) -> Result<(Pipeline, Option<Screens>)> {
        let controls = Arc::new(Controls::default());
        controls.interval_ns.store(self.interval.as_nanos() as u64, Relaxed);
        let mut outputs = Outputs::default();
        let log = self.log.as_deref().map(|path| outputs.create(path)).transpose()?;
        let clock = self.clock.clock(meta)?;
        let top = || Top::new(controls.clone(), meta.clone(), self.view());
        let screens = self.has_screens().then(|| Screens::open(top())).transpose()?;
        let display = match &screens {
            Some(screens) => Display::Screens(screens.remote.clone()),
            None if self.log.as_deref().is_some_and(is_standard) => Display::Nothing,
            None if self.dump => Display::Dump(Output::standard()?, clock),
            None => Display::Batch(Output::standard()?, self.view(), clock),
        };
        Ok((Pipeline { controls, display, log, outputs, selection, count: self.count }, screens))
    }
}

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.filters.pid = args.target.pids();
    match &args.input {
        Some(path) => replay(&args, path).map(|()| ExitCode::SUCCESS),
        None => live(args),
    }
}

fn live(mut args: Args) -> Result<ExitCode> {
    args.filters.pid.clear();
    ensure!(args.filters.from.or(args.filters.to).is_none(), Usage("--from and --to need -i FILE"));
    let mut features = args.probes.features()?;
    // Plain text shows only syscalls, if there are any.
    features.sched &= args.has_screens() || args.dump || !features.syscalls || features.stacks;
    let mut session = Session::prepare(&args.target, |options| {
        args.probes.apply(features, options);
        options.trace_self = args.trace_self;
    })?;
    let mut held = args.has_screens().then(tempfile::tempfile).transpose()?;
    match &held {
        Some(file) => session.keep_off_the_terminal(file)?,
        None => session.take_standard_output(),
    }
    let meta = session.preview();
    let (pipeline, mut screens) = args.pipeline(&meta, args.filters.resolve(&meta)?)?;
    let controls = pipeline.controls.clone();
    let mut leave_screens = || {
        drop(screens.take());
        if let Some(mut file) = held.take() {
            _ = file.rewind().and_then(|()| io::copy(&mut file, &mut io::stderr()));
        }
    };
    let consume = |feed: &mut Feed| pipeline.run(&mut *feed.source, Some(&feed.gate));
    let result = session.run(consume, |(last, mut outputs): (Arc<Update>, Outputs)| {
        leave_screens();
        outputs.commit()?;
        conclude(&args, &meta, &controls, &last)
    });
    leave_screens();
    result
}

fn replay(args: &Args, path: &Path) -> Result<()> {
    let mut trace = Trace::open(path, &args.filters)?;
    trace.selection.syscalls.clone_from(&args.probes.syscalls);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let signals =
        args.has_screens().then(|| runtime.block_on(async { Signals::new() })).transpose()?;
    let (pipeline, screens) = args.pipeline(trace.meta(), trace.selection.clone())?;
    let controls = pipeline.controls.clone();
    if let Some(mut signals) = signals {
        let controls = controls.clone();
        thread::spawn(move || {
            runtime.block_on(signals.next());
            controls.stop.store(true, Relaxed);
        });
    }
    let (last, mut outputs) = pipeline.run(&mut *trace.source, None)?;
    outputs.commit()?;
    if let Some(screens) = screens {
        screens.remote.ended();
        while !controls.stop.load(Relaxed) {
            thread::sleep(pipeline::POLL);
        }
    }
    trace.warn();
    conclude(args, trace.meta(), &controls, &last)
}

/// Leaves on the terminal what the screens showed, and says what the log cannot.
fn conclude(args: &Args, meta: &Meta, controls: &Controls, last: &Update) -> Result<()> {
    if args.has_screens() && meta.features.syscalls {
        let width =
            rustix::termios::tcgetwinsize(io::stdout()).map_or(80, |size| size.ws_col.max(40));
        print(batch::closing(&last.frame, &args.view(), width.into()))?;
    }
    let notice = controls.notice();
    if !notice.is_empty() {
        say!("ktrail: {notice}");
    }
    let lost = last.frame.counters.lost;
    if args.log.is_some() && lost.total() > 0 {
        say!("ktrail: warning: the log lacks {}", overview::loss(lost));
    }
    Ok(())
}
