//! `ktrail export --format ti-perf`.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Result, ensure};
use foldhash::HashMap;

use crate::{
    cli::{
        Usage,
        input::Trace,
        output::{Output, create_folder, is_standard},
    },
    formats::ti_perf::{Store, Writer},
    model::Name,
    ui::{
        overview, say,
        units::{bytes, count, counted},
    },
};

/// Keeps no file open between writes.
struct Folder<'a> {
    path: &'a Path,
    /// The device and inode of each file that is to grow.
    unfinished: HashMap<String, (u64, u64)>,
    files: u64,
    written: u64,
}

impl Store for &mut Folder<'_> {
    fn append(&mut self, name: &str, bytes: &[u8], is_last: bool) -> io::Result<()> {
        let path = self.path.join(name);
        let identity = |file: &File| file.metadata().map(|found| (found.dev(), found.ino()));
        let mut append = || {
            let mut file = match self.unfinished.remove(name) {
                None => {
                    self.files += 1;
                    Output::create(&path)
                        .map_err(|error| io::Error::other(error.root_cause().to_string()))?
                        .into_file()
                }
                Some(created) => {
                    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
                    let file = File::options().append(true).custom_flags(flags).open(&path)?;
                    if identity(&file)? != created {
                        return Err(io::Error::other("another file has taken its place"));
                    }
                    file
                }
            };
            if !is_last {
                self.unfinished.insert(name.into(), identity(&file)?);
            }
            self.written += bytes.len() as u64;
            file.write_all(bytes)
        };
        append()
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", path.display())))
    }
}

pub fn run(mut trace: Trace, path: &Path) -> Result<()> {
    ensure!(!is_standard(path), Usage("ti-perf is a log for each thread; give -o a folder"));
    create_folder(path)?;
    let mut folder = Folder { path, unfinished: HashMap::default(), files: 0, written: 0 };
    let mut writer = Writer::new(&mut folder, trace.meta(), trace.selection.clone());
    trace.replay(&mut writer)?;
    let omitted: Vec<_> =
        writer.omitted.into_iter().map(|(what, n)| format!("{what} ({}), ", count(n))).collect();
    let (logs, name) = (counted(folder.files, "log"), Name::new(path.display().to_string()));
    say!("ktrail: wrote {} in {logs} to {name}", bytes(folder.written));
    say!(
        "ktrail: TI PERF could not hold: {}times below 1 us, syscall arguments but for 32 bits of \
         the first, command lines, cgroups, and names beyond their last 20 characters",
        omitted.concat()
    );
    if trace.meta().wall_start_ns == 0 {
        say!("ktrail: the trace has no wall-clock time, so the logs start in 1970");
    }
    if trace.lost.total() > 0 {
        say!("ktrail: warning: the recording lost {}", overview::loss(trace.lost));
    }
    Ok(())
}
