//! The user who ran ktrail through sudo.

use std::{env, ffi::CString, io, thread};

use nix::unistd::{self, User};
use rustix::process::{Gid, Uid};

#[derive(Clone)]
pub struct Caller {
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    pub account: Option<User>,
}

impl Caller {
    /// None unless ktrail is root on behalf of someone else.
    pub fn find() -> Option<Self> {
        let id = |name| env::var(name).ok()?.parse::<u32>().ok().filter(|&id| id != u32::MAX);
        let uid = id("SUDO_UID").filter(|&uid| uid != 0 && rustix::process::geteuid().is_root())?;
        let account = User::from_uid(uid.into()).ok().flatten();
        let gid = id("SUDO_GID").or(account.as_ref().map(|user| user.gid.as_raw())).unwrap_or(uid);
        let name = account.as_ref().and_then(|user| CString::new(&*user.name).ok());
        let groups =
            name.and_then(|name| unistd::getgrouplist(&name, gid.into()).ok()).unwrap_or_default();
        let groups = groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect();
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
