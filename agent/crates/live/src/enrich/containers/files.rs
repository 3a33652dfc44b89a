//! What each container runtime leaves on disk. Only names are taken from it.

use std::{
    fs,
    io::Read,
    path::{Path, PathBuf},
};

use serde_json::Value;

use crate::symbols::in_root::open_in_root;

/// A user without root writes some of these files.
const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_NAME: usize = 253;

/// The folders in which containerd keeps a folder for each namespace, and in that one for each task.
const CONTAINERD: [&str; 3] = [
    "run/containerd/io.containerd.runtime.v2.task",
    "run/k3s/containerd/io.containerd.runtime.v2.task",
    "var/snap/microk8s/common/run/containerd/io.containerd.runtime.v2.task",
];

/// The labels with a container's name, its pod's namespace and its pod's name: those of containerd,
/// and those of CRI-O and cri-dockerd.
const LABELS: [[&str; 3]; 2] = [
    [
        "io.kubernetes.cri.container-name",
        "io.kubernetes.cri.sandbox-namespace",
        "io.kubernetes.cri.sandbox-name",
    ],
    ["io.kubernetes.container.name", "io.kubernetes.pod.namespace", "io.kubernetes.pod.name"],
];

/// A container's name, and its pod's.
pub type Names = (String, Option<String>);

pub struct Files<'a> {
    pub root: &'a Path,
    /// The user whose own runtime may have started the container.
    pub user: Option<u32>,
}

impl Files<'_> {
    pub fn names(&self, id: &str) -> Option<Names> {
        let names = self.docker(id).or_else(|| self.containerd(id)).or_else(|| self.storage(id));
        let is_usual = |name: &String| (1..=2 * LONGEST_NAME + 1).contains(&name.len());
        names
            .or_else(|| self.kubelet(id))
            .filter(|(name, pod)| is_usual(name) && pod.iter().all(is_usual))
    }

    /// `namespace/name`, from the folder of its logs.
    pub fn pod(&self, uuid: &str) -> Option<String> {
        self.list("var/log/pods").find_map(|folder| {
            let (namespace, name) =
                folder.strip_suffix(uuid)?.strip_suffix('_')?.split_once('_')?;
            Some(format!("{namespace}/{name}"))
        })
    }

    pub fn has_task(&self, namespace: &str, id: &str) -> bool {
        CONTAINERD.iter().any(|tasks| self.root.join(tasks).join(namespace).join(id).exists())
    }

    fn docker(&self, id: &str) -> Option<Names> {
        let settings = self.json("etc/docker/daemon.json").unwrap_or_default();
        let chosen = settings["data-root"].as_str().map(PathBuf::from);
        let usual = ["var/lib/docker", "var/snap/docker/common/var-lib-docker"].map(PathBuf::from);
        let mut folders = self.in_home("docker").into_iter().chain(chosen).chain(usual);
        let config =
            folders.find_map(|it| self.json(it.join(format!("containers/{id}/config.v2.json"))))?;
        in_kubernetes(&config["Config"]["Labels"])
            .or_else(|| Some((config["Name"].as_str()?.trim_start_matches('/').into(), None)))
    }

    fn containerd(&self, id: &str) -> Option<Names> {
        let namespaces =
            |tasks| self.list(tasks).map(move |namespace| format!("{tasks}/{namespace}"));
        let mut folders = CONTAINERD.into_iter().flat_map(namespaces);
        let spec = folders.find_map(|folder| self.json(format!("{folder}/{id}/config.json")))?;
        let labels = &spec["annotations"];
        in_kubernetes(labels).or_else(|| Some((labels["nerdctl/name"].as_str()?.into(), None)))
    }

    /// Podman and CRI-O share their storage, which has a folder for its driver.
    fn storage(&self, id: &str) -> Option<Names> {
        let stores = self
            .in_home("containers/storage")
            .into_iter()
            .chain(["var/lib/containers/storage".into()]);
        let drivers = |store: PathBuf| {
            self.list(store.clone())
                .filter(|name| name.ends_with("-containers"))
                .map(move |it| store.join(it))
        };
        stores.flat_map(drivers).find_map(|folder| {
            let spec = self.json(folder.join(id).join("userdata/config.json")).unwrap_or_default();
            in_kubernetes(&spec["annotations"]).or_else(|| {
                ["containers.json", "volatile-containers.json"].into_iter().find_map(|list| {
                    let list = self.json(folder.join(list))?;
                    let entry = list.as_array()?.iter().find(|entry| entry["id"] == id)?;
                    Some((entry["names"][0].as_str()?.into(), None))
                })
            })
        })
    }

    /// With any runtime, the kubelet links each container's log as `POD_NAMESPACE_NAME-ID.log`.
    fn kubelet(&self, id: &str) -> Option<Names> {
        self.list("var/log/containers").find_map(|link| {
            let names = link.strip_suffix(".log")?.strip_suffix(id)?.strip_suffix('-')?;
            let [pod, namespace, name] = Vec::from_iter(names.split('_')).try_into().ok()?;
            Some((name.into(), Some(format!("{namespace}/{pod}"))))
        })
    }

    /// A folder of the user's data. Only /etc/passwd is read, since other sources of users can block.
    fn in_home(&self, folder: &str) -> Option<PathBuf> {
        let (user, users) = (self.user?.to_string(), self.read(Path::new("etc/passwd"))?);
        String::from_utf8_lossy(&users).lines().find_map(|line| {
            match Vec::from_iter(line.split(':'))[..] {
                [_, _, id, _, _, home, _] if id == user => {
                    Some(Path::new(home).join(".local/share").join(folder))
                }
                _ => None,
            }
        })
    }

    fn list<P: AsRef<Path>>(&self, folder: P) -> impl Iterator<Item = String> + use<P> {
        let folder = folder.as_ref().strip_prefix("/").unwrap_or(folder.as_ref());
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        open_in_root(self.root, path)?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn json(&self, path: impl AsRef<Path>) -> Option<Value> {
        serde_json::from_slice(&self.read(path.as_ref())?).ok()
    }
}

/// The container that only holds a pod's namespaces has no name of its own, and is called `POD`.
fn in_kubernetes(labels: &Value) -> Option<Names> {
    LABELS.into_iter().find_map(|keys| {
        let [name, namespace, pod] = keys.map(|key| labels[key].as_str());
        Some((name.unwrap_or("POD").into(), Some(format!("{}/{}", namespace?, pod?))))
    })
}
