//! A folder of earlier files, for tests of what a command does to them.

use std::{collections::BTreeMap, fs, path::PathBuf};

use crate::Lab;

/// A recording of a whole VM.
pub const TRACE: &[u8] = include_bytes!("../fixtures/whole-system.ktr");

/// Everything under `out`, hidden files too. A folder has no contents.
pub fn tree(lab: &Lab) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![lab.path("out")]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            folders.extend(path.is_dir().then(|| path.clone()));
            found.insert(path.strip_prefix(lab.path("out")).unwrap().into(), fs::read(path).ok());
        }
    }
    found
}

pub fn names(lab: &Lab) -> Vec<String> {
    tree(lab).keys().map(|path| path.display().to_string()).collect()
}

/// A lab with `trace.ktr`, and a folder `out` with files that each hold their own name.
pub fn lab_with(earlier: &[&str]) -> Lab {
    let lab = Lab::new();
    fs::write(lab.path("trace.ktr"), TRACE).unwrap();
    lab.run("mkdir -m 777 out");
    earlier.iter().for_each(|name| fs::write(lab.path("out").join(name), name).unwrap());
    lab
}
