//! Reads the records of syscalls, and packs the quiet ones without making events of them.
//!
//! A call is *quiet* if nothing else is recorded on its CPU from the exit of its thread's last call
//! to its own exit. It leaves the tracker as it found it, so a recorder need not show it to that.

use ktrail_common::record::{self, Head, RecordType, flag};
use ktrail_trace::{
    Cpu, Errno, Syscall, Tid, Time,
    store::{CallPacker, WholeCall},
};

use super::{
    arch,
    decode::view,
    resources::Tickets,
    ring::{Place, Ring},
};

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

/// The call that an exit ends and its result, unless the tracker has to know more than that.
#[inline(always)]
fn plain_exit(record: &[u8]) -> Option<(Syscall, i64)> {
    let (syscall, result, bytes) = exit(record);
    let is_interrupted =
        Errno::of(result).is_some_and(|errno| errno.is_restart() || errno == Errno::INTERRUPTED);
    (syscall.nr >= 0 && bytes.is_none() && !is_interrupted).then_some((syscall, result))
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
    /// Takes the quiet calls from `ring` that follow the exit at `place`, whose time is `since`.
    #[inline(never)]
    pub fn pack_after(&mut self, cpu: Cpu, ring: &mut Ring, place: Place, mut since: Time) {
        let record = ring.record(place);
        let (tid, mut calls) = (Tid(view::<Head>(record).id), 0);
        let mut next = ring.head(0).filter(|_| plain_exit(record).is_some());
        while let Some(began) = next
            && let Some((ended, following)) = self.pack(cpu, ring, began, tid, since)
        {
            ring.pop(&began);
            ring.pop(&ended);
            (next, since, calls) = (Some(following), Time(ended.ns()), calls + 1);
        }
        if calls > 0 {
            self.packer.count(tid, calls);
        }
    }

    /// If a quiet call of `tid` comes next, returns the heads of its exit and of the record after it.
    #[inline(always)]
    fn pack(
        &mut self,
        cpu: Cpu,
        ring: &Ring,
        began: Head,
        tid: Tid,
        since: Time,
    ) -> Option<(Head, Head)> {
        let is = |head: &Head, kind: RecordType| head.kind() == kind && head.id == tid.0;
        is(&began, RecordType::SysEnter).then_some(())?;
        let ended = ring.head(began.size()).filter(|head| is(head, RecordType::SysExit))?;
        let following = ring.head(began.size() + ended.size())?;
        let times = (Time(began.ns()), Time(ended.ns()));
        // Only time orders the streams of a file, so a quiet call shares none with its neighbours.
        let is_apart = since < times.0
            && times.0 <= times.1
            && (times.1.0 + 1..self.until.0).contains(&following.ns())
            && following.kind() != RecordType::Nothing;
        is_apart.then_some(())?;
        let (syscall, args, ticket) = entry(ring.record(ring.place(0, &began)));
        let exit = plain_exit(ring.record(ring.place(began.size(), &ended)));
        let (_, result) = exit.filter(|exit| exit.0 == syscall)?;
        let resource = if ticket == 0 { None } else { Some(self.tickets.get(ticket)?) };
        self.packer.push(cpu, &WholeCall { tid, times, syscall, args, resource, result });
        Some((ended, following))
    }
}
