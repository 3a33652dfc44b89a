//! `ktrail legacy kmonparse` beside the original.

use std::{env, fs, path::Path};

use anyhow::{Result, ensure};

use super::{
    Bench,
    measure::{at_least, measure, median},
};
use crate::test::build;

const RECORDS: u64 = 5_000_000;

/// Sleeps and wake-ups of a few thousand threads on four CPUs.
fn log() -> Vec<u8> {
    let mut log = Vec::new();
    for n in 0..RECORDS {
        let [[a, b], [c, d]] =
            [7919, 104_729].map(|step| ((n / 5 * step % 30_000) as u16).to_le_bytes());
        let kind = [2, 3, 4, 1, 3][n as usize % 5];
        let blob = &[kind, a, b, c, d][..if kind < 3 { 3 } else { 5 }];
        log.push((n / 5 % 4) as u8);
        log.extend((86_400_000_000_000 + n * 2731).to_le_bytes());
        log.extend([blob.len() as u8, 0]);
        log.extend(blob);
    }
    log
}

pub fn run(bench: &Bench) -> Result<()> {
    let Some(reference) = env::var_os("KTRAIL_REFERENCE_DIR") else {
        println!("\nkmonparse: skipped, since the original needs KTRAIL_REFERENCE_DIR");
        return Ok(());
    };
    let original = build::kmonparse(Path::new(&reference), bench.folder.path())?;
    let programs = ["ktrail legacy kmonparse".into(), original.display().to_string()];
    fs::write(bench.path("log.kmon"), log())?;
    let seconds = |index: usize, output: &str| {
        let words = format!("{} -i log.kmon -o {output}", programs[index]);
        anyhow::Ok(measure(&mut bench.command(&words))?.wall_s)
    };
    let printed = |index| {
        seconds(index, "printed")?;
        let text = fs::read(bench.path("printed"))?;
        anyhow::Ok(fs::remove_file(bench.path("printed")).map(|()| text)?)
    };
    ensure!(printed(0)? == printed(1)?, "the two decoders print different text");
    let round = |_| Ok([seconds(0, "/dev/null")?, seconds(1, "/dev/null")?]);
    let rounds = (0..bench.rounds).map(round).collect::<Result<Vec<_>>>()?;
    let [ours, theirs] = [0, 1].map(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nkmonparse ({RECORDS} records, to /dev/null): {ours:.2} s, the original {theirs:.2} s"
    );
    let ratio = median(rounds.iter().map(|round| round[1] / round[0]));
    at_least("its speed, as a multiple of the original's", ratio, 2.0);
    Ok(())
}
