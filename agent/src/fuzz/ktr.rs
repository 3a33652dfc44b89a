//! A .ktr file's framing, description, columns, streams, checkpoints and index, through every command.

use std::io::Cursor;

use ktrail_trace::{
    Reach, Source, Tracker, replay_window,
    store::{FILE_HEADER_SIZE, Header, MAGIC, Reader, Writer},
};

use super::{
    Seeds, choose, chosen,
    commands::{self, READERS},
    events, with_each,
};

/// The kinds of block, as docs/ktr-format.md numbers them.
const DESCRIPTION: u16 = 1;
const EVENTS: u16 = 2;

/// Rewrites each block whose length fits. The other bytes stay as they are.
fn rewrite(file: &[u8], block: impl Fn(Header, &[u8]) -> (Header, Vec<u8>)) -> Vec<u8> {
    rewrite_each(file, |header, payload| vec![block(header, payload)])
}

/// As `rewrite`, with any number of blocks for each.
fn rewrite_each(file: &[u8], blocks: impl Fn(Header, &[u8]) -> Vec<(Header, Vec<u8>)>) -> Vec<u8> {
    let (start, mut rest) = file.split_at(file.len().min(FILE_HEADER_SIZE));
    let mut output = start.to_vec();
    while let Some((header, after)) = rest.split_at_checked(size_of::<Header>())
        && let header = bytemuck::pod_read_unaligned::<Header>(header)
        && let Some((payload, after)) = after.split_at_checked(header.stored_len as usize)
    {
        for (header, payload) in blocks(header, payload) {
            output.extend([bytemuck::bytes_of(&header.sealed(&payload)), &payload].concat());
        }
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

/// The events of `file` again, with a checkpoint after every few.
fn with_checkpoints(file: &[u8]) -> Vec<u8> {
    let mut reader = Reader::open(file).unwrap();
    let mut writer = Writer::new(Vec::new(), reader.meta()).unwrap();
    let (mut tracker, mut batch) = (Tracker::new(reader.meta().clone()), Vec::new());
    while reader.read(&mut batch).unwrap() {
        for events in batch.chunks(batch.len() / 3 + 1) {
            events.iter().for_each(|event| tracker.apply(event, &mut writer).unwrap());
            writer.write_checkpoint(&tracker).unwrap();
        }
    }
    writer.finish().unwrap()
}

/// An unpacked file with a second stream, which repeats the first.
fn with_two_streams(unpacked: &[u8]) -> Vec<u8> {
    rewrite_each(unpacked, |header, payload| match header.kind {
        DESCRIPTION => vec![(header, [b"{\"streams\":2,", &payload[1..]].concat())],
        EVENTS => [0, 1].map(|stream| (Header { stream, ..header }, payload.into())).into(),
        _ => vec![(header, payload.into())],
    })
}

/// Enters the file by its index, and skips on from the window's end, which few commands' flags do.
fn read_window(file: &[u8], eighth: u8) {
    let open = || Reader::open_indexed(Cursor::new(file));
    let Ok(Ok(whole)) = open().map(|mut reader| ktrail_trace::replay(&mut reader, &mut ())) else {
        return;
    };
    let from = whole.meta.start.plus(whole.duration_ns() / 8 * u64::from(eighth % 8));
    let twice = ["one", "other"].into_iter().filter_map(|name| Some((name.into(), open().ok()?)));
    for mut reader in [open(), Reader::join(twice)].into_iter().flatten() {
        _ = replay_window(&mut reader, (from, from.plus(1)), Reach::Waits, &mut ());
    }
}

type Wrap = fn(&[u8]) -> Vec<u8>;
const WRAPS: [Wrap; 3] = [pack, seal, <[u8]>::to_vec];

pub fn seeds() -> Seeds {
    let files = Vec::from_iter(events::samples().iter().map(events::Trace::file));
    let mut forms = Vec::from_iter(files.iter().map(|file| chosen(0, unpack(file))));
    forms.extend([chosen(1, &files[0]), chosen(2, &files[0]), chosen(2, MAGIC)]);
    // zstd gives the same sizes again, so `pack` keeps the index true until a payload changes.
    forms.extend(files.iter().map(|file| chosen(0, unpack(&with_checkpoints(file)))));
    forms.push(chosen(1, with_checkpoints(&files[0])));
    forms.push(chosen(0, with_two_streams(&unpack(&files[0]))));
    with_each(READERS, &forms)
}

pub fn run(input: &[u8]) {
    let (command, input) = choose(READERS, input);
    let (wrap, input) = choose(&WRAPS, input);
    let file = wrap(input);
    read_window(&file, input.len() as u8);
    commands::run(command, &file);
}
