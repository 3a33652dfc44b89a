//! Whatever an index says, the results are those of the file without it.

use super::{windows::*, *};
use crate::store::{
    block::{Block, Unpacker, kind},
    index::Index as Entries,
};

/// The file's own index, and where its block starts.
fn index_of(file: &[u8]) -> (Entries, usize) {
    let [.., (_, start), (header, end), _] = blocks(file)[..] else { panic!("too few blocks") };
    let block = Block { header, stored: file[start + size_of::<Header>()..end].into() };
    (Entries::parse(Unpacker::new().unwrap().unpack(&block).unwrap()).unwrap(), start)
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn a_lying_index_changes_no_result(script in any_script(), lies: [(Index, Index, u8); 3], from in 0..5000u64) {
        let mut file = with_checkpoints(&script, 15);
        let ((mut index, start), places) = (index_of(&file), blocks(&file));
        prop_assume!(!index.0.is_empty());
        for (entry, place, lie) in lies {
            let ((header, end), entry) = (place.get(&places), entry.get_mut(&mut index.0));
            match lie % 4 {
                0 => entry.0 = Time(header.to_ns),
                1 => entry.1 = *end as u64,
                2 => *entry = (Time(header.to_ns), *end as u64),
                _ => entry.1 = u64::MAX >> (lie / 4),
            }
        }
        let (end, ends) = (places.last().unwrap().0, places[places.len() - 2].1);
        let end_block = file.split_off(ends);
        file.truncate(start);
        let lying = Block::instant(kind::INDEX, Time(end.to_ns), end.events_before, &index.payload());
        lying.unwrap().write(&mut file).unwrap();
        file.extend(end_block);
        let window = (Time(from), Time(from + 400));
        assert_same(&told_by_window(&mut indexed(&file), window), &told_by_all(&mut script.clone(), window));
    }

    #[test]
    fn a_damaged_or_cut_index_changes_no_result(script in any_script(), at: Index, is_cut: bool, from in 0..5000u64) {
        let mut file = with_checkpoints(&script, 15);
        let start = index_of(&file).1;
        let at = start + at.index(file.len() - start);
        if is_cut { file.truncate(at) } else { file[at] ^= 1 }
        let window = (Time(from), Time(from + 400));
        assert_same(&told_by_window(&mut indexed(&file), window), &told_by_all(&mut script.clone(), window));
    }

    #[test]
    fn the_index_of_a_file_a_part_or_a_snapshot_lists_its_checkpoints(script in any_script()) {
        let files = [vec![with_checkpoints(&script, 30)], rotated(&script, 70), snapshots(&script, 70, 2000)];
        for file in files.concat() {
            let blocks = blocks(&file);
            let firsts = blocks.windows(2).filter(|pair| (pair[0].0.kind, pair[1].0.kind) == (kind::META, kind::CHECKPOINT));
            let expected = Vec::from_iter(firsts.map(|pair| (Time(pair[1].0.from_ns), pair[0].1 as u64)));
            prop_assert_eq!(index_of(&file).0.0, expected);
        }
    }
}
