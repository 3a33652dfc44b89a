//! Pairs the entry of a pthread function with its return.
//!
//! A return probe would replace the return address, which breaks exceptions, cancellation and some
//! seccomp filters. So the return instructions are probed, and the one that runs with the stack
//! pointer of the entry ends the call.

use ktrail_common::record;
use ktrail_trace::{Function, Kind, LockKind, PthreadCall, Role};

use super::sites::Site;

#[derive(Default)]
pub struct Open {
    /// With their stack pointers, outermost first.
    calls: Vec<(u64, PthreadCall)>,
    /// The `pthread_t` of the thread that this one created last.
    pub newest_thread: u64,
}

impl Open {
    pub fn follow(&mut self, record: &record::Pthread) -> Option<Kind> {
        // Those that the stack has unwound past were cancelled or thrown out of.
        self.calls.retain(|call| call.0 >= record.sp);
        let same_frame = self.calls.pop_if(|call| call.0 == record.sp);
        match Site::from_cookie(record.cookie)? {
            Site::Start => Some(Kind::Probed),
            Site::Entry(function) => {
                let [first, second, third] = record.args;
                let (object, other) = match function.role() {
                    _ if function == Function::CREATE => (0, 0),
                    Role::Open | Role::Unlink => (0, 0),
                    Role::CondWait => (first, second),
                    Role::Count => (first, (third as u32).into()),
                    Role::Acquire | Role::Release | Role::Other => (first, 0),
                };
                let call = PthreadCall { function, object, other };
                self.calls.push((record.sp, call));
                Some(Kind::PthreadEnter(call))
            }
            Site::Return => {
                let (mut call, mut result) = (same_frame?.1, record.result as i32);
                if call.function.role() == Role::Open {
                    (call.object, result) = (record.result, -i32::from(record.result == 0));
                } else if call.function == Function::CREATE && result == 0 {
                    call.object = self.newest_thread;
                }
                Some(Kind::PthreadExit { call, result })
            }
        }
    }

    /// The object of the innermost call, if `word` lies in it.
    pub fn object_around(&self, word: u64) -> Option<(u64, LockKind)> {
        self.calls.last()?.1.object_around(word)
    }
}
