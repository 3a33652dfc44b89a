//! The rows of files, in bounded memory. No count is lost when rows are folded together.

use std::cmp::Reverse;

use foldhash::HashMap;
use ktrail_trace::{Bytes, Name, Resource, ResourceKind, SocketRole};

/// Past this many services, their folded connections share the row of all other files.
const MAX_SERVICES: usize = 256;

/// What a call works on.
#[derive(Clone)]
pub(super) struct Subject {
    label: Name,
    kind: Option<ResourceKind>,
    /// The address that a connection was made to.
    service: Option<Name>,
}

impl Subject {
    pub fn of(resource: &Resource) -> Self {
        let is_connection = matches!(resource.role, SocketRole::Server | SocketRole::Client);
        let service = is_connection.then(|| resource.service().clone());
        Self { label: resource.label(), kind: Some(resource.kind), service }
    }

    pub fn named(label: Name) -> Self {
        Self { label, kind: None, service: None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    pub calls: u64,
    pub errors: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    /// Some calls moved bytes that the trace lacks.
    pub lacks_bytes: bool,
    /// In calls and in waits, with no time counted twice.
    pub total_ns: u64,
    /// The trace has only a part of some calls.
    pub is_cut: bool,
    pub waits: u64,
    pub blocked_ns: u64,
}

impl Figures {
    pub fn bytes(&self) -> u64 {
        self.read_bytes.saturating_add(self.written_bytes)
    }

    pub(super) fn add_time(&mut self, ns: u64) {
        self.total_ns = self.total_ns.saturating_add(ns);
    }

    pub(super) fn add_bytes(&mut self, bytes: Bytes, is_read: bool) {
        let sum = if is_read { &mut self.read_bytes } else { &mut self.written_bytes };
        *sum = sum.saturating_add(bytes.exact().unwrap_or(0));
        self.lacks_bytes |= bytes == Bytes::Unknown;
    }

    fn merge(&mut self, other: &Self) {
        self.calls += other.calls;
        self.errors += other.errors;
        self.waits += other.waits;
        self.add_bytes(Bytes::Exactly(other.read_bytes), true);
        self.add_bytes(Bytes::Exactly(other.written_bytes), false);
        self.add_time(other.total_ns);
        self.blocked_ns = self.blocked_ns.saturating_add(other.blocked_ns);
        self.lacks_bytes |= other.lacks_bytes;
        self.is_cut |= other.is_cut;
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    /// A path, or the ends of a socket or pipe.
    pub file: Name,
    /// None for a path that was never opened, and in a trace that does not tell.
    pub kind: Option<ResourceKind>,
    pub figures: Figures,
    /// The row holds little-used files, which were added up to bound memory.
    pub other: bool,
}

pub(super) struct Table {
    capacity: usize,
    rows: HashMap<Name, (Subject, Figures)>,
    /// The rows that were folded, by the service of their connections.
    others: HashMap<Option<Name>, Figures>,
}

fn rank<'a>(name: &'a Name, figures: &Figures) -> (Reverse<[u64; 3]>, &'a Name) {
    (Reverse([figures.total_ns, figures.calls, figures.bytes()]), name)
}

impl Table {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, rows: HashMap::default(), others: HashMap::default() }
    }

    #[inline]
    pub fn figures(&mut self, subject: Subject) -> &mut Figures {
        if self.rows.len() >= self.capacity && !self.rows.contains_key(&subject.label) {
            self.fold_smaller_half();
        }
        let kind = subject.kind;
        let (known, figures) =
            self.rows.entry(subject.label.clone()).or_insert((subject, Figures::default()));
        known.kind = kind.or(known.kind);
        figures
    }

    #[cold]
    fn fold_smaller_half(&mut self) {
        let mut rows = Vec::from_iter(self.rows.drain());
        rows.sort_unstable_by(|a, b| rank(&a.0, &a.1.1).cmp(&rank(&b.0, &b.1.1)));
        for (_, (Subject { service, .. }, figures)) in rows.split_off(rows.len() / 2) {
            let has_row = self.others.len() < MAX_SERVICES || self.others.contains_key(&service);
            self.others.entry(service.filter(|_| has_row)).or_default().merge(&figures);
        }
        self.rows.extend(rows);
    }

    pub fn take_rows(&mut self) -> Vec<Row> {
        let own = self.rows.drain().map(|(file, (Subject { kind, .. }, figures))| Row {
            file,
            kind,
            figures,
            other: false,
        });
        let others = self.others.drain().map(|(service, figures)| {
            let file = service.map_or(Name::new("(other)"), |service| {
                Name::new([b"(other connections to ", service.bytes(), b")"].concat())
            });
            Row { file, kind: None, figures, other: true }
        });
        let mut rows = Vec::from_iter(own.chain(others));
        rows.sort_unstable_by(|a, b| rank(&a.file, &a.figures).cmp(&rank(&b.file, &b.figures)));
        rows
    }
}
