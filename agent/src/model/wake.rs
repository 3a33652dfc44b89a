//! Who or what a wake-up is owed to.

use std::fmt;

use super::{Name, Peer, Traits, WakeContext, Waker, softirq_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum WakeSource {
    Thread(Peer),
    Interrupt(WakeContext),
}

impl Waker {
    /// Loopback delivers a packet in a softirq on the sender's own thread. So a network softirq is
    /// credited to the thread that it interrupts, if that is in a call which sends.
    pub fn source(&self) -> WakeSource {
        let is_sending = self.current_call.is_some_and(|call| {
            let signature = call.signature();
            signature.has(Traits::WRITES)
                || matches!(call.known_name(), Some("connect" | "shutdown" | "close" | "sendmmsg"))
        });
        match (self.context, self.current) {
            (WakeContext::Task | WakeContext::Unknown, Some(thread)) => WakeSource::Thread(thread),
            (WakeContext::SoftIrq(vector), Some(thread))
                if is_sending && softirq_name(vector) == "net_rx" =>
            {
                WakeSource::Thread(thread)
            }
            (context, _) => WakeSource::Interrupt(context),
        }
    }
}

/// An interrupt by what it is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Interrupt {
    Timer,
    Disk,
    Network,
    Other(Name),
}

impl Interrupt {
    /// `device` gives the kernel's name for an interrupt line.
    pub fn of<'a>(context: WakeContext, device: impl FnOnce(u32) -> Option<&'a Name>) -> Self {
        const DISKS: [&str; 8] =
            ["nvme", "ahci", "ata_", "scsi", "mpt3sas", "megasas", "mmc", "-req"];
        const NETWORKS: [&str; 8] =
            ["eth", "enp", "ens", "eno", "mlx", "iwlwifi", "-input", "-output"];
        let name = match context {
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

    pub fn name(&self) -> Name {
        match self {
            Self::Timer => Name::new("timer"),
            Self::Disk => Name::new("disk"),
            Self::Network => Name::new("network"),
            Self::Other(name) => name.clone(),
        }
    }
}

impl fmt::Display for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timer => f.write_str("a timer"),
            Self::Disk => f.write_str("the disk"),
            Self::Network => f.write_str("the network"),
            Self::Other(name) if name.bytes() == b"other" => f.write_str("an interrupt"),
            Self::Other(name) => write!(f, "an interrupt ({name})"),
        }
    }
}
