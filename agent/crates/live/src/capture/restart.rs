//! Names the call of a thread that is found in `restart_syscall`.

use ktrail_common::restart::{RestartBlock, Resumed};
use ktrail_trace::Syscall;

/// The call that `syscall` carries on, or else `syscall` itself.
pub fn original(syscall: Syscall, block: RestartBlock, args: [u64; 6]) -> Syscall {
    let resumed = || {
        let name = Resumed::of(block, |index| args[index])?.name();
        Syscall::all_named().find(|call| call.abi == syscall.abi && call.known_name() == Some(name))
    };
    syscall.is_restart().then(resumed).flatten().unwrap_or(syscall)
}
