//! Runs a capture from start to end: the command, the duration, signals and the live line.
//!
//! The consumer gets a thread of its own, so that however it blocks, signals are still heard.

use std::{
    fs::File,
    future::pending,
    io::{self, IsTerminal},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    process::{ExitCode, Stdio},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process, setpriority_process};
use tokio::{
    io::{Interest, unix::AsyncFd},
    process::Child,
    select,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    time::{interval, sleep},
};

use super::{
    is_closed_pipe,
    launch::{Launch, exit_code},
    signals::Signals,
    target,
};
use crate::{
    capture::{Diagnostics, Gate, Live, Options, Probes},
    enrich::Enriched,
    model::{Meta, Source},
    symbols::Unwound,
    ui::status::StatusLine,
};

/// How long the backlog may take after a signal.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(900);
/// Ctrl-C reaches the command too. It gets this long to end in its own way.
const COMMAND_GRACE: Duration = Duration::from_millis(1400);
const STATUS_INTERVAL: Duration = Duration::from_millis(200);
/// Lets the agent keep up, and stop, on a machine whose CPUs are all taken.
const NICE: i32 = -10;

pub struct Feed {
    pub source: Box<dyn Source>,
    pub gate: Arc<Gate>,
}

impl Feed {
    fn new(live: Live) -> io::Result<Self> {
        let (gate, unwinds, source) = (live.gate(), live.unwinds(), Enriched::new(live));
        Ok(Self {
            source: if unwinds { Box::new(Unwound::start(source)?) } else { Box::new(source) },
            gate,
        })
    }
}

pub struct Session {
    probes: Probes,
    launch: Option<Launch>,
    processes: Vec<OwnedFd>,
    pub duration: Option<Duration>,
    /// Gives the live line, from the time so far.
    pub status: Option<Box<dyn FnMut(Duration) -> String>>,
}

impl Session {
    /// Finds the target and attaches the probes. Nothing is recorded yet.
    pub fn prepare(target: &target::Args, adjust: impl FnOnce(&mut Options)) -> Result<Self> {
        let mut launch = Launch::find(&target.command)?;
        let (target, processes) = target.resolve()?;
        let mut options = Options::new(target);
        adjust(&mut options);
        options.program = launch.as_ref().map(|launch| launch.program.clone()).unwrap_or_default();
        let mut probes = Probes::load(options)?;
        if let Some(launch) = &mut launch {
            launch.private_files = std::mem::take(&mut probes.private_files);
        }
        // Parsing the kernel's BTF leaves tens of megabytes of free heap.
        #[cfg(target_env = "gnu")]
        // SAFETY: it only returns unused memory to the system.
        unsafe {
            libc::malloc_trim(0)
        };
        Ok(Self { probes, launch, processes, duration: None, status: None })
    }

    pub fn preview(&self) -> Meta {
        self.probes.describe()
    }

    /// Sends the command's output to standard error.
    pub fn take_standard_output(&mut self) {
        if let Some(launch) = &mut self.launch {
            launch.streams[1] = Some(io::stderr().into());
        }
    }

    /// The command reads nothing from the terminal, and writes to `file` in its place.
    pub fn keep_off_the_terminal(&mut self, file: &File) -> io::Result<()> {
        if let Some(launch) = &mut self.launch {
            let errors = io::stderr().is_terminal().then(|| file.try_clone()).transpose()?;
            let input = io::stdin().is_terminal().then(Stdio::null);
            launch.streams = [input, Some(file.try_clone()?.into()), errors.map(Stdio::from)];
        }
        Ok(())
    }

