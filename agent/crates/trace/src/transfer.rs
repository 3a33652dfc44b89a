//! How many bytes a call moved. Everything that counts bytes asks [`Outcome::bytes`].

use syscalls::x86::Sysno;

use crate::{Abi, Call, Outcome, Syscall, Traits};

/// How many bytes a call read or wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bytes {
    /// This many.
    Exactly(u64),
    /// The call returned a number of messages, and the trace lacks their lengths.
    Unknown,
}

impl Bytes {
    /// The number, if it is known.
    pub fn exact(self) -> Option<u64> {
        match self {
            Self::Exactly(bytes) => Some(bytes),
            Self::Unknown => None,
        }
    }
}

impl Call {
    /// The call itself, or the sending or receiving call that i386's `socketcall` stands for.
    #[inline]
    pub fn transfer(&self) -> Syscall {
        let i386 = |call: Sysno| Syscall { abi: Abi::I386, nr: call.id() };
        if self.syscall != i386(Sysno::socketcall) {
            return self.syscall;
        }
        // The numbers are the `SYS_*` of linux/net.h.
        i386(match self.args.first() {
            Some(9 | 11) => Sysno::sendto,
            Some(10 | 12) => Sysno::recvfrom,
            Some(16) => Sysno::sendmsg,
            Some(17) => Sysno::recvmsg,
            Some(19) => Sysno::recvmmsg,
            Some(20) => Sysno::sendmmsg,
            _ => Sysno::socketcall,
        })
    }
}

impl Outcome {
    /// What `call` read or wrote. None if it is no transfer, failed, or did not return.
    #[inline]
    pub fn bytes(&self, call: &Call) -> Option<Bytes> {
        let result = u64::try_from(self.result?).ok()?;
        let signature = call.transfer().signature();
        if result > 0 && signature.has(Traits::COUNTS_MESSAGES) {
            return Some(self.message_bytes.map_or(Bytes::Unknown, Bytes::Exactly));
        }
        signature.moves_bytes().then_some(Bytes::Exactly(result))
    }
}
