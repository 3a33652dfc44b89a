//! What was copied of a stack besides the bytes just above its stack pointer.

use ktrail_common::{
    record::{self, Registers},
    user_stack::{Goroutine, Parts},
};

use super::RawStack;

#[derive(Default)]
pub struct Extras {
    /// As the probe lists them. None for a stack that was read from outside.
    pub general_registers: Option<[u64; 15]>,
    pub goroutine: Option<Goroutine>,
    /// The address of `second`.
    second_base: u64,
    second: Vec<u8>,
    /// The address of each frame record, with its two words. They are in order of address.
    records: Vec<(u64, [u64; 2])>,
}

impl Extras {
    /// Splits the bytes that follow `header` into the first copy and the rest.
    pub(super) fn split(header: &record::Stack, bytes: &[u8]) -> (Vec<u8>, Box<Self>) {
        let Parts { records_len, len, second_base, second_len, goroutine, .. } = header.parts;
        let (records, rest) = bytes.split_at(records_len as usize);
        let (first, rest) = rest.split_at(len as usize);
        let extras = Self {
            general_registers: Some(header.general_registers),
            goroutine: Some(goroutine).filter(|goroutine| goroutine.address != 0),
            second_base,
            second: rest[..second_len as usize].to_vec(),
            records: frame_records(header.registers, records),
        };
        (first.to_vec(), Box::new(extras))
    }
}

fn frame_records(Registers { mut fp, .. }: Registers, bytes: &[u8]) -> Vec<(u64, [u64; 2])> {
    let mut records = Vec::new();
    for record in bytes.as_chunks::<16>().0 {
        let words: [u64; 2] = bytemuck::pod_read_unaligned(record);
        records.push((fp, words));
        if words[0] <= fp {
            break;
        }
        fp = words[0];
    }
    records
}

impl RawStack {
    /// The word at `address`, if it is in any part that was copied.
    pub fn word(&self, address: u64) -> Option<u64> {
        let within = |base: u64, copy: &[u8]| {
            let bytes = copy.get(address.wrapping_sub(base) as usize..)?;
            Some(u64::from_ne_bytes(*bytes.first_chunk()?))
        };
        let Extras { second_base, second, records, .. } = &*self.extras;
        within(self.base, &self.memory).or_else(|| within(*second_base, second)).or_else(|| {
            records.iter().find_map(|(base, words)| within(*base, bytemuck::bytes_of(words)))
        })
    }

    pub fn copied_bytes(&self) -> usize {
        self.memory.len() + self.extras.second.len() + size_of_val(&self.extras.records[..])
    }
}
