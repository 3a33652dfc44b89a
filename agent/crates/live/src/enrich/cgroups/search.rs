//! Finds the cgroup that a user means.

use std::{
    fmt, fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use ktrail_trace::{CgroupId, Name};

use super::{all, folder_of};
use crate::enrich::{
    containers::{self, Found},
    host,
};

/// How many candidates a message lists.
const MAX_LISTED: usize = 8;
/// A shorter word is not taken for the start of an id.
const SHORTEST_ID: usize = 4;

#[derive(Clone)]
pub enum Wanted {
    /// Its folder, or its path as /proc/PID/cgroup and systemd give it.
    Path(PathBuf),
    /// A container's name or the start of its id, or a pod's name.
    Container(String),
    /// A unit of systemd. `.service` may be left out.
    Unit(String),
}

/// As on the command line.
impl fmt::Display for Wanted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "--cgroup {}", Name::from_os(path)),
            Self::Container(name) => write!(f, "--container {}", Name::new(name)),
            Self::Unit(name) => write!(f, "--unit {}", Name::new(name)),
        }
    }
}

/// A cgroup's folder.
#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
    pub id: CgroupId,
    /// That of the folder above.
    pub parent: CgroupId,
}

impl Wanted {
    pub fn find(&self) -> io::Result<Folder> {
        let mount = host::cgroups();
        let mounted =
            || mount.as_deref().ok_or(io::Error::other("this machine has no cgroup v2 hierarchy"));
        let path = match self {
            Self::Path(path) => by_path(mount.as_deref(), path)?,
            Self::Container(name) => folder_of(mounted()?, &of_container(mounted()?, name.trim())?),
            Self::Unit(name) => folder_of(mounted()?, &of_unit(mounted()?, name.trim())?),
        };
        let id = |folder: &Path| Ok::<_, io::Error>(CgroupId(fs::metadata(folder)?.ino()));
        let (own, parent) = (id(&path)?, id(&path.join(".."))?);
        // Resolving the link to the host's root would lead back into a container's own.
        let path =
            path.canonicalize().ok().filter(|it| id(it).is_ok_and(|id| id == own)).unwrap_or(path);
        Ok(Folder { path, id: own, parent })
    }
}

fn by_path(mount: Option<&Path>, path: &Path) -> io::Result<PathBuf> {
    let is_unified = |folder: &PathBuf| {
        rustix::fs::statfs(folder).is_ok_and(|found| found.f_type == libc::CGROUP2_SUPER_MAGIC)
    };
    let below_mount = mount.map(|mount| mount.join(path.strip_prefix("/").unwrap_or(path)));
    let mut candidates = [Some(path.to_owned()), below_mount].into_iter().flatten();
    match candidates.find(|folder| is_unified(folder) && folder.is_dir()) {
        Some(folder) => Ok(folder),
        None if path.exists() => Err(io::Error::other("not a folder of the cgroup v2 hierarchy")),
        None => Err(missing("no such cgroup".into())),
    }
}

/// The error for something that may only be out of sight.
fn missing(words: String) -> io::Error {
    let hint = if host::has_all_cgroups() {
        ""
    } else {
        "; ktrail sees only its own container's cgroups (see `ktrail doctor`)"
    };
    io::Error::other(words + hint)
}

fn listed(names: impl Iterator<Item = String>) -> String {
    let mut names = Vec::from_iter(names);
    names.sort();
    let more = if names.len() > MAX_LISTED { ", ..." } else { "" };
    names[..names.len().min(MAX_LISTED)].join(", ") + more
}

fn of_container(mount: &Path, name: &str) -> io::Result<Name> {
    let root = host::root();
    let own = |(_, path): (_, Name)| {
        containers::of_cgroup(root, &path.unicode()).filter(|found| found.container.cgroup == path)
    };
    let running = Vec::from_iter(all(mount).filter_map(own));
    // A name may leave out its first parts: `app`, `web-1/app` or `shop/web-1/app`.
    let wanted = format!("/{}", name.trim_start_matches('/'));
    let is_called = |full: &dyn fmt::Display| format!("/{full}").ends_with(&wanted);
    let chosen = |way: &dyn Fn(&Found) -> Option<Name>| {
        let mut cgroups = Vec::from_iter(running.iter().filter_map(|it| Some((way(it)?, it))));
        cgroups.dedup_by(|a, b| a.0 == b.0);
        Some(cgroups).filter(|cgroups| !cgroups.is_empty())
    };
    let of_pod = |found: &Found| {
        let path = found.container.cgroup.unicode();
        let parent = path.rsplit_once('/')?.0;
        let is_own = parent.rsplit('/').next()?.contains("pod");
        (is_own && is_called(found.container.pod.as_ref()?)).then(|| Name::new(parent))
    };
    let is_id = |found: &Found| name.len() >= SHORTEST_ID && found.id.starts_with(name);
    let cgroups = chosen(&|it| is_called(&it.container).then(|| it.container.cgroup.clone()))
        .or_else(|| chosen(&of_pod))
        .or_else(|| chosen(&|it| is_id(it).then(|| it.container.cgroup.clone())));
    match cgroups.as_deref() {
        Some([(path, _)]) => Ok(path.clone()),
        Some(many) => {
            let with_id = |(_, it): &(_, &Found)| match it.container.to_string() {
                name if it.id.starts_with(&name) => name,
                name => format!("{name} ({:.12})", it.id),
            };
            Err(io::Error::other(format!("it could be {}", listed(many.iter().map(with_id)))))
        }
        None if running.is_empty() => Err(missing("no container is running".into())),
        None => {
            let names = listed(running.iter().map(|it| it.container.to_string()));
            Err(missing(format!("no such container is running; these are: {names}")))
        }
    }
}

/// Users and containers may have units of the same name, further down. The host's own counts.
fn of_unit(mount: &Path, name: &str) -> io::Result<Name> {
    let is_it = |path: &Name| {
        let path = path.unicode();
        let step = path.rsplit('/').next().unwrap_or_default();
        step.strip_suffix(".service") == Some(name) || step == name && step.contains('.')
    };
    let depth = |path: &Name| path.bytes().iter().filter(|&&byte| byte == b'/').count();
    let mut paths = Vec::from_iter(all(mount).map(|it| it.1).filter(is_it));
    let least = paths.iter().map(depth).min();
    paths.retain(|path| Some(depth(path)) == least);
    match &paths[..] {
        [path] => Ok(path.clone()),
        [] => Err(missing(
            "no such unit is running; give its own name, as `systemctl status` shows it, and not an alias"
                .into(),
        )),
        many => {
            let paths = listed(many.iter().map(Name::to_string));
            Err(io::Error::other(format!("it could be {paths}; give one to --cgroup")))
        }
    }
}
