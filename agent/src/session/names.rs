//! Finds running processes by name, for `-p`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    iter::successors,
    os::unix::ffi::OsStrExt,
};

use anyhow::{Context, Result, bail, ensure};
use ktrail_live::enrich::{is_proc_ours, read_programs};
use ktrail_trace::{Name, Program, Tid};

/// How many near names an error lists.
const MAX_NEAR: usize = 6;
/// The Jaro-Winkler similarity from which a name may be a typing error.
const NEAR: f64 = 0.85;

struct Entry {
    comm: Name,
    parent: Tid,
    session: Tid,
    has_terminal: bool,
    program: Program,
}

/// The processes that a name may mean.
pub struct ProcessTable {
    entries: BTreeMap<Tid, Entry>,
    /// ktrail itself, and the sudo, shell or script that it was started from.
    own: BTreeSet<Tid>,
}

fn last_part(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// A process that retitles itself puts its name first, as in `nginx: worker process`.
fn first_word(title: &[u8]) -> &[u8] {
    title.split(|byte| b" :".contains(byte)).next().unwrap_or_default()
}

impl Entry {
    /// From /proc/PID/stat. None for a process that has exited.
    fn parse(stat: &[u8]) -> Option<Self> {
        let start = stat.iter().position(|&byte| byte == b'(')? + 1;
        let end = stat.iter().rposition(|&byte| byte == b')')?;
        let fields = Vec::from_iter(str::from_utf8(&stat[end + 1..]).ok()?.split_whitespace());
        let &[state, parent, _, session, terminal, ..] = &fields[..] else { return None };
        // A main thread that has exited is a zombie while the other threads go on.
        let is_dead = matches!(state, "Z" | "X") && fields.get(17).is_none_or(|&it| it == "1");
        (!is_dead).then_some(Self {
            comm: Name::new(stat.get(start..end)?),
            parent: Tid(parent.parse().ok()?),
            session: Tid(session.parse().ok()?),
            has_terminal: terminal != "0",
            program: Program::default(),
        })
    }

    fn exe(&self) -> &[u8] {
        let exe = self.program.exe.bytes();
        exe.strip_suffix(b" (deleted)").unwrap_or(exe)
    }

    /// Every name that it goes by: the kernel's, its executable's and that in its command line.
    fn names(&self) -> impl Iterator<Item = &[u8]> {
        let (comm, args) = (self.comm.bytes(), &self.program.args);
        let title = args.first().map(Name::bytes).unwrap_or_default();
        // The kernel names an interpreter after its script, but keeps only the start of that name.
        let scripts = args.iter().skip(1).take(2).map(|arg| last_part(arg.bytes()));
        let script = scripts.filter(|name| comm.len() == Name::COMM_LEN && name.starts_with(comm));
        let names = [comm, last_part(self.exe()), last_part(first_word(title))];
        names.into_iter().chain(script).filter(|name| !name.is_empty())
    }

    /// The files that an interpreter may be running, as in `python3 app.py`.
    fn operands(&self) -> impl Iterator<Item = &[u8]> {
        self.program.args.iter().skip(1).map(|arg| last_part(arg.bytes()))
    }
}

impl ProcessTable {
    pub fn read() -> Result<Self> {
        ensure!(is_proc_ours(), "/proc is not that of this pid namespace, so -p takes only ids");
        let folders = fs::read_dir("/proc").context("cannot list the processes")?.flatten();
        let entry = |folder: fs::DirEntry| {
            let pid = Tid(folder.file_name().to_str()?.parse().ok()?);
            Some((pid, Entry::parse(&fs::read(folder.path().join("stat")).ok()?)?))
        };
        let mut entries = BTreeMap::from_iter(folders.filter_map(entry));
        for (pid, program) in read_programs(&Vec::from_iter(entries.keys().copied())) {
            entries.entry(pid).and_modify(|entry| entry.program = program);
        }
        Ok(Self::new(entries, Tid(std::process::id())))
    }

    /// An ancestor with neither a terminal nor ktrail's session is a service, such as sshd, and
    /// may well be meant.
    fn new(entries: BTreeMap<Tid, Entry>, ktrail: Tid) -> Self {
        let mut table = Self { entries, own: BTreeSet::new() };
        let session = table.entries.get(&ktrail).map(|entry| entry.session);
        let is_own = |entry: &Entry| entry.has_terminal || Some(entry.session) == session;
        let starters =
            table.ancestors(ktrail).take_while(|pid| table.entries.get(pid).is_some_and(is_own));
        table.own = starters.chain([ktrail]).collect();
        table
    }

    /// The table is not read at one instant, so a reused id could make a cycle.
    fn ancestors(&self, pid: Tid) -> impl Iterator<Item = Tid> {
        let parent = |pid: &Tid| Some(self.entries.get(pid)?.parent);
        successors(parent(&pid), parent).take(self.entries.len())
    }

    fn others(&self) -> impl Iterator<Item = (Tid, &Entry)> {
        let entries = self.entries.iter().map(|(&pid, entry)| (pid, entry));
        entries.filter(|(pid, _)| !self.own.contains(pid))
    }

    /// The processes that have this name, or run the file at this path. With `only_roots`, those
    /// that descend from another of them are left out.
    pub fn find(&self, name: &str, only_roots: bool) -> Result<Vec<Tid>> {
        let file = name.contains('/').then(|| fs::canonicalize(name).ok()).flatten();
        let is_meant = |entry: &Entry| {
            entry.names().any(|known| known == name.as_bytes())
                || file.as_ref().is_some_and(|file| file.as_os_str().as_bytes() == entry.exe())
        };
        let found = BTreeSet::from_iter(self.others().filter(|it| is_meant(it.1)).map(|it| it.0));
        if found.is_empty() {
            let (near, name) = (self.near(name), Name::new(name));
            match &near[..] {
                [] => bail!("no process is named {name}"),
                _ => bail!("no process is named {name}; the nearest are {}", near.join(", ")),
            }
        }
        let is_root = |pid: &Tid| !self.ancestors(*pid).any(|above| found.contains(&above));
        Ok(found.iter().copied().filter(|pid| !only_roots || is_root(pid)).collect())
    }

    /// `name (id)` for each, the most alike first.
    fn near(&self, name: &str) -> Vec<String> {
        let wanted = name.to_lowercase();
        let mut near = Vec::new();
        for (pid, entry) in self.others() {
            let likeness = |known: &[u8]| {
                let known = String::from_utf8_lossy(known).to_lowercase();
                let least = if known.contains(&wanted) { NEAR } else { 0.0 };
                strsim::jaro_winkler(&known, &wanted).max(least)
            };
            let names = entry.names().map(|known| (likeness(known), known));
            let best = names.max_by(|a, b| a.0.total_cmp(&b.0).then(a.1.len().cmp(&b.1.len())));
            if let Some((likeness, known)) = best.filter(|best| best.0 >= NEAR) {
                near.push((likeness, Name::new(known).to_string(), pid));
            } else if entry.operands().any(|operand| operand == name.as_bytes()) {
                near.push((1.0, format!("{} {}", entry.comm, Name::new(name)), pid));
            }
        }
        near.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| (&a.1, a.2).cmp(&(&b.1, b.2))));
        near.dedup_by(|a, b| a.1 == b.1);
        near.iter().take(MAX_NEAR).map(|(_, name, pid)| format!("{name} ({pid})")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// ktrail is 13, under two sudos and a shell that sshd has started.
    fn table() -> ProcessTable {
        let processes = [
            ("5 (sshd) S 1 5 5 0", "/usr/sbin/sshd", "sshd: /usr/sbin/sshd -D"),
            ("10 (bash) S 5 10 10 34816", "/usr/bin/bash", "-bash"),
            ("11 (sudo) S 10 11 10 34816", "/usr/bin/sudo", "sudo\0ktrail"),
            ("12 (sudo) S 11 12 12 34817", "/usr/bin/sudo", "sudo\0ktrail"),
            ("13 (ktrail) R 12 13 12 34817", "/usr/bin/ktrail", "ktrail\0why\0-p\0app.py"),
            ("14 (bash) S 5 14 14 34818", "/usr/bin/bash", "-bash"),
            ("20 (nginx) S 1 20 20 0", "/usr/sbin/nginx (deleted)", "nginx: master process /x/y"),
            ("21 (nginx) S 20 20 20 0", "/usr/sbin/nginx (deleted)", "nginx: worker process"),
            ("30 (gunicorn: maste) S 1 30 30 0", "/usr/bin/python3.11", "gunicorn: master [app]"),
            ("31 (python3) S 1 31 31 0", "/usr/bin/python3.11", "python3\0/srv/app.py"),
            (
                "40 (nightly-backup-) S 1 40 40 0",
                "/usr/bin/dash",
                "/bin/sh\0/etc/nightly-backup-db",
            ),
            ("41 (nightly-backup-) S 1 41 41 0", "/bin/nightly-backup-logs", "nightly-backup-logs"),
            ("50 (a) Z (b) S 1 50 50 0", "", ""),
            ("51 (nginx) Z 1 51 51 0", "", ""),
        ];
        let entry = |(stat, exe, line): (&str, &str, &str)| {
            let program = Program::new(Name::new(exe), line.as_bytes(), false);
            let pid = Tid(stat.split(' ').next()?.parse().ok()?);
            Some((pid, Entry { program, ..Entry::parse(stat.as_bytes())? }))
        };
        ProcessTable::new(processes.into_iter().filter_map(entry).collect(), Tid(13))
    }

    #[test]
    fn a_name_finds_retitled_and_long_named_processes_and_not_the_callers_own() {
        let find = |name, only_roots| {
            Vec::from_iter(table().find(name, only_roots).into_iter().flatten().map(|pid| pid.0))
        };
        assert_eq!((find("nginx", true), find("nginx", false)), (vec![20], vec![20, 21]));
        assert_eq!((find("gunicorn", true), find("python3.11", true)), (vec![30], vec![30, 31]));
        assert_eq!(find("nightly-backup-db", true), [40]);
        assert_eq!(find("nightly-backup-logs", true), [41]);
        assert_eq!((find("bash", true), find("sshd", true)), (vec![14], vec![5]));
        assert_eq!((find("sudo", true), find("ktrail", true)), (vec![], vec![]));
        assert_eq!(find("a) Z (b", true), [50]);
    }

    #[test]
    fn a_name_that_matches_nothing_lists_the_near_ones() {
        let error = |name| table().find(name, true).unwrap_err().to_string();
        assert_eq!(error("ngnix"), "no process is named ngnix; the nearest are nginx (20)");
        assert!(error("app.py").ends_with("are python3 app.py (31)"));
        assert!(error("UNICORN").contains("gunicorn (30)"));
        assert_eq!(error("mysqld"), "no process is named mysqld");
    }
}
