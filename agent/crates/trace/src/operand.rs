//! What a call's descriptors and socket addresses refer to, and so what the call works on.

use std::sync::Arc;

use crate::{
    ArgKind, Call, Name, PathArg, Resource, ResourceKind, SocketRole, Traits, constants::AT_FDCWD,
};

/// No call has more operands, so further ones come from a damaged trace.
const MAX_OPERANDS: usize = 8;

/// The part that a resource has in a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An argument is a descriptor for it.
    Descriptor {
        /// The argument's index.
        arg: u8,
    },
    /// An argument points to a socket address, which is the resource's name.
    Address {
        /// The argument's index.
        arg: u8,
    },
    /// The call has made a descriptor for it, and returns that or stores it in the caller's memory.
    Created {
        /// The new descriptor.
        fd: u32,
    },
    /// It is the working directory, from which the call looks a relative path up.
    WorkingDirectory,
    /// A part that only a later release can name.
    Unknown,
}

/// A resource that a call uses or makes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    /// Its part in the call.
    pub place: Place,
    /// What it is.
    pub resource: Arc<Resource>,
}

impl Call {
    /// What has this place in the call, if the trace tells.
    pub fn operand(&self, place: Place) -> Option<&Arc<Resource>> {
        if self.is_first_descriptor(place) {
            return self.resource.as_ref();
        }
        self.operands.iter().find(|operand| operand.place == place).map(|operand| &operand.resource)
    }

    fn is_first_descriptor(&self, place: Place) -> bool {
        matches!(place, Place::Descriptor { arg } if self.syscall.signature().first_descriptor() == Some(arg.into()))
    }

    /// The descriptors that it has made, with what they refer to.
    pub fn created(&self) -> impl Iterator<Item = (u32, &Arc<Resource>)> {
        self.operands.iter().filter_map(|Operand { place, resource }| match *place {
            Place::Created { fd } => Some((fd, resource)),
            _ => None,
        })
    }

    /// The first path that it looks up. That is absolute if the trace has the directory that it starts from.
    pub fn named_path(&self) -> Option<Name> {
        let signature = self.syscall.signature();
        let is_looked_up = |path: &&PathArg| path.arg > 0 || !signature.has(Traits::STORES_PATH);
        let path = self.paths.iter().filter(is_looked_up).find(|path| !path.path.is_empty())?;
        let dirfd = path.arg.checked_sub(1).filter(|&arg| {
            signature.kind(arg.into()) == Some(ArgKind::DirFd)
                && self.args.get(usize::from(arg)).is_some_and(|&fd| fd as u32 != AT_FDCWD)
        });
        let start = dirfd.map_or(Place::WorkingDirectory, |arg| Place::Descriptor { arg });
        let absolute = self.operand(start).and_then(|start| join(start, path.path.bytes()));
        Some(absolute.unwrap_or_else(|| path.path.clone()))
    }

    pub(crate) fn add_operand(&mut self, operand: &Operand) {
        if self.is_first_descriptor(operand.place) {
            self.resource = Some(operand.resource.clone());
            return;
        }
        // A socket has no other end yet as `connect` begins, and one for `sendto` may never have one.
        if matches!(operand.place, Place::Address { .. })
            && self.syscall.has(Traits::SENDS_PACKETS)
            && let Some(socket) = self.resource.as_mut().filter(|socket| socket.kind.is_socket())
            && (socket.remote.is_empty() || !socket.kind.is_stream())
            && socket.remote != operand.resource.name
        {
            let socket = Arc::make_mut(socket);
            (socket.remote, socket.peer) = (operand.resource.name.clone(), None);
            if socket.kind.is_stream() {
                socket.role = SocketRole::Client;
            }
        }
        self.operands.retain(|known| known.place != operand.place);
        if self.operands.len() < MAX_OPERANDS {
            self.operands.push(operand.clone());
        }
    }
}

/// None unless `path` is relative. Only a leading `..` is resolved, since any other may follow a symbolic link.
fn join(directory: &Resource, path: &[u8]) -> Option<Name> {
    let mut start = directory.name.bytes();
    let is_usable = directory.kind == ResourceKind::Directory
        && start.starts_with(b"/")
        && !start.ends_with(Resource::DELETED);
    if !is_usable || path.starts_with(b"/") {
        return None;
    }
    start = start.strip_suffix(b"/").unwrap_or(start);
    let names = path.split(|&byte| byte == b'/').filter(|&name| !matches!(name, b"" | b"."));
    let mut names = names.peekable();
    while names.next_if(|&name| name == b"..").is_some() {
        start = &start[..start.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
    }
    let whole = Vec::from_iter([start].into_iter().chain(names)).join(&b'/');
    Some(Name::new(if whole.is_empty() { b"/" } else { &whole[..] }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_joined_as_far_as_that_is_certain() {
        let joined = |directory: &str, path: &str| {
            let (kind, name) = (ResourceKind::Directory, Name::new(directory));
            join(&Resource { kind, name, ..Resource::default() }, path.as_bytes())
                .map(|name| name.to_string())
        };
        for (directory, path, expected) in [
            ("/a/b", "./c//d", Some("/a/b/c/d")),
            ("/a/b", "../c/../d", Some("/a/c/../d")),
            ("/a/b", "../../..", Some("/")),
            ("/", "c", Some("/c")),
            ("/a", ".", Some("/a")),
            ("/a", "/c", None),
            ("/a (deleted)", "c", None),
            (".../a", "..", None),
        ] {
            assert_eq!(joined(directory, path).as_deref(), expected, "{path} in {directory}");
        }
    }
}
