//! Finds the files that hold a program's debug information, as its process or a debugger would.
//!
//! Nothing is fetched from the network.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use ktrail_elf::{Image, Parts};

use super::{elf::hex_id, files::open_regular, in_root::open_in_root};

const FOLDER: &str = "/usr/lib/debug";
/// A larger file is not read for its checksum.
const LARGEST_SUMMED: u64 = 4 << 30;

/// The folders in which debuginfod's clients, such as gdb, keep what they have fetched.
static CACHES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let users = fs::read_to_string("/etc/passwd").unwrap_or_default();
    cache_folders(|name| env::var_os(name), &users)
});

/// Files in the right places. Any may still be left from another build.
#[derive(Default)]
pub struct DebugFiles {
    /// Each with the checksum that the debug link expects, if that led to it.
    separate: Vec<(File, Option<u32>)>,
    /// What dwz has moved out of the program or of `separate`.
    supplements: Vec<File>,
    /// The `.dwp` file of split DWARF.
    package: Option<File>,
    /// The process's root directory, and the program's folder in it.
    root: PathBuf,
    folder: PathBuf,
}

impl DebugFiles {
    /// Opens them at once, since `root` and its mounts go when the process does. `path` is that of
    /// `file` under `root`.
    pub fn find(file: &File, path: &Path, root: &Path) -> Option<Self> {
        let (program, folder) = (Image::open(file)?, path.parent().unwrap_or(path));
        let mut search = Search { root, seen: Vec::from_iter(identity(file)) };
        let mut separate = Vec::from_iter(search.by_id(&program.build_id).map(|file| (file, None)));
        let link = program.debug_link();
        for place in link.iter().flat_map(|link| linked_places(folder, &link.path)) {
            let checksum = link.as_ref().map(|link| link.check);
            separate.extend(search.open(&place).map(|file| (file, checksum)));
        }
        let unlinked = under_debug_folder(&path.with_added_extension("debug"));
        separate.extend(search.open(&unlinked).map(|file| (file, None)));

        let mut supplements = Vec::new();
        for file in separate.iter().map(|(file, _)| file).chain([file]) {
            let Some(link) = Image::open(file).and_then(|it| it.supplement_link()) else {
                continue;
            };
            // A relative path starts from the file itself, to which a symbolic link may have led.
            let own =
                fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
            supplements.extend(search.open(&own.with_file_name(&link.path)));
            supplements.extend(search.by_id(&link.check));
        }
        let package = path.with_added_extension("dwp");
        let package = [under_debug_folder(&package), package];
        let package = package.iter().rev().find_map(|place| search.open(place).next());
        Some(Self { separate, supplements, package, root: root.into(), folder: folder.into() })
    }

    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.separate.iter().map(|(file, _)| file).chain(&self.supplements).chain(&self.package)
    }

    /// Joins `program` with those that are from its build.
    pub fn parts(&self, program: Image) -> Parts {
        let verified = self.separate.iter().filter_map(|(file, expected)| {
            let own = Image::open(file)?;
            let agrees = if own.build_id.is_empty() || program.build_id.is_empty() {
                expected.is_some() && checksum(file) == *expected
            } else {
                own.build_id == program.build_id
            };
            agrees.then_some(own)
        });
        let (root, folder) = (self.root.clone(), self.folder.clone());
        // There is one `.dwo` file for each unit, so they are opened only when they are needed.
        let open_split = move |path: &Path| {
            let mut search = Search { root: &root, seen: Vec::new() };
            let places = [folder.join(path), folder.join(path.file_name().unwrap_or_default())];
            places.iter().flat_map(|place| search.open(place)).collect()
        };
        Parts {
            debug: verified.min_by_key(|debug| !debug.has_dwarf()),
            supplements: self.supplements.iter().filter_map(Image::open).collect(),
            package: self.package.as_ref().and_then(Image::open),
            open_split: Box::new(open_split),
            program,
        }
    }
}

/// Opens no file twice.
struct Search<'a> {
    root: &'a Path,
    seen: Vec<(u64, u64)>,
}

impl Search<'_> {
    /// The files at `path` as the process sees it, and as the agent does.
    fn open(&mut self, path: &Path) -> std::vec::IntoIter<File> {
        let files = [self.root, Path::new("/")].map(|root| open_in_root(root, path));
        Vec::from_iter(files.into_iter().flatten().filter(|file| self.is_new(file))).into_iter()
    }

    fn by_id(&mut self, id: &[u8]) -> std::vec::IntoIter<File> {
        let id = hex_id(id);
        let Some((start, rest)) = id.split_at_checked(2) else { return Default::default() };
        let mut files =
            Vec::from_iter(self.open(format!("{FOLDER}/.build-id/{start}/{rest}.debug").as_ref()));
        let cached =
            CACHES.iter().filter_map(|cache| open_regular(&cache.join(&id).join("debuginfo"), 0));
        files.extend(cached.filter(|file| self.is_new(file)));
        files.into_iter()
    }

    fn is_new(&mut self, file: &File) -> bool {
        let new = identity(file).filter(|identity| !self.seen.contains(identity));
        self.seen.extend(new);
        new.is_some()
    }
}

fn identity(file: &File) -> Option<(u64, u64)> {
    file.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn under_debug_folder(path: &Path) -> PathBuf {
    Path::new(FOLDER).join(path.strip_prefix("/").unwrap_or(path))
}

/// Where gdb looks for the `name` in a debug link. A package may have its debug files under `/lib`,
/// though that is a link to `/usr/lib`.
fn linked_places(folder: &Path, name: &Path) -> Vec<PathBuf> {
    let mirrors = [folder].into_iter().chain(folder.strip_prefix("/usr")).map(under_debug_folder);
    let folders = [folder.into(), folder.join(".debug")].into_iter().chain(mirrors);
    folders.chain([FOLDER.into()]).map(|folder| folder.join(name)).collect()
}

/// Under sudo, the caller's cache counts too. `users` is the text of /etc/passwd.
fn cache_folders(variable: impl Fn(&str) -> Option<OsString>, users: &str) -> Vec<PathBuf> {
    let path = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let callers_home = path("SUDO_HOME").or_else(|| {
        let user = variable("SUDO_USER")?;
        let entry = users.lines().find(|line| line.split(':').next() == user.to_str())?;
        Some(entry.split(':').nth(5)?.into())
    });
    let mut folders = Vec::from_iter(variable("DEBUGINFOD_CACHE_PATH").map(PathBuf::from));
    folders.extend(path("XDG_CACHE_HOME").map(|cache| cache.join("debuginfod_client")));
    for home in path("HOME").into_iter().chain(callers_home) {
        folders.extend(
            [".cache/debuginfod_client", ".debuginfod_client_cache"].map(|it| home.join(it)),
        );
    }
    folders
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_sudo_the_callers_cache_is_read_too() {
        let variable = |name: &str| match name {
            "HOME" => Some("/root".into()),
            "SUDO_USER" => Some("ann".into()),
            _ => None,
        };
        let users = "anne:x:1:1::/home/anne:/bin/sh\nann:x:2:2::/srv/ann:/bin/sh\n";
        let folders = cache_folders(variable, users);
        assert!(folders.contains(&"/root/.cache/debuginfod_client".into()), "{folders:?}");
        assert!(folders.contains(&"/srv/ann/.cache/debuginfod_client".into()), "{folders:?}");
    }
}
