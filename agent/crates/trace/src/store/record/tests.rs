use proptest::prelude::*;

use super::{Input, Output};
use crate::{
    store::{
        Malformed, VERSION,
        columns::{Encoder, decode},
    },
    testing::{any_kind_of, seeded},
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
    let (first, further) = ([0, 1, 5, 1, 0, 0, 0, 0, 10, 0, 0], [2, 30, 40]);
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
