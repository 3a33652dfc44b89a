//! Reads the records of syscalls, and packs the quiet ones without making events of them.
//!
//! A call is *quiet* if nothing else is recorded on its CPU from the exit of its thread's last call
//! to its own exit. It leaves the tracker as it found it, so a recorder need not show it to that.

use ktrail_common::record::{self, Head, RecordType, flag};
use ktrail_trace::{Cpu, Errno, Syscall, Tid, Time, store::CallPacker};

use super::{arch, decode::view, resources::Tickets, ring::Ring};

#[inline(always)]
fn split(record: &[u8]) -> (Syscall, u32, &[u64]) {
    let call: &record::Syscall = view(record);
    let values = bytemuck::cast_slice(&record[size_of_val(call)..]);
    (Syscall { abi: arch::abi(call.flags), nr: call.nr }, call.flags, values)
}

/// The call, its arguments, and the ticket of its first descriptor or 0.
#[inline(always)]
pub fn entry(record: &[u8]) -> (Syscall, &[u64], u64) {
    match split(record) {
        (syscall, flags, values) if flags & flag::TICKET == 0 => (syscall, values, 0),
        (syscall, _, values) => (syscall, &values[1..], values[0]),
    }
}

/// The call, its result, and the bytes of the messages that the result counts.
#[inline(always)]
pub fn exit(record: &[u8]) -> (Syscall, i64, Option<u64>) {
    let (syscall, flags, values) = split(record);
    (syscall, arch::result(syscall.abi, values[0]), (flags & flag::BYTES != 0).then(|| values[1]))
}

/// The call that an exit ends, unless the tracker has to know more than that it did.
#[inline(always)]
fn plain_exit(record: &[u8]) -> Option<Syscall> {
    let (syscall, result, bytes) = exit(record);
    let is_interrupted =
        Errno::of(result).is_some_and(|errno| errno.is_restart() || errno == Errno::INTERRUPTED);
    (syscall.nr >= 0 && bytes.is_none() && !is_interrupted).then_some(syscall)
}

/// What a CPU's latest record was.
#[derive(Clone, Copy, Default)]
pub enum Latest {
    /// A plain exit of this thread, at this time.
    Exit(u32, Time),
    QuietEntry,
    #[default]
    Other,
}

/// Packs the quiet calls of some CPUs up to one time.
pub struct QuietCalls<'a> {
    pub packer: &'a mut CallPacker,
    /// A call on a descriptor that these lack is left to the decoder, which may have it by then.
    pub tickets: &'a Tickets,
    /// Each CPU's last call before this time goes to the tracker, which so knows that its thread lives.
    pub until: Time,
}

impl QuietCalls<'_> {
    /// Packs the record that `ring` has just given, if it is part of a quiet call. Returns whether it is.
    #[inline(always)]
    pub fn take(
        &mut self,
        latest: &mut Latest,
        cpu: Cpu,
        ts: Time,
        record: &[u8],
        ring: &Ring,
    ) -> bool {
        let head: &Head = view(record);
        let at = (ts, cpu, Tid(head.id));
        match (std::mem::take(latest), head.kind()) {
            (Latest::QuietEntry, _) => {
                let (syscall, result, _) = exit(record);
                self.packer.exit(at, syscall, result);
                *latest = Latest::Exit(head.id, ts);
                return true;
            }
            (_, RecordType::SysExit) if plain_exit(record).is_some() => {
                *latest = Latest::Exit(head.id, ts);
            }
            // Only time orders the streams of a file, so a quiet call shares none with its neighbours.
            (Latest::Exit(id, since), RecordType::SysEnter)
                if id == head.id && since < ts && ts.0 == head.ns() =>
            {
                let (syscall, args, ticket) = entry(record);
                let resource = if ticket == 0 { None } else { self.tickets.get(ticket) };
                if (ticket == 0 || resource.is_some()) && self.ends_quietly(id, syscall, ring) {
                    self.packer.enter(at, (syscall, args, resource));
                    *latest = Latest::QuietEntry;
                    return true;
                }
            }
            _ => {}
        }
        false
    }

    #[inline(always)]
    fn ends_quietly(&self, id: u32, syscall: Syscall, ring: &Ring) -> bool {
        ring.peek().is_some_and(|(next, following)| {
            let head: &Head = view(next);
            head.kind() == RecordType::SysExit
                && head.id == id
                && plain_exit(next) == Some(syscall)
                && following.kind() != RecordType::Nothing
                && (head.ns() + 1..self.until.0).contains(&following.ns())
        })
    }
}
