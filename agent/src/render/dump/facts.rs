//! The events that describe waits and connections, as text and as JSON.

use std::sync::Arc;

use ktrail_trace::{
    Holdup, Kind, Name, ProcessLabel, Resource, ResourceKind, SocketRole, signal_name,
};
use serde::Serialize;
use serde_json::{Value, json};

use crate::render::units::duration;

/// A pattern for those events.
macro_rules! fact {
    () => {
        Kind::Wait(_)
            | Kind::WaitReason(_)
            | Kind::DiskQueue(_)
            | Kind::Ready { .. }
            | Kind::Watched(_)
            | Kind::Received(_)
            | Kind::Sent { .. }
            | Kind::Congestion(_)
            | Kind::Closed { .. }
            | Kind::Pending(_)
            | Kind::Signal { .. }
    };
}

pub(super) use fact;

fn with(word: &str, value: Option<impl std::fmt::Display>) -> String {
    value.map(|value| format!("{word}{value}")).unwrap_or_default()
}

fn label(resource: &Option<Arc<Resource>>) -> Option<Name> {
    resource.as_deref().map(Resource::label)
}

/// A resource in JSON. Members that it does not have are left out.
#[derive(Serialize)]
pub struct Described<'a> {
    kind: ResourceKind,
    label: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    name: &'a Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    remote: &'a Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<SocketRole>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: &'a Option<ProcessLabel>,
    device: u32,
    inode: u64,
}

impl<'a> Described<'a> {
    pub fn new(resource: &'a Resource) -> Self {
        let &Resource { kind, device, inode, ref name, ref remote, role, ref peer } = resource;
        let role = Some(role).filter(|&role| role != SocketRole::Unknown);
        Self { kind, label: resource.label(), name, remote, role, peer, device, inode }
    }
}

pub fn text(kind: &Kind) -> String {
    match kind {
        Kind::Wait(start) => format!(
            "{}{}{}",
            if start.found { "found waiting" } else { "wait" },
            with(" in ", start.call.map(|call| call.0)),
            with(" on ", label(&start.resource))
        ),
        Kind::WaitReason(why) => format!(
            "waiting for {}{}{}{}",
            why.reason.words(),
            with(": ", Some(&why.subject).filter(|subject| !subject.is_empty())),
            with(", on ", label(&why.resource)),
            with(", held by ", why.holder.as_ref())
        ),
        Kind::DiskQueue(queue) => {
            let other =
                |(who, ns): &(ProcessLabel, u64)| format!(", {} behind {who}", duration(*ns));
            format!(
                "waited for {}{}",
                queue.device,
                String::from_iter(queue.others.iter().map(other))
            )
        }
        Kind::Ready { resource } => format!("ready: {}", resource.label()),
        Kind::Watched(watched) => {
            let labels = watched.resources.iter().map(|resource| resource.label().to_string());
            let more = if watched.cut { " and more" } else { "" };
            format!("watching {}{more}", Vec::from_iter(labels).join(", "))
        }
        Kind::Received(receipt) => format!(
            "received {} bytes on {}{}",
            receipt.bytes,
            receipt.socket.label(),
            with(", queued for ", receipt.queued_ns.map(duration))
        ),
        Kind::Sent { socket, bytes, .. } => format!("sent {bytes} bytes on {}", socket.label()),
        Kind::Closed { socket } => format!("closed {}", socket.label()),
        Kind::Pending(it) => match it.unread_ns {
            Some(ns) => format!("unread for {} on {}", duration(ns), it.socket.label()),
            None => format!("no answer yet on {}", it.socket.label()),
        },
        Kind::Congestion(it) => format!(
            "{} on {}: {}{}",
            match it.holdup {
                Holdup::Retransmit => "segments sent again",
                Holdup::AcceptQueueFull => "connections dropped by a full accept queue",
                Holdup::Nagle => "bytes held back by Nagle's algorithm",
                Holdup::Unknown => "unknown hold-ups",
            },
            it.socket.label(),
            it.count,
            with(", for ", (it.ns > 0).then(|| duration(it.ns)))
        ),
        Kind::Signal { signal, sender } => format!(
            "signal {} from {}",
            signal_name((*signal).into()).map_or_else(|| signal.to_string(), String::from),
            sender.as_ref().map_or_else(|| "the kernel".into(), ProcessLabel::to_string)
        ),
        _ => String::new(),
    }
}

pub fn members(kind: &Kind) -> impl Iterator<Item = (String, Value)> {
    let object = match kind {
        Kind::Wait(start) => json!({
            "syscall": start.call.map(|call| call.0.name()),
            "abi": start.call.map(|call| call.0.abi.name()),
            "args": start.call.as_ref().map(|call| &*call.1),
            "file": label(&start.resource),
            "found": start.found,
        }),
        Kind::WaitReason(why) => json!({
            "reason": why.reason,
            "subject": why.subject,
            "file": label(&why.resource),
            "holder": why.holder,
            "holder_tid": why.holder_tid,
        }),
        Kind::DiskQueue(queue) => {
            let other = |(who, ns): &(ProcessLabel, u64)| json!({"pid": who.pid, "comm": who.comm, "ns": ns});
            json!({"device": queue.device, "others": Vec::from_iter(queue.others.iter().map(other))})
        }
        Kind::Ready { resource } => json!({"file": resource.label()}),
        Kind::Watched(watched) => {
            let files = Vec::from_iter(watched.resources.iter().map(|resource| resource.label()));
            json!({"files": files, "cut": watched.cut})
        }
        Kind::Received(it) => {
            json!({
                "file": it.socket.label(),
                "bytes": it.bytes,
                "queued_ns": it.queued_ns,
                "last_queued_ns": it.queued_ns.map(|_| it.last_queued_ns),
                "crossed": it.is_crossed,
            })
        }
        Kind::Sent { socket, bytes, left_ns } => {
            json!({"file": socket.label(), "bytes": bytes, "left_ns": left_ns})
        }
        Kind::Closed { socket } => json!({"file": socket.label()}),
        Kind::Pending(it) => json!({"file": it.socket.label(), "unread_ns": it.unread_ns}),
        Kind::Congestion(it) => {
            json!({"file": it.socket.label(), "holdup": it.holdup, "count": it.count, "ns": it.ns})
        }
        Kind::Signal { signal, sender } => {
            json!({"signal": signal, "name": signal_name((*signal).into()), "sender": sender})
        }
        _ => Value::Null,
    };
    let resource = resource_of(kind).map(|it| ("resource".into(), json!(Described::new(it))));
    let members = match object {
        Value::Object(members) => members,
        _ => Default::default(),
    };
    members.into_iter().chain(resource)
}

/// What an event's `file` is the label of.
fn resource_of(kind: &Kind) -> Option<&Arc<Resource>> {
    match kind {
        Kind::Wait(start) => start.resource.as_ref(),
        Kind::WaitReason(why) => why.resource.as_ref(),
        Kind::Ready { resource } => Some(resource),
        Kind::Sent { socket, .. } | Kind::Closed { socket } => Some(socket),
        Kind::Received(it) => Some(&it.socket),
        Kind::Pending(it) => Some(&it.socket),
        Kind::Congestion(it) => Some(&it.socket),
        _ => None,
    }
}
