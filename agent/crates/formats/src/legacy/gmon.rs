//! gprof's histogram, with no call arcs.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    ops::Range,
};

/// The finest step that gprof reads.
const STEP: u64 = 2;
/// Each record covers this much, so that the parts of a large program with no hit take no room.
const RECORD_SPAN: u64 = 4096;
/// A month of one thread at 99 Hz. Each 65,535 of them cost a record.
const MOST_SAMPLES: u64 = 1 << 28;

/// `hits` are link-time addresses with their sample counts.
pub fn write(
    mut output: impl Write,
    text: &Range<u64>,
    frequency: u32,
    hits: impl Iterator<Item = (u64, u64)>,
) -> io::Result<()> {
    let mut records: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    let empty = || vec![0; (RECORD_SPAN / STEP) as usize];
    records.insert(text.start / RECORD_SPAN, empty());
    for (address, count) in hits.filter(|hit| text.contains(&hit.0)) {
        let bins = records.entry(address / RECORD_SPAN).or_insert_with(empty);
        let bin = &mut bins[(address % RECORD_SPAN / STEP) as usize];
        *bin = bin.saturating_add(count);
        if *bin > MOST_SAMPLES {
            let cause = format!("gmon holds at most {MOST_SAMPLES} samples at one address");
            return Err(io::Error::other(cause));
        }
    }
    output.write_all(&[&b"gmon"[..], &1u32.to_le_bytes(), &[0; 12]].concat())?;
    for (index, mut bins) in records {
        // Records of one range add up, which carries a bin past 16 bits.
        loop {
            let low = index * RECORD_SPAN;
            let (range, sizes) = (
                [low, low.saturating_add(RECORD_SPAN)].map(u64::to_le_bytes),
                [bins.len() as u32, frequency].map(u32::to_le_bytes),
            );
            output.write_all(
                &[
                    &[0][..],
                    range.as_flattened(),
                    sizes.as_flattened(),
                    b"seconds\0\0\0\0\0\0\0\0s",
                ]
                .concat(),
            )?;
            for bin in &mut bins {
                let part = u16::try_from(*bin).unwrap_or(u16::MAX);
                *bin -= u64::from(part);
                output.write_all(&part.to_le_bytes())?;
            }
            if bins.iter().all(|&bin| bin == 0) {
                break;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_bin_past_16_bits_goes_on_in_another_record() {
        let mut file = Vec::new();
        super::write(&mut file, &(0x1000..0x2000), 99, [(0x1003, 70_000)].into_iter()).unwrap();
        let bins =
            file[20..].chunks(41 + 4096).map(|record| u16::from_le_bytes([record[43], record[44]]));
        assert_eq!(bins.collect::<Vec<_>>(), [65_535, 4_465]);
    }

    #[test]
    fn a_bin_that_would_fill_the_disk_is_refused_before_any_output() {
        let (mut file, hits) = ([0; 64], [(1, 1), (1, u64::MAX)].into_iter());
        let error = super::write(&mut file[..], &(0..2), 99, hits).unwrap_err();
        assert!(error.to_string().contains("at most") && file == [0; 64], "{error}");
    }
}
