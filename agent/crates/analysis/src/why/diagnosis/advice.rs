//! What to try for each cause. Advice follows from the evidence, and says what it does not know.

use ktrail_trace::{Holdup, ProcessLabel, Reason, Traits};

use super::{
    blame::{Amount, Blame, Guard, Holder, Side},
    facts::Facts,
    parts::Part,
    phrases::{optional, other},
    runtimes::RuntimeLock,
};
use crate::{units::counted, why::Place};

/// This many calls to a dependency, each quicker than the second figure, are slow only by their number.
const CHATTY: (u64, u64) = (1000, 500_000);

fn look_at(process: &ProcessLabel) -> String {
    format!("`ktrail why -p {}`, to see what holds {} up", process.pid, process.comm)
}

impl<B> Facts<'_, B> {
    /// To follow "Try".
    pub fn advice(&self, part: &Part) -> String {
        let is_thread_waiting = matches!(part.blame, Blame::Peer { .. } | Blame::Sleep { .. });
        if !is_thread_waiting || part.amount.queued_ns <= part.amount.ns / 2 {
            return self.on_cause(part);
        }
        let threads = part.amount.threads.ranked().into_iter();
        let servers = threads.filter(|it| self.traffic.servers.contains(&it.0)).count() as u64;
        let queue =
            optional(": they queued for ", (servers > 0).then(|| counted(servers, "thread")));
        format!(
            "serving more requests at once, with more workers or calls that do not block{queue}"
        )
    }

    fn on_cause(&self, Part { blame, amount, holders }: &Part) -> String {
        let other = other(amount);
        let text = match blame {
            Blame::Running | Blame::Compute { .. } => return self.on_computing(amount),
            Blame::Repeat(call) if call.error.is_some() => {
                "finding out why that call fails; then wait for the event itself, rather than polling"
            }
            Blame::Repeat(call) if call.syscall.has(Traits::READS) => {
                "reading through a buffer, or in larger pieces"
            }
            Blame::Repeat(_) => "writing through a buffer, or in larger pieces",
            Blame::Spawn { .. } => {
                "giving many items to one process, as xargs does, or doing that work in the program itself"
            }
            Blame::Serial { .. } => {
                "running the jobs in parallel, as with make -j or xargs -P, if they are independent"
            }
            Blame::Collect(runtime) => return format!("this: {}", runtime.advice_on_collector()),
            Blame::CpuWait { .. } if self.confinement(amount).is_some() => {
                "widening its CPU affinity (taskset, cpuset), or moving the other work off that CPU"
            }
            Blame::CpuWait { .. } => match other {
                Some(rival) if self.traced(rival.pid).is_none() => {
                    return format!(
                        "moving {} elsewhere, or lowering its priority (renice, cpu.weight)",
                        rival.comm
                    );
                }
                Some(_) => {
                    "less computing, fewer threads at once, or more CPUs: its own threads compete"
                }
                None => "`ktrail report sched` on a recording with -a, to see who had the CPUs",
            },
            Blame::Quota { .. } => {
                "raising that cgroup's cpu.max (a container's CPU limit), or using fewer threads"
            }
            Blame::Steal => {
                "a virtual machine with CPUs of its own; nothing in this one can prevent it"
            }
            Blame::Sleep { place: Place::Call(call), .. }
                if call.has(Traits::EPOLLS) && !self.traffic.services.is_empty() =>
            {
                "shortening the delay or timeout that this timer is for. If these are long polls, nothing is wrong"
            }
            Blame::Sleep { .. } => {
                "removing or shortening that sleep, or waiting for the event that it stands for"
            }
            Blame::Sync { .. } => {
                "syncing less often, by putting more into each commit; or a disk with faster flushes"
            }
            Blame::Disk { reason: Some(Reason::DirtyThrottle), .. } => {
                "writing less, or a faster disk: the kernel slows the writer to the disk's speed"
            }
            Blame::Disk { .. } => {
                "fewer and larger requests, more memory for the page cache, or a faster disk"
            }
            Blame::SharedDisk { .. } => {
                let who = other.map_or("the other process".into(), |it| it.comm.to_string());
                return format!(
                    "moving {who} to another disk or time, or limiting it (ionice, io.max)"
                );
            }
            Blame::Fault { .. } => {
                "reading the file ahead (MAP_POPULATE, MADV_WILLNEED), or more memory to keep it cached"
            }
            Blame::Memory { cgroup: Some(_), .. } => {
                "raising that cgroup's memory limit, or using less memory"
            }
            Blame::Memory { .. } => "using less memory, or adding some",
            Blame::Lock(Guard::Runtime(RuntimeLock::Gil)) => {
                "moving that computing to another process, or into code that releases the GIL"
            }
            Blame::Lock(_) => match holders.first().map(|it| (&it.holder, &it.blame)) {
                Some((Holder::Untraced(holder), _)) => return look_at(holder),
                Some((Holder::Traced(_), Blame::Peer { side: Side::Client, .. })) => {
                    "finding what that client does while the lock is held for it"
                }
                Some((Holder::Traced(_), _)) => {
                    let flags = holders.first().and_then(|it| self.flags_for_names(&it.amount));
                    let names = flags.map(|flags| format!("{flags} will name its functions"));
                    return format!(
                        "doing that outside the lock, or splitting the lock{}",
                        optional("; ", names)
                    );
                }
                _ if self.vitals.gaps.ns > 0 => {
                    "recording again with `ktrail why`, or a larger --buffer-size, to see who holds it"
                }
                _ if amount.waits.mean_ns() >= self.duration_ns() / 10 * 9 => {
                    "finding who took it: it was never released, as in a deadlock or after a missed release"
                }
                _ => "a longer recording that has the lock's release, to see who holds it",
            },
            Blame::Deadlock(_) => {
                "a restart, since this will not end; then have them take their turns in one order"
            }
            Blame::Peer { side: Side::Reply, .. }
                if amount.waits.count() >= CHATTY.0 && amount.waits.mean_ns() < CHATTY.1 =>
            {
                "making fewer calls, by batching or pipelining them: each one is quick"
            }
            Blame::Peer { side, .. } => match other {
                Some(peer) if self.traced(peer.pid).is_none() => return look_at(&peer),
                Some(peer) => {
                    return format!("finding why {peer}, which is traced too, does not respond");
                }
                _ if matches!(side, Side::Reply | Side::NoReply | Side::Connect) => {
                    "running ktrail where that address is served; this trace cannot tell the service there from the network"
                }
                _ => "recording the other end too; this trace does not show what it was doing",
            },
            Blame::Network { holdup: Holdup::Nagle, .. } => {
                "setting TCP_NODELAY on the sending socket, or sending each message in one write"
            }
            Blame::Network { holdup: Holdup::AcceptQueueFull, .. } => {
                "accepting sooner, or a larger backlog for listen (and net.core.somaxconn)"
            }
            Blame::Network { .. } => {
                "finding where packets are dropped: `ss -ti`, `nstat`, and the firewall's counters"
            }
            Blame::Stopped { is_frozen: true } => {
                "finding what writes to cgroup.freeze, such as a paused container"
            }
            Blame::Stopped { .. } => "finding why it is stopped; SIGCONT lets it go on",
            Blame::Parked { runtime: Some(runtime), .. } => runtime.tool_for_waits(),
            Blame::Parked { .. } if !self.tracker.meta.features.waits => {
                "recording again with `ktrail why`, which names each wait"
            }
            Blame::Parked { .. } => {
                "a longer recording, which has the end of that wait; or the program's own tools"
            }
            Blame::Listening | Blame::Tracer | Blame::Unknown => {
                "recording again with a larger --buffer-size, or fewer processes"
            }
        };
        text.into()
    }

    /// What the user must do to have the functions of that time named, if they are not.
    fn flags_for_names(&self, amount: &Amount) -> Option<&'static str> {
        let flags = self.runtime(amount.threads.ranked().first()?.0)?.flags_for_names();
        flags.filter(|_| self.site(amount).has_unnamed_code)
    }

    fn on_computing(&self, amount: &Amount) -> String {
        match self.flags_for_names(amount) {
            Some(flags) => format!("{flags}, which will name its own functions"),
            None if self.tracker.meta.features.frequency == 0 => {
                "`ktrail why` or `ktrail profile` on it, to name the functions; this trace has no samples".into()
            }
            None if amount.queued_ns > amount.ns / 2 => {
                "making that work cheaper, or giving it threads of its own so that others need not queue".into()
            }
            None => "making that work cheaper, or doing it less often; `ktrail profile` shows every function".into(),
        }
    }
}
