//! The recording that `why` makes for itself.

use std::{fs::File, io::Seek, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use ktrail_analysis::syscalls::demand::Demand;
use ktrail_live::capture::max_frequency;
use ktrail_trace::{Feature, Features, Name, Scope, replay};

use super::{Feed, Session, Wanted, recording::Progress};
use crate::{
    error::Usage,
    input::open_file,
    output::{
        Output, Outputs,
        rotation::{Parts, Rotation},
    },
    render::units::{count, duration},
};

/// For any target but a command.
const DURATION: Duration = Duration::from_secs(5);
/// A stall of 20 ms gets ten samples. The rate is a prime, so that it keeps step with no timer.
const FREQUENCY: u32 = 499;
/// One thread unwinds the samples of all CPUs, so a large machine gets a lower rate.
const MAX_SAMPLES_A_SECOND: u32 = 4000;

pub fn prepare(target: &Wanted, duration: Option<Duration>) -> Result<Session> {
    // SAFETY: it takes no pointer.
    let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as u32;
    let frequency = ((MAX_SAMPLES_A_SECOND / cpus) | 1).clamp(Features::USUAL_FREQUENCY, FREQUENCY);
    let mut session = Session::prepare(target, |options| {
        options.features = Features::from_iter([Feature::Sockets, Feature::Syscalls]);
        options.features.frequency = frequency.min(max_frequency().unwrap_or(u32::MAX));
        options.partial_syscalls = true;
    })?;
    session.duration = duration.or(target.command.is_empty().then_some(DURATION));
    Ok(session)
}

/// Records to `path`, or else to a file with no name, and gives the trace to `explain`.
pub fn run(
    mut session: Session,
    path: Option<PathBuf>,
    explain: impl FnOnce((File, Name)) -> Result<()>,
) -> Result<ExitCode> {
    let mut outputs = Outputs::default();
    let (output, temporary) = match &path {
        Some(path) => {
            let is_stream = path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir());
            ensure!(!is_stream, Usage("why reads its trace back, so -o must name a file"));
            (outputs.create_binary(path)?, None)
        }
        None => Output::temporary().map(|(output, file)| (output, Some(file)))?,
    };
    let progress = Progress::default();
    session.status = Some(Box::new(status(progress.clone(), session.duration)));
    let consume = move |feed: &mut Feed| {
        let meta = feed.source.meta();
        let mut file = Parts::new(output, outputs, PathBuf::new(), Rotation::default(), meta, &[])?;
        let is_command = matches!(meta.target, Scope::Command { .. });
        let demand = Demand::new(is_command, |are_wanted| feed.gate.want_syscalls(are_wanted));
        replay(&mut *feed.source, &mut (&mut file, (demand, progress)))?;
        Ok(file.finish()?.1)
    };
    session.run(consume, |mut outputs: Outputs| {
        outputs.commit()?;
        explain(match temporary {
            Some(mut file) => file.rewind().map(|()| (file, Name::new("the recording")))?,
            None => open_file(&path.unwrap_or_default())?,
        })
    })
}

fn status(progress: Progress, limit: Option<Duration>) -> impl FnMut(Duration) -> String {
    let limit = limit.map(|limit| format!(" of {}", duration(limit.as_nanos() as u64)));
    move |elapsed| {
        format!(
            "ktrail: recording, {:.1} s{}, {} events; Ctrl-C stops and explains",
            elapsed.as_secs_f64(),
            limit.as_deref().unwrap_or_default(),
            count(progress.events()),
        )
    }
}
