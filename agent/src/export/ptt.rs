//! `export --format ptt` and `paje`.

use std::{
    ffi::{OsStr, OsString},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::atomic::Ordering::Relaxed,
};

use anyhow::{Context, Result, ensure};
use ktrail_formats::{
    aliases::{Aliases, Collected, is_unedited},
    legacy::{
        paje,
        ptt::{self, Event, Inner, LAST_PART, Sink, Step, Translator, Width, part_path},
    },
};
use ktrail_trace::{LockKind, Name};

use crate::{
    input::Trace,
    output::{Folder, Outputs, read_earlier},
    render::units::{bytes, count, counted},
    say,
};

/// How a PTT trace is cut into parts.
#[derive(Clone, Copy)]
pub struct Split {
    pub size: u64,
    /// Only this many of the last parts stay.
    pub max_parts: Option<u32>,
}

/// `write` is [`write_ptt`] or [`write_paje`].
pub(super) fn run(mut trace: Trace, write: impl FnOnce(&mut Trace) -> Result<()>) -> Result<()> {
    let meta = trace.meta();
    ensure!(
        meta.features.locks,
        "{} has no lock events; record it with -e pthread or -e locks",
        trace.name
    );
    if meta.features.pthread.is_empty() {
        say!(
            "ktrail: warning: {} was recorded without -e pthread, so the export has threads, \
             waits and wakes, but no calls or mutex states",
            trace.name
        );
    }
    write(&mut trace)?;
    trace.warn_of_integrity();
    Ok(())
}

/// Returns the sink, and when the selected part of the trace ends.
fn translate<S: Sink>(trace: &mut Trace, sink: S) -> Result<(S, u64)> {
    let mut translator = Translator::new(sink, trace.meta());
    let tracker = trace.replay(&mut translator)?;
    if let calls @ 1.. = translator.internal_calls {
        say!("ktrail: left out {} on the C library's own locks", counted(calls, "call"));
    }
    Ok((translator.finish()?, tracker.now.min(trace.selection.to).since(tracker.meta.start)))
}

pub(super) fn write_paje(trace: &mut Trace, aliases: Aliases, path: &Path) -> Result<()> {
    let mut outputs = Outputs::default();
    let output = outputs.create(path)?;
    let (name, written) = (output.name.clone(), output.written.clone());
    let (writer, end) = translate(trace, paje::Writer::new(output, aliases)?)?;
    if writer.cut {
        let most = count(paje::MOST_MUTEXES as u64);
        say!("ktrail: warning: only the first {most} mutexes of a process have a row");
    }
    writer.finish(end)?;
    outputs.commit()?;
    say!("ktrail: wrote {} to {name}", bytes(written.load(Relaxed)));
    Ok(())
}

/// Records have no room for names, so those go to an alias file.
struct Files<W: Write, F> {
    writer: ptt::Writer<W, F>,
    names: Collected,
    events: u64,
}

impl<W: Write, F: FnMut(u32) -> io::Result<W>> Sink for Files<W, F> {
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

/// What an export to PTT's format wrote.
struct Written {
    names: Collected,
    events: u64,
    last_part: u32,
}

/// `create` is given each part's number.
fn write_records<W: Write>(
    trace: &mut Trace,
    split: Option<u64>,
    create: impl FnMut(u32) -> io::Result<W>,
) -> Result<Written> {
    let writer = ptt::Writer::new(Width::Bits64, trace.meta().start, split, create);
    let (mut files, _) =
        translate(trace, Files { writer, names: Collected::default(), events: 0 })?;
    files.writer.close()?;
    Ok(Written { names: files.names, events: files.events, last_part: files.writer.part })
}

fn part_name(prefix: &Path, part: u32) -> OsString {
    part_path(prefix, part).file_name().unwrap_or_default().into()
}

fn part_number(name: &OsStr, prefix: &Path) -> Option<u64> {
    let number = name.to_string_lossy().strip_suffix(".bin")?.rsplit('-').next()?.parse().ok()?;
    (part_name(prefix, number) == name).then_some(number.into())
}

/// `PATH.aliases`, or if someone has edited that, `PATH.2.aliases` and so on.
fn alias_path(path: &Path) -> PathBuf {
    let is_edited =
        |path: &Path| path.exists() && !read_earlier(path).is_some_and(|text| is_unedited(&text));
    let (mut candidate, mut number) = (path.with_added_extension("aliases"), 1);
    while is_edited(&candidate) {
        number += 1;
        let name = Name::from_os(candidate);
        say!("ktrail: {name} is not as an export wrote it, so it stays");
        candidate = path.with_added_extension(format!("{number}.aliases"));
    }
    candidate
}

pub(super) fn write_ptt(trace: &mut Trace, split: Option<Split>, path: &Path) -> Result<()> {
    let (mut outputs, kept) =
        (Outputs::default(), split.and_then(|split| split.max_parts).unwrap_or(LAST_PART));
    let (written, place, is_file) = if let Some(split) = split {
        let folder = Folder::containing(&part_path(path, 1))
            .with_context(|| format!("cannot create {}", Name::from_os(part_path(path, 1))))?;
        outputs.retire_parts(&folder, |name| part_number(name, path))?;
        let spool = outputs.spool(&folder)?;
        let written = write_records(trace, Some(split.size), |part| {
            if part > kept {
                spool.discard(&part_name(path, part - kept));
            }
            Ok(spool.writer(part_name(path, part)))
        })?;
        let first = part_path(path, written.last_part.saturating_sub(kept) + 1);
        let (parts, first) = (counted(written.last_part.into(), "part"), Name::from_os(first));
        (written, format!("{parts}; start reading at {first}"), true)
    } else {
        let output = outputs.create_binary(path)?;
        let (name, is_file) = (output.name.to_string(), output.path.is_some());
        let mut output = Some(output);
        let only_part = |_| output.take().ok_or(io::Error::other("an unsplit trace has one part"));
        (write_records(trace, None, only_part)?, name, is_file)
    };
    let mut aliases = is_file.then(|| outputs.create(&alias_path(path))).transpose()?;
    if let Some(file) = &mut aliases {
        file.write_all(written.names.file().as_bytes())?;
    }
    outputs.commit()?;

    say!("ktrail: wrote {} to {}", counted(written.events, "event"), place);
    if let dropped @ 1.. = written.last_part.saturating_sub(kept) {
        say!("ktrail: warning: --max-parts removed the first {}", counted(dropped.into(), "part"));
    }
    if let Some(file) = aliases {
        say!("ktrail: wrote the names to {}, for ptt-view -a", file.name);
    }
    Ok(())
}
