//! Has the kernel verify programs, several at once, and words its refusals.

use std::{sync::Mutex, thread, time::Instant};

use aya::{
    Btf, Ebpf,
    programs::{Program, ProgramError},
};
use foldhash::HashMap;

use super::{Error, catalog, preflight};

/// The slowest program takes about a quarter of the time of them all.
const MOST_THREADS: usize = 4;

/// The programs that the kernel has refused.
pub struct Refusals(HashMap<String, ProgramError>);

impl Refusals {
    pub fn check(&mut self, name: &str) -> Result<(), Error> {
        self.0.remove(name).map_or(Ok(()), |error| Err(rejection(name, error)))
    }
}

/// Loads each of the `wanted` programs for its hook.
pub fn load(ebpf: &mut Ebpf, wanted: &HashMap<&str, &str>, btf: &Btf) -> Refusals {
    let programs =
        ebpf.programs_mut().filter_map(|(name, it)| Some((name, *wanted.get(name)?, it)));
    let (queue, refusals) = (Mutex::new(Vec::from_iter(programs)), Mutex::default());
    let work = || {
        while let Some((name, hook, program)) = queue.lock().ok().and_then(|mut it| it.pop()) {
            let started = Instant::now();
            let loaded = match program {
                Program::BtfTracePoint(program) => program.load(hook, btf),
                Program::FEntry(program) => program.load(hook, btf),
                Program::FExit(program) => program.load(hook, btf),
                Program::Iter(program) => program.load(hook, btf),
                Program::TracePoint(program) => program.load(),
                Program::UProbe(program) => program.load(),
                Program::PerfEvent(program) => program.load(),
                _ => Err(ProgramError::UnexpectedProgramType),
            };
            log::debug!("the verifier took {:.1?} for {name}", started.elapsed());
            if let (Err(error), Ok(mut refusals)) = (loaded, refusals.lock()) {
                HashMap::insert(&mut refusals, name.to_owned(), error);
            }
        }
    };
    thread::scope(|threads| {
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            _ = thread::Builder::new().spawn_scoped(threads, work);
        }
        work();
    });
    Refusals(refusals.into_inner().unwrap_or_default())
}

fn rejection(name: &str, error: ProgramError) -> Error {
    let ProgramError::LoadError { io_error, verifier_log } = error else {
        return Error::doing(format!("load the {name} probe"))(error);
    };
    if io_error.raw_os_error() == Some(preflight::ENOTSUPP) && name == catalog::FIRST_PROBE {
        return Error::Unfit(preflight::without_atomics());
    }
    let log = verifier_log.to_string();
    log::debug!("{log}");
    // Lockdown hides this helper, and shows itself only where securityfs is mounted.
    let is_refusal =
        |line: &&str| line.contains("unknown func") || line.contains("cannot use helper");
    if log.lines().filter(is_refusal).any(|line| line.contains("bpf_probe_read")) {
        return Error::Unfit(preflight::locked_down());
    }
    // Recent kernels follow the reason with a long report.
    let mut lines = log.split("\nVerification failed:").take(1).flat_map(|it| it.lines().rev());
    let statistics = ["processed ", "verification time", "stack depth", "subprog "];
    match lines
        .find(|line| !line.is_empty() && !statistics.iter().any(|start| line.starts_with(start)))
    {
        Some(line) => Error::Rejected(name.into(), line.into()),
        None => Error::Rejected(name.into(), io_error.to_string()),
    }
}
