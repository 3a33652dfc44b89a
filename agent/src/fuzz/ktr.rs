//! A .ktr file's framing, description and columns, through every command.

use ktrail_trace::store::{FILE_HEADER_SIZE, Header, MAGIC};

use super::{
    Seeds, choose, chosen,
    commands::{self, READERS},
    events, with_each,
};

/// Rewrites each block whose length fits. The other bytes stay as they are.
fn rewrite(file: &[u8], block: impl Fn(Header, &[u8]) -> (Header, Vec<u8>)) -> Vec<u8> {
    let (start, mut rest) = file.split_at(file.len().min(FILE_HEADER_SIZE));
    let mut output = start.to_vec();
    while let Some((header, after)) = rest.split_at_checked(size_of::<Header>())
        && let header = bytemuck::pod_read_unaligned::<Header>(header)
        && let Some((payload, after)) = after.split_at_checked(header.stored_len as usize)
    {
        let (header, payload) = block(header, payload);
        output.extend([bytemuck::bytes_of(&header.sealed(&payload)), &payload].concat());
        rest = after;
    }
    [&output, rest].concat()
}

fn unpack(file: &[u8]) -> Vec<u8> {
    rewrite(file, |header, stored| {
        (header, zstd::bulk::decompress(stored, header.unpacked_len as usize).unwrap())
    })
}

/// Gets mutated payloads past zstd and the checksums.
fn pack(file: &[u8]) -> Vec<u8> {
    rewrite(file, |header, payload| {
        let header = Header { unpacked_len: payload.len() as u32, ..header };
        (header, zstd::bulk::compress(payload, 1).unwrap())
    })
}

/// Gets mutated zstd frames and lengths past the checksums.
fn seal(file: &[u8]) -> Vec<u8> {
    rewrite(file, |header, stored| (header, stored.into()))
}

type Wrap = fn(&[u8]) -> Vec<u8>;
const WRAPS: [Wrap; 3] = [pack, seal, <[u8]>::to_vec];

pub fn seeds() -> Seeds {
    let files = Vec::from_iter(events::samples().iter().map(events::Trace::file));
    let mut forms = Vec::from_iter(files.iter().map(|file| chosen(0, unpack(file))));
    forms.extend([chosen(1, &files[0]), chosen(2, &files[0]), chosen(2, MAGIC)]);
    with_each(READERS, &forms)
}

pub fn run(input: &[u8]) {
    let (command, input) = choose(READERS, input);
    let (wrap, input) = choose(&WRAPS, input);
    commands::run(command, &wrap(input));
}
