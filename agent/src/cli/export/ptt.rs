//! `export --format ptt` and `paje`.

use std::{
    fs,
    io::{self, Write},
    path::Path,
    sync::atomic::Ordering::Relaxed,
};

use anyhow::{Context, Result, ensure};

use super::Format;
use crate::{
    cli::{
        Usage,
        caller::Caller,
        input::Trace,
        output::{Output, is_standard},
        values,
    },
    formats::{
        aliases::{Aliases, Collected},
        paje,
        ptt::{self, Event, Inner, LAST_PART, Sink, Step, Translator, Width, part_path},
    },
    model::{LockKind, Name},
    ui::{
        overview, say,
        units::{bytes, count, counted},
    },
};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Write the PTT trace as PATH-0001.bin and so on, each of at most this size
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    split: Option<u64>,
    /// Keep only the last N parts
    #[arg(long, value_name = "N", requires = "split")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(LAST_PART)))]
    max_parts: Option<u32>,
}

impl Args {
    pub(super) fn require(&self, format: Format, path: &Path) -> Result<()> {
        let is_whole = self.split.is_none();
        ensure!(is_whole || format == Format::Ptt, Usage("--split needs --format ptt"));
        ensure!(
            is_whole || !is_standard(path) && !path.as_os_str().as_encoded_bytes().ends_with(b"/"),
            Usage("with --split, -o is the start of the parts' names, such as out/app")
        );
        Ok(())
    }
}

pub(super) fn run(
    mut trace: Trace,
    format: Format,
    args: &Args,
    aliases: Aliases,
    path: &Path,
) -> Result<()> {
    let meta = trace.meta();
    ensure!(meta.locks, "{} has no lock events; record it with -e pthread or -e locks", trace.name);
    if meta.pthread.is_empty() {
        say!(
            "ktrail: warning: {} was recorded without -e pthread, so the export has threads, \
             waits and wakes, but no calls or mutex states",
            Name::new(&trace.name)
        );
    }
    match format {
        Format::Paje => write_paje(&mut trace, aliases, path)?,
        _ => write_ptt(&mut trace, args, path)?,
    }
    if trace.lost.total() > 0 {
        say!("ktrail: warning: the recording lost {}", overview::loss(trace.lost));
    }
    Ok(())
}

/// Returns the sink, and when the selected part of the trace ends.
fn translate<S: Sink>(trace: &mut Trace, sink: S) -> Result<(S, u64)> {
    let mut translator = Translator::new(sink, trace.meta(), trace.selection.clone());
    let tracker = trace.replay(&mut translator)?;
    if let calls @ 1.. = translator.internal_calls {
        say!("ktrail: left out {} on the C library's own locks", counted(calls, "call"));
    }
    Ok((translator.finish()?, tracker.now.min(trace.selection.to).since(tracker.meta.start)))
}

fn write_paje(trace: &mut Trace, aliases: Aliases, path: &Path) -> Result<()> {
    let output = Output::create(path)?;
    let (name, written) = (Name::new(&output.name), output.written.clone());
    let (writer, end) = translate(trace, paje::Writer::new(output, aliases)?)?;
    if writer.cut {
        let most = count(paje::MOST_MUTEXES as u64);
        say!("ktrail: warning: only the first {most} mutexes of a process have a row");
    }
    writer.finish(end)?;
    say!("ktrail: wrote {} to {name}", bytes(written.load(Relaxed)));
    Ok(())
}

/// Records have no room for names, so those go to an alias file.
struct Files<F> {
    writer: ptt::Writer<Output, F>,
    names: Collected,
    events: u64,
}

impl<F: FnMut(u32) -> io::Result<Output>> Sink for Files<F> {
    fn step(&mut self, Step { record, actor, lock }: &Step) -> io::Result<()> {
        if let Some(actor) =
            actor.as_ref().filter(|_| record.event == Event::Inner(Inner::ThreadInit))
        {
            let label = actor.label.borrow();
            let name = [label.comm.bytes(), format!(" {}", label.tid).as_bytes()].concat();
            self.names.add(record.pid, record.thread, &Name::new(name));
        }
        if let Some(lock) = lock.as_ref().filter(|lock| lock.kind != LockKind::Join)
            && !lock.symbol.is_empty()
        {
            self.names.add(record.pid, lock.address, &lock.symbol);
        }
        self.events += 1;
        self.writer.push(record)
    }
}

/// With no more rights than the user has.
fn remove(path: &Path) -> Result<()> {
    let remove = || fs::remove_file(path);
    Caller::find()
        .map_or_else(remove, |caller| caller.act(remove))
        .with_context(|| format!("cannot remove {}", path.display()))
}

/// A reader would take the parts of an earlier export for more of this one. Each becomes `.old`.
fn move_old_parts(prefix: &Path) -> Result<()> {
    for path in (1..=LAST_PART + 1).map(|part| part_path(prefix, part)) {
        if path.symlink_metadata().is_ok() && Output::create(&path)?.placed.is_some() {
            remove(&path)?;
        }
    }
    Ok(())
}

fn write_ptt(trace: &mut Trace, args: &Args, path: &Path) -> Result<()> {
    let mut whole = match args.split {
        Some(_) => move_old_parts(path).map(|()| None)?,
        None => Some(Output::create_binary(path)?),
    };
    let is_file = whole.as_ref().is_none_or(|output| output.folder.is_some());
    let whole_name = whole.as_ref().map(|output| Name::new(&output.name));
    let kept = args.max_parts.unwrap_or(LAST_PART);
    let mut create = |part: u32| {
        if part > kept {
            remove(&part_path(path, part - kept))?;
        }
        whole.take().map_or_else(|| Output::create_binary(&part_path(path, part)), Ok)
    };
    let create = |part| create(part).map_err(|error| io::Error::other(format!("{error:#}")));
    let writer = ptt::Writer::new(Width::Bits64, trace.meta().start, args.split, create);
    let (mut files, _) =
        translate(trace, Files { writer, names: Collected::default(), events: 0 })?;
    files.writer.close()?;

    let (last, events) = (files.writer.part, counted(files.events, "event"));
    let dropped = last.saturating_sub(kept);
    let part = |part| Name::new(part_path(path, part).as_os_str().as_encoded_bytes());
    match whole_name {
        Some(name) => say!("ktrail: wrote {events} to {name}"),
        None => {
            let parts = counted(last.into(), "part");
            say!("ktrail: wrote {events} to {parts}; start reading at {}", part(dropped + 1));
        }
    }
    if dropped > 0 {
        say!("ktrail: warning: --max-parts removed the first {}", counted(dropped.into(), "part"));
    }
    if is_file {
        let mut output = Output::create(&path.with_added_extension("aliases"))?;
        output.write_all(files.names.text().as_bytes())?;
        say!("ktrail: wrote the names to {}, for ptt-view -a", Name::new(&output.name));
    }
    Ok(())
}
