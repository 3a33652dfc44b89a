//! `ktrail why`.

use std::io::{BufWriter, Seek};

use anyhow::{Context, Result, ensure};
use ktrail_analysis::{
    directory::Directory,
    why::{Causes, Journal, Segments, Sites, Stalls, Subject, critical_path},
};
use ktrail_trace::{MILLISECOND, Meta, Scope, Selection, replay};
use memmap2::Mmap;

use super::{
    Usage, print_json,
    report::{Common, print_result},
};
use crate::{
    input::{self, Filters, Trace},
    render::{clock::Moment, trigger, why::Explanation},
};

/// Explain where a thread's time went, and follow its wakers to the cause
///
/// By default the thread is the traced command's main one. In a trace with no command, it is the
/// one with the worst stall. A daemon's snapshot opens at the thread and the wait that fired it.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  ktrail why trace.ktr
  ktrail why --tid 815 --from 1.5s --to 2s trace.ktr")]
pub struct Args {
    /// Explain the worst stall, of any thread or of those that the filters choose
    #[arg(long)]
    worst: bool,
    /// Print every row, not only what fits a screen
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    aliases: super::aliases::AliasArgs,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    let mut filters = args.common.input.filters();
    ensure!(
        args.worst || filters.tid.len() <= 1,
        Usage("why explains one thread; give one --tid, or add --worst")
    );
    ensure!(
        filters.cpu.is_empty(),
        Usage("why follows a thread across CPUs, so it takes no --cpu")
    );
    let aliases = args.aliases.read()?;
    let (file, name) = input::open_file(&args.common.input.file)?;
    let file = if file.metadata()?.is_file() {
        file
    } else {
        input::spool(&mut &file).with_context(|| name.clone())?
    };
    let open = |filters: &Filters| Trace::read(file.try_clone()?, name.clone(), filters);

    let mut trace = open(&filters)?;
    trace.require_sched()?;
    if !args.worst && !trace.selection.names_threads() {
        open_at_trigger(&mut filters, trace.meta());
        trace.selection = filters.resolve(trace.meta())?;
    }
    let (meta, clock) = (trace.meta().clone(), args.common.clock.clock(trace.meta())?);
    let spill = BufWriter::with_capacity(
        1 << 20,
        tempfile::tempfile().context("cannot create a temporary file")?,
    );
    let (mut stalls, mut journal, mut directory) =
        (Stalls::new(&meta, trace.selection.clone()), Journal::new(spill), Directory::default());
    let tracker =
        trace.replay_beside(&mut (), &mut (&mut stalls, (&mut journal, &mut directory)))?;
    // SAFETY: the file has no name, so nothing else can change it.
    let segments = journal.finish(|spill| unsafe { Mmap::map(&spill.into_inner()?) })?;

    let is_command = matches!(meta.target, Scope::Command { .. });
    let stalls = (args.worst || filters.tid.is_empty() && !is_command).then_some(stalls.worst);
    let chosen = choose(&segments, &directory, &trace.selection);
    let chosen =
        chosen.with_context(|| format!("{name} has no traced thread that the filters choose"))?;
    let subject =
        stalls.as_ref().map_or(Some(chosen), |stalls| stalls.first().map(|stall| stall.subject));
    let (mut causes, mut path, mut sites) = (Vec::new(), Vec::new(), Vec::new());
    if let Some(subject) = subject {
        path = critical_path(&segments, subject);
        (&file).rewind()?;
        let mut observers = (Causes::new(subject), Sites::new(subject, path.first()));
        replay(&mut *open(&filters)?.source, &mut observers)?;
        (causes, sites) = (observers.0.ranked(), observers.1.commonest(&tracker.symbols));
    }
    let is_default = stalls.is_none() && !trace.selection.names_threads();
    let outlived = is_default
        && chosen.to.since(chosen.from) < trace.selection.length(&tracker) / 10 * 9
        && tracker.now.min(trace.selection.to).since(chosen.to) > 20 * MILLISECOND;
    let explanation = Explanation {
        meta,
        subject,
        causes,
        path,
        sites,
        outlived,
        stalls,
        directory,
        aliases,
        integrity: trace.integrity,
    };
    if args.common.json {
        let mut json = explanation.json();
        if let Some(trigger) = &explanation.meta.trigger {
            json["trigger"] = serde_json::to_value(trigger)?;
        }
        return print_json(&json);
    }
    let trigger =
        trigger::text(&explanation.meta, &clock).map(|text| format!("Trigger: {text}.\n"));
    let text = explanation.text(args.all, &clock);
    print_result(trigger.unwrap_or_default() + &text + "\n", &trace.integrity)
}

/// Chooses the thread that fired a snapshot, and its wait unless the user has given a time.
fn open_at_trigger(filters: &mut Filters, meta: &Meta) {
    let Some(delay) = meta.trigger.as_ref().and_then(|trigger| trigger.delay.as_ref()) else {
        return;
    };
    filters.tid = vec![delay.tid];
    if filters.from.is_none() && filters.to.is_none() && delay.to > meta.start {
        [filters.from, filters.to] =
            [delay.from, delay.to].map(|at| Some(Moment::Offset(at.since(meta.start))));
    }
}

/// With no filter the first thread, which is the command's. Otherwise the longest-lived of those
/// that match, and a main thread before any other.
fn choose(
    segments: &Segments<Mmap>,
    directory: &Directory,
    selection: &Selection,
) -> Option<Subject> {
    let candidates = segments.lives.iter().filter_map(|(&thread, life)| {
        let label = &directory.threads.get(&thread)?.who.label;
        let (from, to) = selection.clip(life.from, life.to).filter(|_| selection.label(label))?;
        let merit = (label.tid == label.pid, to.since(from));
        Some((selection.names_threads().then_some(merit), Subject { thread, from, to }))
    });
    Some(candidates.max_by_key(|(merit, subject)| (*merit, std::cmp::Reverse(subject.thread)))?.1)
}
