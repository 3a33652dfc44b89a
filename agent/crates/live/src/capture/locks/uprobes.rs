//! Chooses the files whose pthread functions are probed, and attaches to them.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs,
    num::NonZeroU32,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use aya::programs::{
    UProbe,
    uprobe::{UProbeAttachPoint, UProbeScope},
};
use ktrail_trace::{Function, Name, PthreadLevel, Role, Tid};
use object::{Object, ObjectSection, ReadCache};

use super::{Batches, PrivateFile, sites};
use crate::capture::{Error, Mapping, Options, Target};

/// A mutex changes hands inside a condition variable's wait, so its level needs those too.
fn functions(levels: &[PthreadLevel]) -> Vec<Function> {
    let has_mutexes = levels.contains(&PthreadLevel::Mutex);
    Function::all()
        .filter(|function| {
            levels.contains(&function.level()) || has_mutexes && function.role() == Role::CondWait
        })
        .collect()
}

struct Attacher<'a> {
    program: &'a mut UProbe,
    batches: Option<Batches>,
    functions: Vec<Function>,
    links: &'a mut Vec<OwnedFd>,
}

/// Returns the copies that a command must be started with. `marked` are the processes that `-p` has
/// found, with their descendants.
pub fn attach(
    program: &mut UProbe,
    batches: Option<Batches>,
    links: &mut Vec<OwnedFd>,
    options: &Options,
    marked: &[Tid],
) -> Result<Vec<PrivateFile>, Error> {
    let mut attacher =
        Attacher { program, batches, links, functions: functions(&options.features.pthread) };
    match &options.target {
        Target::Command(_) => return attacher.command(&options.program),
        Target::Processes(pids) => {
            for &pid in marked.iter().filter(|pid| pid.0 != std::process::id()) {
                let file = libc_of(pid).unwrap_or_else(|| format!("/proc/{pid}/exe").into());
                match attacher.shared(&file, NonZeroU32::new(pid.0)) {
                    Err(error) if !pids.contains(&pid) => log::warn!("{error}"),
                    result => result?,
                }
            }
        }
        Target::System | Target::Cgroup { .. } => {
            let pids = fs::read_dir("/proc").map_err(Error::doing("list the processes"))?.flatten();
            let in_use =
                pids.filter_map(|entry| libc_of(Tid(entry.file_name().to_str()?.parse().ok()?)));
            let identify = |file: PathBuf| {
                Some((file.metadata().map(|file| (file.dev(), file.ino())).ok()?, file))
            };
            let files: BTreeMap<_, _> =
                in_use.chain(libc_for(Path::new(SHELL))).filter_map(identify).collect();
            let failures: Vec<_> =
                files.values().filter_map(|file| attacher.shared(file, None).err()).collect();
            if failures.len() == files.len() {
                return Err(failures.into_iter().next().unwrap_or(Error::Kernel(
                    "use -e pthread".into(),
                    "no process uses glibc".into(),
                )));
            }
            failures.iter().for_each(|error| log::warn!("{error}"));
        }
    }
    Ok(Vec::new())
}

/// Its C library stands for that of whatever a script runs.
const SHELL: &str = "/bin/sh";

impl Attacher<'_> {
    fn command(&mut self, program: &Path) -> Result<Vec<PrivateFile>, Error> {
        let is_elf = fs::File::open(program)
            .is_ok_and(|file| object::FileKind::parse(&ReadCache::new(file)).is_ok());
        let files = match libc_for(program) {
            None if is_elf => vec![program.to_owned()],
            own => Vec::from_iter(own.or_else(|| libc_for(Path::new(SHELL)))),
        };
        files.iter().map(|file| self.private(file)).collect()
    }

    fn private(&mut self, file: &Path) -> Result<PrivateFile, Error> {
        let file = file.canonicalize().map_err(Error::doing(action(file)))?;
        let bytes = fs::read(&file).map_err(Error::doing(action(&file)))?;
        let copy = PrivateFile::new(&file, &bytes).map_err(Error::doing(format!(
            "give the command a copy of {}",
            Name::from_os(&file)
        )))?;
        self.probe(&file, &bytes, &copy.path(), None)?;
        Ok(copy)
    }

    fn shared(&mut self, file: &Path, pid: Option<NonZeroU32>) -> Result<(), Error> {
        let name = fs::read_link(file).unwrap_or(file.into());
        self.probe(&name, &fs::read(file).map_err(Error::doing(action(&name)))?, file, pid)
    }

    fn probe(
        &mut self,
        name: &Path,
        bytes: &[u8],
        file: &Path,
        pid: Option<NonZeroU32>,
    ) -> Result<(), Error> {
        let sites = sites::find(bytes, &self.functions).map_err(Error::doing(action(name)))?;
        log::debug!("{} probes in {}", sites.len(), Name::from_os(name));
        if let Some(batches) = &self.batches {
            self.links.push(
                batches
                    .attach(file, &sites, pid.map_or(0, NonZeroU32::get))
                    .map_err(Error::doing(action(name)))?,
            );
            return Ok(());
        }
        let scope = pid.map_or(UProbeScope::AllProcesses, UProbeScope::OneProcess);
        for (offset, site) in sites {
            let point =
                UProbeAttachPoint { location: offset.into(), cookie: Some(site.cookie().into()) };
            self.program.attach(point, file, scope).map_err(Error::doing(action(name)))?;
        }
        Ok(())
    }
}

fn action(file: &Path) -> String {
    format!("probe the pthread functions of {}", Name::from_os(file))
}

/// glibc lies beside its dynamic linker. musl is its own.
fn libc_for(program: &Path) -> Option<PathBuf> {
    let cache = ReadCache::new(fs::File::open(program).ok()?);
    let linker = object::File::parse(&cache).ok()?.section_by_name(".interp")?.data().ok()?;
    let linker = Path::new(OsStr::from_bytes(linker.strip_suffix(&[0])?)).canonicalize().ok()?;
    Some(if is_libc(linker.as_os_str().as_bytes()) {
        linker
    } else {
        linker.with_file_name("libc.so.6")
    })
}

fn is_libc(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    [&b"libc.so"[..], b"libc-2.", b"ld-musl-"].iter().any(|start| name.starts_with(start))
}

/// The file that the process has mapped, whatever its root and though it has been replaced since.
fn libc_of(pid: Tid) -> Option<PathBuf> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    let libc = Mapping::parse(&maps).find(|mapping| is_libc(mapping.path.bytes()))?;
    Some(format!("/proc/{pid}/map_files/{:x}-{:x}", libc.start, libc.end).into())
}
