//! How a thread or a process ended.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(u32),
    Killed(u32),
}

impl Ending {
    pub fn of(wait_status: u32) -> Self {
        let status = ExitStatus::from_raw(wait_status.cast_signed());
        let exited = Self::Exited(status.code().unwrap_or(0).cast_unsigned());
        status.signal().map_or(exited, |signal| Self::Killed(signal.cast_unsigned()))
    }

    pub fn code(self) -> Option<u32> {
        if let Self::Exited(code) = self { Some(code) } else { None }
    }

    pub fn signal(self) -> Option<u32> {
        if let Self::Killed(signal) = self { Some(signal) } else { None }
    }

    pub fn as_in_a_shell(self) -> u32 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal,
        }
    }
}
