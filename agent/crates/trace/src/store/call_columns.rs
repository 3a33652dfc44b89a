//! The columns of a block that has only whole syscalls of one CPU.
//!
//! They decode as those of [`super::columns::Encoder`] do. These cost a third as much to fill, since
//! no event is made, and what all calls share is written once the block is full.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    columns::{BODIES, COLUMNS_PER_PART, CPUS, THREADS, TIMES, TYPES, append},
    packer::COLUMN_SIZE,
    record::{BodyWriter, Numbers, Output, write_resource},
};
use crate::{Cpu, Resource, Syscall, Tid, Time};

/// The numbers of [`crate::Kind::SysEnter`] and [`crate::Kind::SysExit`].
const ENTRY: u8 = 1;
const EXIT: u8 = 2;

/// A syscall's entry and its exit.
pub struct WholeCall<'a> {
    /// The thread that makes it.
    pub tid: Tid,
    /// The times of the entry and of the exit.
    pub times: (Time, Time),
    /// Which call it is.
    pub syscall: Syscall,
    /// At most six.
    pub args: &'a [u64],
    /// What its first descriptor refers to.
    pub resource: Option<&'a Arc<Resource>>,
    /// The return value, or a negated error number.
    pub result: i64,
}

#[derive(Default)]
pub struct CallColumns {
    times: Vec<u8>,
    threads: Vec<u8>,
    entries: Vec<u8>,
    resources: Vec<u8>,
    exits: Vec<u8>,
    numbers: Numbers,
    /// The same numbers by address, which is quicker to hash. Each keeps its address taken.
    addresses: HashMap<usize, (usize, Arc<Resource>)>,
    last_tid: Tid,
    /// The times of the first entry and of the last exit.
    pub from: Time,
    pub to: Time,
    pub events: u32,
}

impl CallColumns {
    /// Returns whether a column is full.
    #[inline(always)]
    pub fn push(&mut self, call: &WholeCall) -> bool {
        let &WholeCall { tid, times: (began, ended), syscall, args, resource, result } = call;
        if self.events == 0 {
            (self.from, self.to) = (began, began);
        }
        Output(&mut self.times).uint(began.since(self.to)).uint(ended.since(began));
        Output(&mut self.threads).int(tid.0.wrapping_sub(self.last_tid.0) as i32).int(0);
        (self.to, self.last_tid, self.events) = (ended, tid, self.events + 2);
        let mut entry = BodyWriter::alone(&mut self.entries, began);
        entry.field(&syscall).output.uint(args.len() as u64);
        args.iter().for_each(|&arg| _ = entry.output.int(arg as i64));
        BodyWriter::alone(&mut self.exits, ended).field(&syscall).field(&result);
        self.resources.push(resource.is_some().into());
        let Some(resource) = resource else { return false };
        match self.addresses.get(&Arc::as_ptr(resource).addr()) {
            Some(&(number, _)) => _ = Output(&mut self.resources).uint(number as u64),
            None => self.define(resource),
        }
        self.resources.len() >= COLUMN_SIZE
    }

    #[cold]
    fn define(&mut self, resource: &Arc<Resource>) {
        if let Some(number) = write_resource(resource, &mut self.resources, &mut self.numbers) {
            self.addresses.insert(Arc::as_ptr(resource).addr(), (number, resource.clone()));
        }
    }

    /// Moves the payload into `payload`, and starts a block.
    pub fn take(&mut self, cpu: Cpu, payload: &mut Vec<u8>) {
        let (events, mut cpus) = (std::mem::take(&mut self.events) as usize, Vec::new());
        Output(&mut cpus).uint(cpu.0);
        let [entries, exits] = [ENTRY, EXIT].map(|tag| BODIES + usize::from(tag));
        payload.clear();
        for (id, column) in [
            (TYPES, &mut [ENTRY, EXIT].repeat(events / 2)),
            (TIMES, &mut self.times),
            (CPUS, &mut cpus.repeat(events)),
            (THREADS, &mut self.threads),
            (entries, &mut self.entries),
            (entries + COLUMNS_PER_PART, &mut self.resources),
            (exits, &mut self.exits),
        ] {
            append(payload, id, column);
        }
        self.numbers.clear();
        self.addresses.clear();
        self.last_tid = Tid(0);
    }
}
