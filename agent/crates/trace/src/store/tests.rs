mod index;
mod parts;
mod streams;
mod windows;

use proptest::{prelude::*, sample::Index};

use super::{
    block::{FILE_HEADER_SIZE, Header},
    *,
};
use crate::{testing::*, *};

/// Far enough apart that they fill many blocks.
fn spread_events() -> impl Strategy<Value = Vec<Event>> {
    any_events(200, 60 * MILLISECOND)
}

fn write(script: &Script) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &script.meta).unwrap();
    script.replay(&mut writer);
    writer.finish().unwrap()
}

fn read(file: &[u8]) -> (Vec<Event>, Vec<String>) {
    let mut reader = Reader::open(file).unwrap();
    (drain(&mut reader), reader.faults())
}

/// Each block's header, and where the block ends.
fn blocks(file: &[u8]) -> Vec<(Header, usize)> {
    let mut at = FILE_HEADER_SIZE;
    let next = || {
        let header = Header::parse(&file[at..])?;
        at += size_of::<Header>() + header.stored_len as usize;
        Some((header, at))
    };
    std::iter::from_fn(next).collect()
}

fn events_in(header: &Header) -> usize {
    if header.kind == block::kind::EVENTS { header.events as usize } else { 0 }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn events_come_back_as_they_were(events in spread_events()) {
        let script = Script::of(events);
        let file = write(&script);
        prop_assert_eq!(Reader::open(&file[..]).unwrap().meta().clone(), script.meta);
        prop_assert_eq!(read(&file), (script.events, vec![]));
    }

    #[test]
    fn a_cut_file_gives_every_whole_block_and_says_so(events in spread_events(), cut: Index) {
        let file = write(&Script::of(events.clone()));
        let cut = MAGIC.len() + cut.index(file.len() - MAGIC.len());
        let whole: usize = blocks(&file).iter().filter(|block| block.1 <= cut).map(|block| events_in(&block.0)).sum();
        let (found, faults) = read(&file[..cut]);
        prop_assert_eq!(&found[..], &events[..whole]);
        prop_assert!(faults.iter().any(|fault| fault.contains("cut short")));
    }

    #[test]
    fn a_flipped_byte_costs_its_block_alone_and_is_declared(events in spread_events(), at: Index, flip in 1..=255u8) {
        let mut file = write(&Script::of(events.clone()));
        let at = at.index(file.len());
        let hit = blocks(&file).into_iter().find(|block| at < block.1).unwrap().0;
        let (first, lost) = (hit.events_before as usize, events_in(&hit));
        file[at] ^= flip;
        let (mut found, faults) = read(&file);
        prop_assert!(!faults.is_empty());
        if lost > 0 {
            let Kind::Loss(loss) = found.remove(first).kind else { panic!("no loss is declared") };
            prop_assert_eq!((loss.cause, loss.counts.total()), (LossCause::Damaged, lost as u64));
        }
        prop_assert_eq!(found, [&events[..first], &events[first + lost..]].concat());
    }

    #[test]
    fn no_payload_makes_the_decoder_panic(events in any_events(40, 99), changes: Vec<(Index, u8)>) {
        let (mut encoder, mut payload) = (columns::Encoder::new(Time(0)), Vec::new());
        events.iter().for_each(|event| _ = encoder.push(event));
        encoder.take(&mut payload, Time(0));
        payload.push(0);
        changes.iter().take(3).for_each(|(at, byte)| *at.get_mut(&mut payload) = *byte);
        let mut decoded = Vec::new();
        _ = columns::decode(&payload, VERSION, events.len() as u32, (Time(0), Time::MAX), &mut decoded);
        prop_assert!(decoded.len() <= events.len());
    }
}

#[test]
fn a_checkpoint_restates_what_missing_blocks_had() {
    let mut script = Script::new();
    script.thread(7, 7, "early").program(7, "/bin/early").enter(7, "read", &[3]);
    let mut writer = Writer::new(Vec::new(), &script.meta).unwrap();
    let mut tracker = Tracker::new(script.meta.clone());
    script
        .at(SECOND)
        .switch(7, ASLEEP, 0)
        .events
        .iter()
        .for_each(|event| tracker.apply(event, &mut writer).unwrap());
    writer.write_checkpoint(&tracker).unwrap();
    let file = writer.finish().unwrap();
    let last_events = blocks(&file).into_iter().rfind(|block| events_in(&block.0) > 0).unwrap().1;
    let mut later = Tracker::new(script.meta);
    for event in read(&[&file[..blocks(&file)[0].1], &file[last_events..]].concat()).0 {
        later.apply(&event, &mut ()).unwrap();
    }
    let thread = later.thread(Tid(7)).unwrap();
    assert_eq!((thread.info.comm.bytes(), thread.state), (&b"early"[..], Some(ASLEEP)));
    assert_eq!(thread.program.as_ref().unwrap().exe, Name::new("/bin/early"));
    assert_eq!(thread.call().unwrap().syscall, syscall("read"));
}

#[test]
fn blocks_and_records_of_unknown_types_are_skipped() {
    let mut script = Script::new();
    let mut file = write(script.enter(1, "sync", &[]));
    let stored = zstd::bulk::compress(b"new", 1).unwrap();
    let header = Header { kind: 99, unpacked_len: 3, ..Header::default() }.sealed(&stored);
    let at = blocks(&file)[0].1;
    file.splice(at..at, [bytemuck::bytes_of(&header), &stored].concat());
    assert_eq!(read(&file), (script.events, vec![]));

    // One record of type 90, with its own column, and then an exit.
    let payload = [0, 2, 90, 14, 1, 2, 5, 5, 2, 2, 0, 0, 3, 2, 2, 0, 106, 1, 0xff, 30, 1, 9];
    let mut events = Vec::new();
    columns::decode(&payload, VERSION, 2, (Time(0), Time(10)), &mut events).unwrap();
    assert_eq!(
        events,
        [Event { ts: Time(10), cpu: Cpu(0), tid: Tid(1), kind: Kind::Exit { status: 9 } }]
    );
}

#[test]
fn a_later_version_is_refused_by_number() {
    let mut file = write(&Script::new());
    file[8] = 3;
    let checksum = crc32fast::hash(&file[..12]);
    file[12..16].copy_from_slice(&checksum.to_le_bytes());
    assert!(matches!(Reader::open(&file[..]), Err(OpenError::TooNew(3))));
}

#[test]
fn a_file_that_unpacks_to_far_more_than_its_size_is_refused() {
    let stored = zstd::bulk::compress(&vec![0; block::PAYLOAD_LIMIT as usize], 1).unwrap();
    let header = Header { kind: 99, unpacked_len: block::PAYLOAD_LIMIT, ..Header::default() };
    let block = [bytemuck::bytes_of(&header.sealed(&stored)), &stored].concat();
    let replay_blocks = |count| {
        let file = [&block::file_header()[..], &block.repeat(count)].concat();
        replay(&mut Reader::open(&file[..]).unwrap(), &mut ()).map(drop)
    };
    assert!(replay_blocks(4).is_ok());
    assert!(replay_blocks(5).unwrap_err().to_string().contains("4096 times its size"));
}
