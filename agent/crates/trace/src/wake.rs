//! Who or what a wake-up is owed to.

use std::fmt;

use crate::{Meta, Name, Peer, Thread, Time, WakeContext, Waker, softirq_name};

/// Who or what a wake-up is owed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WakeSource {
    /// A thread, by its own code or by a packet that it sent.
    Thread(Peer),
    /// With [`WakeContext::Unknown`], it may have been a thread after all.
    Interrupt(WakeContext),
}

impl Waker {
    /// A wake-up that was made in `context` while `current` had the CPU.
    pub(super) fn new(
        at: Time,
        context: WakeContext,
        current: Option<&mut Thread>,
        meta: &Meta,
    ) -> Self {
        let thread = current.and_then(|thread| {
            let is_own_packet = std::mem::take(&mut thread.delivers_own_packet);
            let is_cause = match context {
                WakeContext::Task => true,
                // Loopback delivers a packet in a softirq on the sender's own thread.
                WakeContext::SoftIrq(vector) if softirq_name(vector) == "net_rx" => {
                    is_own_packet || !meta.own_packets && is_sending_on_socket(thread)
                }
                _ => false,
            };
            is_cause.then(|| thread.peer())
        });
        Self { at, context, thread }
    }

    /// Who or what the wake-up is owed to.
    pub fn source(&self) -> WakeSource {
        self.thread.map_or(WakeSource::Interrupt(self.context), WakeSource::Thread)
    }
}

/// The best evidence in a trace that does not mark own packets. `write`, `sendfile` and `close`
/// are none, because they work on files too.
fn is_sending_on_socket(thread: &Thread) -> bool {
    thread.call().is_some_and(|call| call.transfer().has(crate::Traits::SENDS_PACKETS))
}

/// An interrupt by what it is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Interrupt {
    /// A timer.
    Timer,
    /// A block device.
    Disk,
    /// A network device.
    Network,
    /// Any other, with the kernel's name for it.
    Other(Name),
    /// The trace does not tell whether it was an interrupt or a thread.
    Unknown,
}

impl Interrupt {
    /// `device` gives the kernel's name for an interrupt line.
    pub fn of<'a>(context: WakeContext, device: impl FnOnce(u32) -> Option<&'a Name>) -> Self {
        const DISKS: [&str; 8] =
            ["nvme", "ahci", "ata_", "scsi", "mpt3sas", "megasas", "mmc", "-req"];
        const NETWORKS: [&str; 8] =
            ["eth", "enp", "ens", "eno", "mlx", "iwlwifi", "-input", "-output"];
        let name = match context {
            WakeContext::Unknown => return Self::Unknown,
            WakeContext::TimerIrq => return Self::Timer,
            WakeContext::SoftIrq(vector) => match softirq_name(vector) {
                "timer" | "hrtimer" => return Self::Timer,
                "block" | "irq_poll" => return Self::Disk,
                "net_rx" | "net_tx" => return Self::Network,
                name => Name::new(name),
            },
            WakeContext::DeviceIrq(line) => {
                device(line).cloned().unwrap_or_else(|| Name::new(format!("irq {line}")))
            }
            _ => Name::new("other"),
        };
        let has = |parts: [&str; 8]| parts.iter().any(|part| name.unicode().contains(part));
        match () {
            _ if has(DISKS) => Self::Disk,
            _ if has(NETWORKS) => Self::Network,
            _ => Self::Other(name),
        }
    }

    /// The word that results show.
    pub fn name(&self) -> Name {
        match self {
            Self::Timer => Name::new("timer"),
            Self::Disk => Name::new("disk"),
            Self::Network => Name::new("network"),
            Self::Other(name) => name.clone(),
            Self::Unknown => Name::new("unknown"),
        }
    }
}

impl fmt::Display for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timer => f.write_str("a timer"),
            Self::Disk => f.write_str("the disk"),
            Self::Network => f.write_str("the network"),
            Self::Unknown => f.write_str("something unknown"),
            Self::Other(name) if name.bytes() == b"other" => f.write_str("an interrupt"),
            Self::Other(name) => write!(f, "an interrupt ({name})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Kind, Tid, Tracker, testing::Script};

    const NET_RX: WakeContext = WakeContext::SoftIrq(3);

    /// Whether thread 1, which is in `call`, is credited with a wake-up that is made on its CPU.
    fn is_credited(mut script: Script, call: &str, context: WakeContext) -> bool {
        script.enter(1, call, &[]).add(1, Kind::Waking { target: Tid(2), context });
        let mut tracker = Tracker::new(script.meta.clone());
        script.events.iter().for_each(|event| tracker.apply(event, &mut ()).unwrap());
        let waker = tracker.thread(Tid(2)).unwrap().waker().unwrap();
        matches!(waker.source(), WakeSource::Thread(_))
    }

    #[test]
    fn without_marks_only_a_call_that_needs_a_socket_is_credited_with_a_packet() {
        for call in ["write", "pwrite64", "sendfile", "copy_file_range", "close"] {
            assert!(!is_credited(Script::new(), call, NET_RX), "{call}");
        }
        assert!(is_credited(Script::new(), "sendto", NET_RX));
    }

    #[test]
    fn a_mark_credits_one_wake_up_whatever_the_call() {
        let mut script = Script::new();
        script.meta.own_packets = true;
        script.add(1, Kind::OwnPacket { target: Tid(2) });
        assert!(is_credited(script.clone(), "write", NET_RX));
        script.add(1, Kind::Waking { target: Tid(2), context: NET_RX });
        assert!(!is_credited(script, "sendto", NET_RX));
    }

    #[test]
    fn a_wake_up_of_unknown_context_is_credited_to_nobody() {
        assert!(!is_credited(Script::new(), "write", WakeContext::Unknown));
        assert!(is_credited(Script::new(), "write", WakeContext::Task));
    }
}
