//! Runs a capture from start to end: the command, the duration, signals and the live line.
//!
//! The consumer gets a thread of its own, so that however it blocks, signals are still heard.

pub mod diagnosing;
mod ending;
pub mod feed;
pub mod inherited;
pub mod launch;
mod names;
mod priority;
pub mod profiling;
pub mod recording;
pub mod signals;
pub mod streaming;
mod target;

use std::{
    convert::Infallible,
    fs::File,
    future::pending,
    io::{self, IsTerminal},
    os::fd::{AsFd, AsRawFd, OwnedFd},
    pin::pin,
    process::{ExitCode, Stdio},
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use tokio::{
    io::{Interest, unix::AsyncFd},
    process::Child,
    select,
    signal::unix::{SignalKind, signal},
    sync::oneshot,
    time::{interval, sleep},
};

pub use crate::session::feed::Feed;
use ktrail_live::{
    capture::{Diagnostics, Live, Options, Probes},
    enrich::{TracedProcesses, secrets::Masker},
};
use ktrail_trace::Meta;

pub use target::{Process, Wanted};

use crate::{
    error::is_closed_pipe,
    output::protect,
    render::{status::StatusLine, units::counted},
    say,
    session::{
        ending::{Ending, Stop, explain_wait, mention_survivors},
        inherited::Inherited,
        launch::{Launch, exit_code},
        priority::{Priority, stop_preempting},
        signals::Signals,
    },
};

/// How long the backlog may take after a signal.
const BACKLOG_PATIENCE: Duration = Duration::from_millis(900);
const STATUS_INTERVAL: Duration = Duration::from_millis(200);

pub struct Session {
    probes: Probes,
    launch: Option<Launch>,
    processes: Vec<OwnedFd>,
    /// Secrets stay in command lines.
    raw_args: bool,
    pub duration: Option<Duration>,
    /// Gives the live line, from the time so far.
    pub status: Option<Box<dyn FnMut(Duration) -> String>>,
    /// Set by a consumer that prunes its tracker, to the memory that it may use in all.
    pub budget: Option<u64>,
}

impl Session {
    /// Finds the target and attaches the probes. Nothing is recorded yet.
    pub fn prepare(target: &Wanted, adjust: impl FnOnce(&mut Options)) -> Result<Self> {
        let mut launch = Launch::find(&target.command)?;
        let &Wanted { raw_args, no_children, .. } = target;
        let (target, processes) = target.resolve()?;
        let mut options = Options::new(target);
        options.present_children = !no_children;
        options.raw_names = raw_args;
        adjust(&mut options);
        options.program = launch.as_ref().map(|launch| launch.program.clone()).unwrap_or_default();
        // An output must not take the place of the program that is traced.
        File::open(&options.program).iter().try_for_each(protect)?;
        let mut probes = Probes::load(options)?;
        if let Some(launch) = &mut launch {
            launch.private_files = std::mem::take(&mut probes.private_files);
        }
        // Parsing the kernel's BTF leaves tens of megabytes of free heap.
        release_free_heap();
        Ok(Self { probes, launch, processes, raw_args, duration: None, status: None, budget: None })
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
        let (traced, consumer_priority) = (TracedProcesses::default(), Arc::new(OnceLock::new()));
        let name = if live.unwinds() { "ktrail-symbols" } else { "ktrail-drain" };
        let masker = Masker::default();
        let consumer = thread::Builder::new().name(name.into()).spawn({
            let masker = (!self.raw_args).then(|| masker.clone());
            let (traced, priority) = (traced.clone(), consumer_priority.clone());
            move || {
                priority.get_or_init(Priority::of_this_thread);
                stop_preempting();
                let feed = Feed::new(live, traced, masker, self.budget).map_err(Into::into);
                _ = sender.send(feed.and_then(|mut feed| consume(&mut feed)));
            }
        })?;
        // After a signal the file must be completed at once, however busy the machine is.
        let hurry = || {
            gate.hurry(BACKLOG_PATIENCE);
            consumer_priority.get().copied().into_iter().for_each(Priority::raise);
        };
        let has_command = self.launch.is_some();
        let (mut child, unlaunched) = match self.launch.map(Launch::spawn).transpose() {
            Ok(child) => (child, None),
            Err(error) => (None, Some(error)),
        };

        // This thread only waits for the moment to stop. Raised earlier, it would pass its
        // priority on to the command.
        let priority = Priority::of_this_thread();
        priority.raise();
        let mut time_is_up = pin!(or_never(self.duration.map(sleep)));
        let mut result = None;
        let mut stop = if unlaunched.is_some() {
            Stop::TargetEnded
        } else {
            select! {
                biased;
                _ = signals.next() => Stop::Signal,
                early = &mut consumed => {
                    let has_failed = !matches!(result.insert(early), Ok(Ok(_)));
                    if has_failed { Stop::Failed } else { Stop::ConsumerDone }
                }
                () = wait_for_target(&mut child, self.processes) => Stop::TargetEnded,
                () = &mut time_is_up => Stop::TimeIsUp,
                never = show_status(self.status, has_command, started) => match never {},
            }
        };
        gate.close()?;
        if stop == Stop::Signal {
            hurry();
        }
        let mut ending = Ending::begin(stop, &signals, child.as_ref());

        let result = match result {
            Some(result) => Some(result),
            None => signals.before_the_end(consumed, hurry).await,
        };
        let result = match result {
            Some(result) => {
                _ = consumer.join();
                result.context("the recording thread failed").flatten()
            }
            None => Err(anyhow!("the output is blocked, so its end was not written")),
        };
        if let Some(error) = unlaunched {
            return Err(error.into());
        }
        priority.restore();
        let concluded = result.and_then(conclude);
        if masker.count() > 0 {
            say!(
                "ktrail: masked {} in command lines. Masking goes by pattern, so it can miss some; \
                 --raw-args keeps them all.",
                counted(masker.count(), "secret")
            );
        }
        let mut code = 0;
        if let Some(command) = &mut child {
            if let (Stop::Failed, Err(error)) = (stop, &concluded) {
                stop = select! {
                    biased;
                    _ = signals.next() => Stop::Signal,
                    _ = command.wait() => Stop::Failed,
                    () = time_is_up => Stop::TimeIsUp,
                    never = explain_wait(error) => match never {},
                };
                ending = Ending::begin(stop, &signals, Some(command));
            }
            ending.complete(command).await;
            if stop == Stop::TargetEnded && concluded.is_ok() {
                mention_survivors(&traced);
            }
            code = match signals.before_the_end(command.wait(), || ()).await {
                Some(status) => exit_code(status?),
                None => 128 + signals.number().unwrap_or(0),
            };
        }
        match concluded {
            Err(error) if !is_closed_pipe(&error) => Err(error),
            _ => Ok(code.into()),
        }
    }
}

/// Gives the memory that the allocator holds unused back to the system.
pub(super) fn release_free_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0)
    };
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
) -> Infallible {
    let Some((mut text, mut line)) = text.zip(StatusLine::new(shared)) else {
        return pending().await;
    };
    let mut ticks = interval(STATUS_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    ticks.tick().await;
    // A handler would make a signal that the caller ignores suspend ktrail.
    while Inherited::get().ignores(libc::SIGTSTP) {
        line.draw(&text(started.elapsed()));
        ticks.tick().await;
    }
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
