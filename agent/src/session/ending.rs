//! What becomes of the traced command when its recording stops, and what the user is told of that.

use std::{convert::Infallible, future::pending, time::Duration};

use ktrail_live::enrich::TracedProcesses;
use ktrail_trace::Name;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::Child,
    time::{Instant, sleep, timeout_at},
};

use super::signals::Signals;
use crate::say;

/// Ctrl-C reaches the command too. It gets this long to end in its own way.
const COMMAND_GRACE: Duration = Duration::from_millis(1400);
/// A shorter wait for the command needs no explanation.
const NOTICEABLE_WAIT: Duration = Duration::from_secs(1);
const MAX_SURVIVORS_NAMED: usize = 3;

/// Why a recording stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    TargetEnded,
    TimeIsUp,
    Signal,
    /// The consumer wants no more, as when `top` is left.
    ConsumerDone,
    /// The consumer could not go on, as on a full disk or a closed pipe.
    Failed,
}

/// What remains to be done about the command once the results are printed.
pub enum Ending {
    Nothing,
    TerminateAt(Instant),
    /// The command was sent SIGTERM for this reason, which the user may not expect.
    Announce(&'static str),
}

impl Ending {
    /// Ends the command only if the user asked for the stop.
    pub fn begin(stop: Stop, signals: &Signals, command: Option<&Child>) -> Self {
        let ending = match stop {
            Stop::TargetEnded | Stop::Failed => return Self::Nothing,
            Stop::Signal if signals.number() == Some(libc::SIGINT as u8) => {
                return Self::TerminateAt(Instant::now() + COMMAND_GRACE);
            }
            Stop::Signal => Self::Nothing,
            Stop::TimeIsUp => Self::Announce("the time given with -d was up"),
            Stop::ConsumerDone => Self::Announce("tracing was stopped"),
        };
        command.into_iter().for_each(terminate);
        ending
    }

    pub async fn complete(self, command: &mut Child) {
        match self {
            Self::Nothing => {}
            Self::TerminateAt(deadline) => {
                if timeout_at(deadline, command.wait()).await.is_err() {
                    terminate(command);
                }
            }
            Self::Announce(reason) => {
                say!("ktrail: {reason}, so ktrail sent SIGTERM to end the command");
            }
        }
    }
}

fn terminate(command: &Child) {
    if let Some(pid) = command.id().and_then(|id| Pid::from_raw(id as i32)) {
        _ = kill_process(pid, Signal::TERM);
    }
}

/// Says why ktrail is still there after `error`, if that lasts. It never returns.
pub async fn explain_wait(error: &anyhow::Error) -> Infallible {
    sleep(NOTICEABLE_WAIT).await;
    let cause = Name::new(error.root_cause().to_string());
    say!("ktrail: the recording has stopped: {cause}; the command is left to finish untraced");
    pending().await
}

/// A command that forks into the background leaves its work outside the recording.
pub fn mention_survivors(traced: &TracedProcesses) {
    let survivors = traced.running();
    if survivors.is_empty() {
        return;
    }
    let named = survivors.iter().take(MAX_SURVIVORS_NAMED);
    let mut list: Vec<_> = named.map(|(pid, comm)| format!("{comm} {pid}")).collect();
    if survivors.len() > MAX_SURVIVORS_NAMED {
        list.push(format!("and {} more", survivors.len() - MAX_SURVIVORS_NAMED));
    }
    say!(
        "ktrail: the recording ended with the command, but it left descendants that are still \
         running: {}. Trace one with -p {}",
        list.join(", "),
        survivors[0].0
    );
}
