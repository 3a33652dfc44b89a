//! Decodes the operands of calls, and signals.

use std::sync::Arc;

use ktrail_common::resource::{self, Signal, SocketAddress, family, place};
use ktrail_trace::{Abi, FlagSet, Kind, Name, Operand, Place, Resource, ResourceKind};

use super::{
    Resources, process_label,
    sockets::{inet_name, unix_name},
};

impl Resources {
    pub fn operand(&self, record: &resource::Operand) -> Option<Kind> {
        let place = match record.place {
            place::DESCRIPTOR => Place::Descriptor { arg: record.detail as u8 },
            place::CREATED => Place::Created { fd: record.detail },
            _ => Place::WorkingDirectory,
        };
        Some(Kind::Operand(Operand { place, resource: self.get(record.ticket)? }))
    }
}

/// Only the members of the address are kept, since the program may have left anything beside them.
pub fn address(record: &SocketAddress) -> Option<Kind> {
    let (&family, rest) = record.bytes[..record.len as usize].split_first_chunk()?;
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    let name = match u16::from_ne_bytes(family) {
        family::UNIX => unix_name(rest),
        family::INET => inet_name(rest.get(2..6)?, port()?),
        family::INET6 => inet_name(rest.get(6..22)?, port()?),
        other => {
            let mut name = String::new();
            Abi::ALL[0].write_flags(&mut name, FlagSet::Domain, other.into());
            Name::new(name)
        }
    };
    let resource =
        Arc::new(Resource { kind: ResourceKind::OtherSocket, name, ..Resource::default() });
    Some(Kind::Operand(Operand { place: Place::Address { arg: record.arg as u8 }, resource }))
}

pub fn signal(record: &Signal) -> Kind {
    Kind::Signal { signal: record.signal as u8, sender: process_label(&record.sender) }
}
