//! Runs `top` from start to end, on a live capture or on a file.

use std::{
    io::{self, IsTerminal, Seek},
    path::PathBuf,
    process::ExitCode,
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::Duration,
};

use anyhow::Result;
use ktrail_analysis::syscalls::Grouping;
use ktrail_trace::{Meta, Selection};

use crate::{
    input::Trace,
    output::{Output, Outputs, is_standard, print},
    render::clock::Clock,
    say,
    session::{Feed, Session, signals::Signals},
    top::{
        Controls, Top, View, batch,
        pipeline::{self, Display, Finished, Pipeline},
        terminal::Screens,
    },
};

/// docs/top.md describes each, under its flag.
pub struct Settings {
    pub batch: bool,
    pub dump: bool,
    pub by: Grouping,
    pub interval: Duration,
    pub count: Option<u64>,
    pub log: Option<PathBuf>,
}

impl Settings {
    pub fn has_screens(&self) -> bool {
        let logs_to_terminal = self.log.as_deref().is_some_and(is_standard);
        let capable = io::stdout().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        capable && !(self.batch || self.dump || logs_to_terminal)
    }

    fn view(&self) -> View {
        View { by: self.by, filter: String::new() }
    }

    fn pipeline(
        &self,
        meta: &Meta,
        selection: Selection,
        clock: Clock,
    ) -> Result<(Pipeline, Option<Screens>)> {
        let controls = Arc::new(Controls::default());
        controls.interval_ns.store(self.interval.as_nanos() as u64, Relaxed);
        let mut outputs = Outputs::default();
        let log = self.log.as_deref().map(|path| outputs.create(path)).transpose()?;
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

    pub fn watch(
        &self,
        mut session: Session,
        selection: Selection,
        clock: Clock,
    ) -> Result<ExitCode> {
        let mut held = self.has_screens().then(tempfile::tempfile).transpose()?;
        match &held {
            Some(file) => session.keep_off_the_terminal(file)?,
            None => session.take_standard_output(),
        }
        let meta = session.preview();
        let (pipeline, mut screens) = self.pipeline(&meta, selection, clock)?;
        let controls = pipeline.controls.clone();
        let mut leave_screens = || {
            drop(screens.take());
            if let Some(mut file) = held.take() {
                _ = file.rewind().and_then(|()| io::copy(&mut file, &mut io::stderr()));
            }
        };
        let consume = |feed: &mut Feed| pipeline.run(&mut *feed.source, Some(&feed.gate));
        let result = session.run(consume, |mut finished: Finished| {
            leave_screens();
            finished.outputs.commit()?;
            self.conclude(&meta, &controls, &finished)
        });
        leave_screens();
        result
    }

    pub fn replay(&self, mut trace: Trace, clock: Clock) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let signals =
            self.has_screens().then(|| runtime.block_on(async { Signals::new() })).transpose()?;
        let (pipeline, screens) = self.pipeline(trace.meta(), trace.selection.clone(), clock)?;
        let controls = pipeline.controls.clone();
        if let Some(mut signals) = signals {
            let controls = controls.clone();
            thread::spawn(move || {
                runtime.block_on(signals.next());
                controls.stop.store(true, Relaxed);
            });
        }
        let mut finished = pipeline.run(&mut *trace.source, None)?;
        finished.outputs.commit()?;
        if let Some(screens) = screens {
            screens.remote.ended();
            while !controls.stop.load(Relaxed) {
                thread::sleep(pipeline::POLL);
            }
        }
        trace.warn();
        trace.warn_of_partial_syscalls();
        self.conclude(trace.meta(), &controls, &finished)
    }

    /// Leaves on the terminal what the screens showed, and says what the log cannot.
    fn conclude(&self, meta: &Meta, controls: &Controls, finished: &Finished) -> Result<()> {
        let Finished { last, integrity, .. } = finished;
        if self.has_screens() && meta.features.syscalls {
            let width =
                rustix::termios::tcgetwinsize(io::stdout()).map_or(80, |size| size.ws_col.max(40));
            print(batch::closing(&last.frame, integrity, &self.view(), width.into()))?;
        }
        let notice = controls.notice();
        if !notice.is_empty() {
            say!("ktrail: {notice}");
        }
        if !integrity.complete || self.log.is_some() && !integrity.is_flawless() {
            say!("ktrail: warning: {}", crate::render::integrity::text(integrity));
        }
        Ok(())
    }
}
