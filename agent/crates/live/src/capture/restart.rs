//! Names the call of a thread that is found in `restart_syscall`.

use ktrail_common::{record, restart::Resumed};
use ktrail_trace::Syscall;

/// The call that `syscall` carries on, or else `syscall` itself.
pub fn original(syscall: Syscall, task: &record::Task) -> Syscall {
    let resumed = || {
        let name = Resumed::of(task.restart, |index| task.args[index])?.name();
        Syscall::all_named().find(|call| call.abi == syscall.abi && call.known_name() == Some(name))
    };
    syscall.is_restart().then(resumed).flatten().unwrap_or(syscall)
}
