//! Finds a file's separate debug information, by build id or debug link, as its process would.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use object::{Object, ReadCache};

use super::{
    elf::{self, Layout},
    in_root::open_in_root,
};

const FOLDER: &str = "/usr/lib/debug";
/// A larger file is not read for its checksum.
const LARGEST_SUMMED: u64 = 4 << 30;

/// A file in the right place. It may still be left from another build.
pub struct DebugFile {
    pub file: File,
    /// What the debug link expects of it.
    checksum: Option<u32>,
}

impl DebugFile {
    /// Opens them at once, since `root` and its mounts go when the process does. `path` is that of
    /// `file` under `root`.
    pub fn candidates(file: &File, path: &Path, root: &Path) -> Vec<Self> {
        let mut seen = Vec::from_iter(identity(file));
        let mut found = Vec::new();
        for (place, checksum) in places(file, path).unwrap_or_default() {
            for file in [root, Path::new("/")].iter().filter_map(|root| open_in_root(root, &place))
            {
                if let Some(identity) = identity(&file).filter(|identity| !seen.contains(identity))
                {
                    seen.push(identity);
                    found.push(Self { file, checksum });
                }
            }
        }
        found
    }

    /// Its layout, if it is for the same build as `program`.
    pub fn verified(&self, program: &Layout) -> Option<Layout> {
        let own = Layout::read(&self.file)?;
        let agrees = if own.build_id.is_empty() || program.build_id.is_empty() {
            self.checksum.is_none_or(|expected| checksum(&self.file) == Some(expected))
        } else {
            own.build_id == program.build_id
        };
        agrees.then_some(own)
    }
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn places(file: &File, path: &Path) -> Option<Vec<(PathBuf, Option<u32>)>> {
    let cache = ReadCache::new(file);
    let elf = object::File::parse(&cache).ok()?;
    let mut places = Vec::new();
    if let Some((start, rest)) = elf::build_id(&elf).split_at_checked(2) {
        places.push((format!("{FOLDER}/.build-id/{start}/{rest}.debug").into(), None));
    }
    if let Some(((name, checksum), folder)) = elf.gnu_debuglink().ok().flatten().zip(path.parent())
    {
        let mirrored = Path::new(FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.into(), folder.join(".debug"), mirrored, FOLDER.into()];
        places.extend(folders.map(|folder| (folder.join(OsStr::from_bytes(name)), Some(checksum))));
    }
    Some(places)
}

fn checksum(file: &File) -> Option<u32> {
    let len = Some(file.metadata().ok()?.len()).filter(|len| *len <= LARGEST_SUMMED)?;
    let (mut sum, mut buffer) = (crc32fast::Hasher::new(), vec![0; 1 << 16]);
    for at in (0..len).step_by(buffer.len()) {
        let read = file.read_at(&mut buffer, at).ok()?;
        sum.update(&buffer[..read]);
    }
    Some(sum.finalize())
}
