//! How a thread or a process ended.

/// The bits of a wait status that hold a signal. All are set for a process that has only stopped.
const SIGNAL_BITS: u32 = 0x7f;

/// How a thread or a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited with this code.
    Exited(u32),
    /// This signal killed it.
    Killed(u32),
}

impl Ending {
    /// Decodes a status as `wait4` gives it, whose layout is the same in every ABI.
    pub fn of(wait_status: u32) -> Self {
        match wait_status & SIGNAL_BITS {
            0 => Self::Exited(wait_status >> 8 & 0xff),
            SIGNAL_BITS => Self::Exited(0),
            signal => Self::Killed(signal),
        }
    }

    /// The exit code, if it exited.
    pub fn code(self) -> Option<u32> {
        if let Self::Exited(code) = self { Some(code) } else { None }
    }

    /// The signal, if one killed it.
    pub fn signal(self) -> Option<u32> {
        if let Self::Killed(signal) = self { Some(signal) } else { None }
    }

    /// What a shell's `$?` would be.
    pub fn as_in_a_shell(self) -> u32 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal,
        }
    }
}
