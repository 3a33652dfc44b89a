//! Several files of one recording, read as one trace.

use super::{windows::*, *};

type Joined<'a> = Result<Reader<std::io::Cursor<&'a [u8]>>, OpenError>;

fn join<'a>(files: impl IntoIterator<Item = &'a Vec<u8>>) -> Joined<'a> {
    Reader::join((1..).zip(files).map(|(number, file)| (format!("file {number}"), indexed(file))))
}

/// Ten calls, 10 ns apart.
fn calls() -> Script {
    let mut script = Script::new();
    (1..=10).for_each(|number| _ = script.at(number * 10).enter(1, "sync", &[]));
    script
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn parts_in_any_order_and_given_twice_are_the_whole(script in any_script(), every in 9..90usize, from in 0..5000u64) {
        let parts = rotated(&script, every);
        let open = || join(parts.iter().rev().chain(parts.get(1))).unwrap();
        let mut reader = open();
        prop_assert_eq!((drain(&mut reader), reader.faults()), (script.events.clone(), vec![]));
        let window = (Time(from), Time(from + 400));
        assert_same(&told_by_window(&mut open(), window), &told_by_all(&mut script.clone(), window));
    }

    #[test]
    fn snapshots_that_overlap_count_nothing_twice(script in any_script()) {
        prop_assume!(!script.events.is_empty());
        let snapshots = snapshots(&script, 25, 1500);
        let mut reader = join(&snapshots).unwrap();
        prop_assert_eq!((drain(&mut reader), reader.faults()), (script.events, vec![]));
    }
}

#[test]
fn a_missing_part_is_a_gap_of_its_events() {
    let parts = rotated(&calls(), 3);
    let mut reader = join([&parts[0], &parts[2]]).unwrap();
    let events = drain(&mut reader);
    let Kind::Loss(loss) = &events[3].kind else { panic!("no loss is declared") };
    assert_eq!((events[3].ts, loss.until, loss.counts.total()), (Time(30), Time(59), 3));
    assert_eq!(events[4..], calls().events[6..9]);
    assert_eq!(reader.faults(), ["a part of the recording is missing between file 1 and file 2"]);
}

#[test]
fn parts_of_different_recordings_are_refused() {
    let mut other = calls();
    other.meta.start = Time(1);
    let (ours, theirs) = (rotated(&calls(), 3), rotated(&other, 3));
    let refusal = join([&ours[0], &theirs[1]]).err().unwrap();
    assert_eq!(refusal.to_string(), "file 1 and file 2 are not parts of one recording");
}
