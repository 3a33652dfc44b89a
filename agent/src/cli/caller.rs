//! The user who ran ktrail through sudo.

use std::{env, io, os::unix::process::CommandExt, process::Command, sync::LazyLock, thread};

use rustix::process::{Gid, Uid};

#[derive(Clone)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    pub account: Option<Account>,
}

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub dir: String,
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
            [name, _, _, gid, _, dir, _] => {
                (Some(Account { name: name.into(), dir: dir.into() }), number(gid))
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
