//! Fetches newer versions of glibc than the machine's, for the tests of locks.

use anyhow::Result;

use crate::{arch::Arch, debian::Archive, shell::target_dir};

/// Debian 13 has glibc 2.41, and its successor 2.43 or later. The tests look for these names.
const SUITES: [&str; 2] = ["trixie", "forky"];

/// Unpacks each suite's `libc6` in `target/glibc/SUITE`, unless an earlier run has.
pub fn fetch() -> Result<()> {
    for suite in SUITES {
        let place = target_dir().join("glibc").join(suite);
        Archive::fetch(place, &[suite], Arch::X86_64, |it| it.unpack(&["libc6".into()]))?;
    }
    Ok(())
}