    /// Runs until the target ends, the time is up, a signal comes or `consume` returns. Then gives
    /// its result to `conclude`, and returns the command's status.
    pub fn run<T: Send + 'static>(
        self,
        consume: impl FnOnce(&mut Feed) -> Result<T> + Send + 'static,
        conclude: impl FnOnce(T) -> Result<()>,
    ) -> Result<ExitCode> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.supervise(consume, conclude))
    }

    async fn supervise<T: Send + 'static>(
        mut self,
        consume: impl FnOnce(&mut Feed) -> Result<T> + Send + 'static,
        conclude: impl FnOnce(T) -> Result<()>,
    ) -> Result<ExitCode> {
        let mut signals = Signals::new()?;
        tokio::spawn(print_diagnostics(self.probes.diagnostics.take()));
        let live = Live::start(self.probes)?;
        let (gate, started) = (live.gate(), Instant::now());
        let (sender, mut consumed) = oneshot::channel();
        let consumer = thread::Builder::new().name("ktrail-drain".into()).spawn(move || {
            raise_priority();
            stop_preempting();
            let feed = Feed::new(live).map_err(Into::into);
            _ = sender.send(feed.and_then(|mut feed| consume(&mut feed)));
        })?;
        let has_command = self.launch.is_some();
        let (mut child, unlaunched) = match self.launch.map(Launch::spawn).transpose() {
            Ok(child) => (child, None),
            Err(error) => (None, Some(error)),
        };

        // Only now, or the command would inherit it.
        raise_priority();
        let mut result = None;
        if unlaunched.is_none() {
            select! {
                biased;
                _ = signals.next() => {}
                early = &mut consumed => result = Some(early),
                () = wait_for_target(&mut child, self.processes) => {}
                () = or_never(self.duration.map(sleep)) => {}
                () = show_status(self.status, has_command, started) => {}
            }
        }
        gate.close()?;
        if signals.number().is_some() {
            gate.hurry(BACKLOG_PATIENCE);
        }
        let interrupted = signals.number() == Some(libc::SIGINT as u8);
        let grace = sleep(if interrupted { COMMAND_GRACE } else { Duration::ZERO });
        if !interrupted {
            terminate(child.as_ref());
        }

        let result = match result {
            Some(result) => Some(result),
            None => signals.before_the_end(consumed, || gate.hurry(BACKLOG_PATIENCE)).await,
        };
        let result = match result {
            Some(result) => {
                _ = consumer.join();
                result.context("the recording thread failed")?
            }
            None => Err(anyhow!("the output is not being read, so its end was not written")),
        };
        if let Some(error) = unlaunched {
            return Err(error.into());
        }
        let concluded = result.and_then(conclude);
        if interrupted && let Some(command) = &mut child {
            select! {
                _ = command.wait() => {}
                () = grace => terminate(Some(command)),
            }
        }
        match concluded {
            Err(error) if !is_closed_pipe(&error) => return Err(error),
            _ => {}
        }
        let Some(child) = &mut child else { return Ok(ExitCode::SUCCESS) };
        Ok(match signals.before_the_end(child.wait(), || ()).await {
            Some(status) => exit_code(status?),
            None => 128 + signals.number().unwrap_or(0),
        }
        .into())
    }
}

fn terminate(command: Option<&Child>) {
    if let Some(pid) = command.and_then(Child::id).and_then(|id| Pid::from_raw(id as i32)) {
        _ = kill_process(pid, Signal::TERM);
    }
}

fn raise_priority() {
    _ = setpriority_process(Some(rustix::thread::gettid()), NICE);
}

/// When the thread wakes, it waits for the running one to block or use up its slice. Otherwise it
/// would stop holders of locks, and everyone who waits for them. A policy that the user chose stays.
fn stop_preempting() {
    // SAFETY: the parameters are plain integers, and the thread is the caller.
    unsafe {
        let (thread, mut policy, mut parameters) = (libc::pthread_self(), -1, std::mem::zeroed());
        libc::pthread_getschedparam(thread, &mut policy, &mut parameters);
        if policy == libc::SCHED_OTHER {
            libc::pthread_setschedparam(thread, libc::SCHED_BATCH, &parameters);
        }
    }
}

fn watch<T: AsRawFd + AsFd>(owner: T) -> Option<AsyncFd<T>> {
    // SAFETY: `AsFd` promises that the descriptor stays open for as long as its owner lives.
    unsafe { AsyncFd::register_with_interest(owner, Interest::READABLE) }.ok()
}

async fn or_never(future: Option<impl Future<Output = ()>>) {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}

async fn wait_for_target(child: &mut Option<Child>, processes: Vec<OwnedFd>) {
    match child {
        Some(child) => _ = child.wait().await,
        None if processes.is_empty() => pending().await,
        None => {
            for process in processes.into_iter().filter_map(watch) {
                _ = process.readable().await;
            }
        }
    }
    // A process is reported dead a moment before its last switch.
    sleep(Duration::from_millis(1)).await;
}

async fn show_status(
    text: Option<Box<dyn FnMut(Duration) -> String>>,
    shared: bool,
    started: Instant,
) {
    let Some((mut text, mut line)) = text.zip(StatusLine::new(shared)) else {
        return pending().await;
    };
    let mut ticks = interval(STATUS_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    ticks.tick().await;
    let Ok(mut suspensions) = signal(SignalKind::from_raw(libc::SIGTSTP)) else {
        return pending().await;
    };
    loop {
        select! {
            _ = ticks.tick() => line.draw(&text(started.elapsed())),
            _ = suspensions.recv() => {
                line.erase();
                _ = signal_hook::low_level::emulate_default_handler(libc::SIGTSTP);
            }
        }
    }
}

async fn print_diagnostics(diagnostics: Option<Diagnostics>) -> Option<()> {
    let mut diagnostics = watch(diagnostics?)?;
    loop {
        let mut ready = diagnostics.readable_mut().await.ok()?;
        ready.get_inner_mut().flush();
        ready.clear_ready();
    }
}
