//! Files with several streams, and with things that only a later release writes.

use super::{windows::*, *};
use crate::{
    store::{
        block::{Block, flag, kind},
        framer::Framer,
        packer::Packer,
    },
    tracker::Field,
};

const STREAMS: usize = 3;

/// A stream for each CPU, with a block after each `every` of its events. A checkpoint stands at each
/// 100th event, but is written only at the next such place, as by a thread that lags.
fn blocks_by_cpu(script: &Script, every: u64) -> Vec<Block> {
    let mut packers = [(); STREAMS].map(|()| Packer::new(script.meta.start).unwrap());
    let (mut tracker, mut blocks) = (Tracker::new(script.meta.clone()), Vec::new());
    let take = |packers: &mut [Packer], stream: usize, blocks: &mut Vec<Block>| {
        for block in packers[stream].take().unwrap() {
            blocks
                .push(Block { header: Header { stream: stream as u16, ..block.header }, ..block });
        }
    };
    let (mut pushed, mut late) = ([0; STREAMS], None);
    for events in script.events.chunks(100) {
        for event in events {
            let stream = usize::from(event.cpu.0);
            tracker.apply(event, &mut ()).unwrap();
            packers[stream].push(event);
            pushed[stream] += 1;
            if pushed[stream] % every == 0 {
                take(&mut packers, stream, &mut blocks);
            }
        }
        for stream in 0..STREAMS {
            packers[stream].push(&Event::global(tracker.now, Kind::Tick));
            take(&mut packers, stream, &mut blocks);
        }
        if let Some((at, counts, state, place)) = late.take() {
            let lookback = blocks[place..].iter().map(Block::size).sum::<u64>();
            let json = serde_json::to_vec(&meta(script)).unwrap();
            let description = Block::instant(kind::META, at, pushed[0], &json).unwrap();
            let mut payload = Vec::new();
            (counts, lookback + description.size()).save(&mut payload);
            payload.extend::<Vec<u8>>(state);
            let checkpoint = Block::instant(kind::CHECKPOINT, at, pushed[0], &payload).unwrap();
            blocks.extend([description, checkpoint]);
        }
        let mut state = Vec::new();
        tracker.save(&mut state);
        late = Some((tracker.now, pushed.to_vec(), state, blocks.len()));
    }
    blocks
}

fn meta(script: &Script) -> Meta {
    Meta { streams: Some(STREAMS as u16), ..script.meta.clone() }
}

fn framed(meta: &Meta, blocks: &[Block]) -> Vec<u8> {
    let mut framer = Framer::new(Vec::new(), meta, 0).unwrap();
    blocks.iter().for_each(|block| framer.write(block).unwrap());
    framer.end(Time(blocks.last().map_or(0, |last| last.header.to_ns)), 0).unwrap();
    framer.output
}

/// `count` calls, 10 ns apart, on each CPU in turn.
fn calls(count: u64) -> Script {
    let mut script = Script::new();
    for number in 0..count {
        script.at(10 + number * 10).on((number % 3) as u16).enter(1, "lseek", &[number]);
    }
    script
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn streams_are_merged_and_can_be_entered_at_a_checkpoint(mut script in any_script(), every in 1..20u64, from in 0..6000u64) {
        // Only a file's one stream keeps the order of equal times. This writer repeats no definitions.
        script.events.dedup_by_key(|event| event.ts);
        script.events.retain(|event| !matches!(event.kind, Kind::Stack { .. } | Kind::Cgroup { .. }));
        let file = framed(&meta(&script), &blocks_by_cpu(&script, every));
        prop_assert_eq!(read(&file), (script.events.clone(), vec![]));
        let window = (Time(from), Time(from + 400));
        assert_same(&told_by_window(&mut indexed(&file), window), &told_by_all(&mut script, window));
    }
}

#[test]
fn a_missing_block_is_counted_in_its_own_stream() {
    let script = calls(60);
    let mut blocks = blocks_by_cpu(&script, 5);
    let lost = blocks.iter().position(|it| (it.header.stream, it.header.events_before) == (1, 5));
    let lost = blocks.remove(lost.unwrap()).header;
    let (mut events, faults) = read(&framed(&meta(&script), &blocks));
    let gap = events.remove(events.iter().position(|it| matches!(it.kind, Kind::Loss(_))).unwrap());
    let Kind::Loss(loss) = gap.kind else { unreachable!() };
    assert_eq!((gap.ts.0, loss.until.0 + 1, loss.counts.total()), (lost.from_ns, lost.to_ns, 5));
    let is_lost =
        |it: &Event| it.cpu == Cpu(1) && (lost.from_ns + 1..=lost.to_ns).contains(&it.ts.0);
    assert_eq!(events, Vec::from_iter(script.events.into_iter().filter(|it| !is_lost(it))));
    assert_eq!(faults.len(), 1);
}

#[test]
fn a_stream_is_not_waited_for_once_it_has_ended_or_is_too_far_behind() {
    let script = calls(6000);
    for has_ended in [true, false] {
        let mut blocks = blocks_by_cpu(&script, 2);
        blocks.retain(|it| {
            it.header.kind == kind::EVENTS && (it.header.stream, it.header.events_before) < (2, 1)
        });
        let last = blocks.iter_mut().find(|block| block.header.stream == 2).unwrap();
        last.header.flags |= if has_ended { flag::LAST } else { 0 };
        let file = framed(&meta(&script), &blocks);
        let (mut pipe, mut batch) = (&file[..], Vec::new());
        let mut reader = Reader::open(&mut pipe).unwrap();
        while batch.last().is_none_or(|tick: &Event| tick.ts < Time(1000)) {
            assert!(reader.read(&mut batch).unwrap());
        }
        assert_eq!(reader.faults().is_empty(), has_ended);
        assert!(pipe.len() > file.len() / 2);
    }
}

#[test]
fn unknown_kinds_flags_and_members_are_ignored_unless_a_flag_is_required() {
    let script = calls(30);
    let mut description = serde_json::to_value(meta(&script)).unwrap();
    description["later"] = serde_json::json!({ "member": [1] });
    description["target"] = serde_json::json!({ "kind": "container", "name": "later" });
    let json = serde_json::to_vec(&description).unwrap();
    let file = |flags: u16| {
        let mut file = block::file_header().to_vec();
        Block::instant(kind::META, Time(0), 0, &json).unwrap().write(&mut file).unwrap();
        for mut block in blocks_by_cpu(&script, 5) {
            Block::instant(77, Time(5), 99, b"later").unwrap().write(&mut file).unwrap();
            block.header.flags = if block.header.stream == 1 { flags } else { 0 };
            block.write(&mut file).unwrap();
        }
        Block::instant(kind::END, Time(300), 10, b"").unwrap().write(&mut file).unwrap();
        file
    };
    assert_eq!(read(&file(0x80)), (script.events.clone(), vec![]));
    let tracker = replay(&mut Reader::open(&file(0x100)[..]).unwrap(), &mut ()).unwrap();
    assert_eq!((tracker.integrity().lost(), tracker.meta.target), (Some(10), Scope::Unknown));
}
