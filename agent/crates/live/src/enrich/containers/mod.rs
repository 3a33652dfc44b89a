//! Tells a cgroup's container from its path, and from the files that its runtime leaves on disk. No
//! runtime's daemon is asked: it may be the very thing that is slow.

mod files;
#[cfg(test)]
mod tests;

use std::path::Path;

use files::Files;
use ktrail_trace::{Container, Name};

/// How much of an id stands for a name, as in `docker ps`.
const SHORT_ID: usize = 12;
/// The same for a pod's UUID, up to its first hyphen.
const SHORT_UUID: usize = 8;

/// A container with what a user may call it.
pub struct Found {
    pub container: Container,
    /// Empty if its name is all that it has.
    pub id: String,
}

/// The container that the cgroup at `path` belongs to. `root` is the host's root folder.
///
/// Containers may be nested. The innermost that has a name on the host counts, or else the innermost.
pub fn of_cgroup(root: &Path, path: &str) -> Option<Found> {
    let steps = Vec::from_iter(path.split('/'));
    let user = steps.iter().find_map(|step| between(step, "user-", ".slice")?.parse().ok());
    let files = Files { root, user };
    let mut nameless = None;
    for depth in (1..steps.len()).rev() {
        let (step, parent) = (steps[depth], steps[depth - 1]);
        let (id, names) = match id_in(step) {
            Some(id) => (id, files.names(id)),
            None if let Some(name) = machine_in(step) => ("", Some((name, None))),
            // containerd itself takes any word for an id, and puts it under its namespace.
            None if depth == 2 && files.has_task(parent, step) => ("", Some((step.into(), None))),
            None => continue,
        };
        let is_named = names.is_some();
        let (name, pod) = names.unwrap_or_else(|| (id[..SHORT_ID].into(), None));
        let pod = pod.or_else(|| pod_in(&files, step)).or_else(|| pod_in(&files, parent));
        let (name, pod, cgroup) =
            (Name::new(name), pod.map(Name::new), Name::new(steps[..=depth].join("/")));
        let found = Found { container: Container { name, pod, cgroup }, id: id.into() };
        if is_named {
            return Some(found);
        }
        nameless.get_or_insert(found);
    }
    nameless
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    text.strip_prefix(start)?.strip_suffix(end)
}

fn is_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// `docker-ID.scope`, `SLICE:cri-containerd:ID` or just `ID`. A container's monitor, `conmon`, has a
/// cgroup beside it with the same id.
fn id_in(step: &str) -> Option<&str> {
    let id = step.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    (is_id(id) && !step.contains("conmon")).then_some(id)
}

/// The name of a container of systemd-nspawn or LXC. libvirt's virtual machines are none.
fn machine_in(step: &str) -> Option<String> {
    let name = between(step, "systemd-nspawn@", ".service")
        .or(between(step, "machine-", ".scope"))
        .or(step.strip_prefix("lxc.payload."))?;
    Some(name.replace(r"\x2d", "-")).filter(|name| !name.starts_with("qemu-"))
}

/// The pod of the kubelet's `kubepods-burstable-podUUID.slice` or `podUUID`, or that of Podman's
/// `machine-libpod_pod_ID.slice`.
fn pod_in(files: &Files, step: &str) -> Option<String> {
    let step = step.split(':').next()?.trim_end_matches(".slice");
    if let Some((_, id)) = step.rsplit_once("libpod_pod_") {
        return is_id(id).then(|| id[..SHORT_ID].into());
    }
    let uuid = step.rsplit_once("pod")?.1.replace('_', "-");
    let is_uuid = uuid.len() >= 32 && uuid.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit());
    is_uuid.then(|| files.pod(&uuid).unwrap_or_else(|| uuid[..SHORT_UUID].into()))
}
