use std::sync::Arc;

use proptest::prelude::*;

use super::{Input, Output};
use crate::{
    store::{
        Malformed, VERSION,
        columns::{Encoder, decode},
    },
    testing::{any_kind_of, seeded, syscall},
    *,
};

/// A block with one event of type `number` at time 0, whose body is in `columns`.
fn block_of(number: u8, version: u16, columns: &[(u16, &[u8])]) -> Result<Kind, Malformed> {
    let (mut payload, mut events) = (vec![0, 1, number, 1, 1, 0, 2, 1, 0, 3, 1, 0], Vec::new());
    columns.iter().for_each(|&(id, bytes)| _ = Output(&mut payload).uint(id).bytes(bytes));
    decode(&payload, version, 1, (Time(0), Time(0)), &mut events).map(|()| events.remove(0).kind)
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn numbers_of_every_length_are_leb128(bits: u64) {
        for value in (0..64).flat_map(|shift| [bits >> shift, 1 << shift, (1 << shift) - 1]) {
            let groups = (0..10).map(|at| value >> (7 * at)).enumerate();
            let groups = groups.take_while(|&(at, rest)| at == 0 || rest != 0);
            let expected =
                Vec::from_iter(groups.map(|(_, rest)| rest as u8 & 0x7f | u8::from(rest > 0x7f) << 7));
            prop_assert_eq!(&*Output(&mut Vec::new()).uint(value).0.clone(), &*expected);
            let mut input = Input(&expected);
            prop_assert_eq!((input.uint(), input.0.len()), (Ok(value), 0));
            prop_assert_eq!(Input(&expected[..expected.len() - 1]).uint::<u64>(), Err(Malformed));
        }
    }

    #[test]
    fn every_type_comes_back_from_columns_and_from_a_record(
        kinds in prop::collection::vec(any_kind_of(|_| true), 20),
    ) {
        let events = Vec::from_iter(kinds.into_iter().map(|kind| Event::global(Time(0), kind)));
        let (mut encoder, mut payload, mut decoded) = (Encoder::new(Time(0)), vec![], vec![]);
        for event in &events {
            encoder.push(event);
            let mut record = Vec::new();
            Output(&mut record).body(event);
            prop_assert_eq!(&Input(&record).body(event.kind.number(), event.ts).unwrap(), &event.kind);
        }
        encoder.take(&mut payload, Time(0));
        decode(&payload, VERSION, 20, (Time(0), Time(0)), &mut decoded).unwrap();
        prop_assert_eq!(decoded, events);
    }
}

#[test]
fn a_number_of_over_64_bits_is_malformed() {
    assert_eq!(Input(&[&[0xff; 9][..], &[2]].concat()).uint::<u64>(), Err(Malformed));
    assert_eq!(Input(&[0x80; 11]).uint::<u64>(), Err(Malformed));
}

#[test]
fn fields_from_a_later_release_are_skipped() {
    let exit = Ok(Kind::Exit { status: 9 });
    assert_eq!(block_of(14, 2, &[(30, &[9]), (286, &[1, 2]), (30 + 256 * 9, &[3])]), exit);
    assert_eq!(Input(&[9, 1, 2, 3]).body(14, Time(0)), exit);
}

#[test]
fn further_loss_classes_count_as_unknown() {
    let first = [0, 1, 5, 1, 0, 0, 0, 0, 10, 0, 0];
    let further = [10, 0, 0, 0, 0, 0, 0, 0, 0, 30, 40];
    let counts = |kind| match kind {
        Ok(Kind::Loss(loss)) => (loss.counts.unknown, loss.counts.total()),
        other => panic!("{other:?}"),
    };
    assert_eq!(counts(block_of(17, 2, &[(33, &first), (289, &further)])), (80, 81));
    assert_eq!(counts(Input(&[&first[..], &further].concat()).body(17, Time(0))), (80, 81));
    assert_eq!(counts(block_of(17, 2, &[(33, &first)])), (10, 11));
    assert_eq!(counts(block_of(17, 1, &[(33, &first), (289, &further)])), (10, 11));
}

#[test]
fn the_numbers_of_the_types_have_no_holes() {
    let mut numbers = Vec::from_iter(Kind::TYPES.iter().map(|&(number, _)| usize::from(number)));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(0..Kind::COUNT));
}

fn uses_of(inodes: impl Iterator<Item = u64>) -> Vec<Event> {
    let uses = |inode| {
        let name = Name::new(format!("/a/rather/long/path/to/file/{inode}"));
        let resource = Arc::new(Resource { inode, name, ..Resource::default() });
        let (syscall, args) = (syscall("close"), Args::new([3]));
        [
            Kind::SysEnter { syscall, args, resource: Some(resource.clone()) },
            Kind::Ready { resource },
        ]
    };
    inodes.flat_map(uses).map(|kind| Event::global(Time(0), kind)).collect()
}

fn through_a_block(encoder: &mut Encoder, events: &[Event]) -> Vec<u8> {
    let (mut payload, mut decoded) = (Vec::new(), Vec::new());
    events.iter().for_each(|event| _ = encoder.push(event));
    encoder.take(&mut payload, Time(0));
    decode(&payload, VERSION, events.len() as u32, (Time(0), Time(0)), &mut decoded).unwrap();
    assert!(decoded == events);
    payload
}

#[test]
fn a_resource_is_spelt_out_once_in_each_column_of_each_block() {
    let (mut encoder, events) = (Encoder::new(Time(0)), uses_of([7, 8, 7, 7, 8].into_iter()));
    for _ in 0..2 {
        let payload = through_a_block(&mut encoder, &events);
        assert_eq!(payload.windows(6).filter(|bytes| bytes == b"file/7").count(), 2);
    }
}

#[test]
fn resources_past_the_size_of_the_table_come_back() {
    through_a_block(&mut Encoder::new(Time(0)), &uses_of((0..17_000).chain(16_000..17_000)));
}

#[test]
fn a_resource_may_grow_and_must_be_defined() {
    const READY: u16 = 16 + 38;
    let expected = Resource {
        inode: 5,
        name: Name::new("/"),
        role: SocketRole::Unknown,
        ..Resource::default()
    };
    let grown = [0, 11, 0, 0, 5, 1, b'/', 0, 127, 0, 9, 9, 9];
    assert_eq!(block_of(38, 2, &[(READY, &grown)]), Ok(Kind::Ready { resource: expected.into() }));
    assert_eq!(block_of(38, 2, &[(READY, &[1])]), Err(Malformed));
    assert_eq!(Input(&[1]).body(38, Time(0)), Err(Malformed));
}
