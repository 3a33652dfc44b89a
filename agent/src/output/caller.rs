//! The user who ran ktrail through sudo.

use std::{
    env, ffi::OsString, io, os::unix::process::CommandExt, path::PathBuf, process::Command,
    sync::LazyLock, thread,
};

use rustix::process::{Gid, Uid};

#[derive(Clone)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    account: Option<Account>,
}

#[derive(Clone)]
struct Account {
    name: String,
    dir: String,
    shell: String,
}

impl Caller {
    /// None unless ktrail is root on behalf of someone else.
    pub fn find() -> Option<Self> {
        // Once only: while the probes wait for a command, they would take any child for it.
        static CALLER: LazyLock<Option<Caller>> = LazyLock::new(Caller::look_up);
        CALLER.clone()
    }

    /// Asks getent, as a static binary cannot load its NSS modules safely.
    fn look_up() -> Option<Self> {
        let number = |text: &str| text.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let id = |name| number(&env::var(name).ok()?);
        let uid = id("SUDO_UID").filter(|&uid| uid != 0 && rustix::process::geteuid().is_root())?;
        let ask = |database, key: &str| {
            let answer =
                Command::new("/usr/bin/getent").args([database, key]).uid(uid).gid(uid).output();
            answer.ok().and_then(|answer| String::from_utf8(answer.stdout).ok()).unwrap_or_default()
        };
        let entry = ask("passwd", &uid.to_string());
        let (account, own_gid) = match entry.split(':').collect::<Vec<_>>()[..] {
            [name, _, _, gid, _, dir, shell] => {
                let (name, dir, shell) = (name.into(), dir.into(), shell.trim_end().into());
                (Some(Account { name, dir, shell }), number(gid))
            }
            _ => (None, None),
        };
        let gid = id("SUDO_GID").or(own_gid).unwrap_or(uid);
        let mut groups = Vec::new();
        if let Some(Account { name, .. }) = &account {
            let list = ask("initgroups", name);
            let others = list.strip_prefix(name).unwrap_or_default().split_whitespace();
            let others = others.filter_map(number).filter(|&other| other != gid);
            groups.extend([gid].into_iter().chain(others).map(Gid::from_raw));
        }
        Some(Self { uid: Uid::from_raw(uid), gid: Gid::from_raw(gid), groups, account })
    }

    /// Replaces the variables in which sudo has described root. One whose value for the caller is
    /// unknown is removed.
    pub fn restore_environment(&self, command: &mut Command) {
        let field = |get: fn(&Account) -> &String| {
            self.account.as_ref().map(get).filter(|text| !text.is_empty()).map(OsString::from)
        };
        let name = field(|account| &account.name).or_else(|| env::var_os("SUDO_USER"));
        let home = env::var_os("SUDO_HOME").or_else(|| field(|account| &account.dir));
        let mail = env::var_os("MAIL").map(PathBuf::from).and_then(|mail| {
            Some(if mail.ends_with("root") { mail.with_file_name(name.as_ref()?) } else { mail })
        });
        let variables = [
            ("HOME", home),
            ("USER", name.clone()),
            ("LOGNAME", name.clone()),
            ("USERNAME", env::var_os("USERNAME").and(name)),
            ("SHELL", field(|account| &account.shell)),
            ("MAIL", mail.map(OsString::from)),
        ];
        // Left in place, these would tell the command that it is root on someone's behalf.
        let of_sudo =
            ["SUDO_UID", "SUDO_GID", "SUDO_USER", "SUDO_HOME", "SUDO_TTY", "SUDO_COMMAND"];
        for (variable, value) in variables.into_iter().chain(of_sudo.map(|name| (name, None))) {
            match value {
                Some(value) => command.env(variable, value),
                None => command.env_remove(variable),
            };
        }
    }

    /// Makes this thread the caller, for good. It is safe between fork and exec.
    pub fn become_on_this_thread(&self) -> io::Result<()> {
        rustix::thread::set_thread_groups(&self.groups)?;
        rustix::thread::set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(rustix::thread::set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }

    /// Runs `action` with the caller's rights and no others.
    pub fn act<T: Send>(&self, action: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let run = || self.become_on_this_thread().and_then(|()| action());
        let joined = thread::scope(|threads| threads.spawn(run).join());
        joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
