//! A few CPUs' rings, which one thread drains. It shares nothing that is written with other groups.

use ktrail_trace::{Cpu, Time, store::CallStream};

use super::{
    calls::{Latest, QuietCalls},
    merge::{Front, Merge, Stream},
    resources::Tickets,
    ring::{Place, Ring},
};

/// A record that waits in its ring for the decoder.
struct Listed {
    ts: Time,
    ring: usize,
    place: Place,
}

pub struct Group {
    pub merge: Merge<Ring>,
    first_cpu: usize,
    /// In time order.
    listed: Vec<Listed>,
    /// How many of those the decoder has had.
    taken: usize,
    /// Where its quiet calls go. Without one, they are listed too.
    pub calls: Option<CallStream>,
    latest: Vec<Latest>,
}

/// How far all groups are to go.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub until: Time,
    /// When the recording ended, if it has. Only a record takes the time past that.
    pub end: Time,
    pub tickets: &'a Tickets,
}

impl Group {
    pub fn new(rings: Vec<Ring>, first_cpu: usize, start: Time) -> Self {
        let latest = vec![Latest::default(); rings.len()];
        let merge = Merge::new(rings, start);
        Self { merge, first_cpu, listed: Vec::new(), taken: 0, calls: None, latest }
    }

    pub fn backlog(&self) -> u64 {
        self.merge.streams.iter().map(Ring::backlog).sum()
    }

    /// See [`Ring::release`]. It does nothing while records are listed.
    pub fn release(&mut self, all: bool) {
        if self.taken == self.listed.len() {
            self.listed.clear();
            self.taken = 0;
            self.merge.streams.iter_mut().for_each(|ring| ring.release(all));
        }
    }

    /// Lists or packs each record of the step, unless an unfinished one lowers its horizon.
    pub fn advance(&mut self, Step { until, end, tickets }: Step) {
        self.release(false);
        let Self { merge, first_cpu, listed, calls, latest, .. } = self;
        let mut packer = calls.as_ref().map(CallStream::lock);
        let mut quiet = packer.as_deref_mut().map(|packer| QuietCalls { packer, tickets, until });
        merge.run(
            until,
            usize::MAX,
            #[inline(always)]
            |ring, index, ts| {
                let (place, cpu) = (ring.pop(), Cpu((*first_cpu + index) as u16));
                if let Some(quiet) = &mut quiet
                    && quiet.take(&mut latest[index], cpu, ts, ring.record(place), ring)
                {
                    return;
                }
                listed.push(Listed { ts, ring: index, place });
            },
        );
        if merge.horizon >= until {
            merge.now = merge.now.max(until.min(end));
            packer.iter_mut().for_each(|packer| packer.reach(merge.now));
        }
    }

    /// Passes the record that [`Stream::front`] has just found.
    #[inline(always)]
    pub fn pop(&mut self) -> (Cpu, &[u8]) {
        let Listed { ring, place, .. } = self.listed[self.taken];
        self.taken += 1;
        (Cpu((self.first_cpu + ring) as u16), self.merge.streams[ring].record(place))
    }
}

impl Stream for Group {
    #[inline(always)]
    fn front(&mut self) -> Front {
        self.listed.get(self.taken).map_or(Front::Empty, |listed| Front::At(listed.ts))
    }
}
