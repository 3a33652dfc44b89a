//! Installs the Python interpreters that the tests trace, and packages from PyPI, in `target/python`.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{
    setup,
    shell::{Run, target_dir},
};

/// Debian's interpreter, and the only part of its library that it cannot start without, from the root.
pub const DEBIAN: &str = "usr/bin/python3";
pub const DEBIAN_ENCODINGS: &str = "usr/lib/python3.11/encodings";

/// Each version that ktrail knows, and one that it does not. The tests look for these names.
const VERSIONS: [&str; 7] = ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13", "3.14"];
const PY_SPY: &str = "py-spy==0.4.4";
pub const DUCKDB: &str = "duckdb==2.0.1";
const PLAYWRIGHT: &str = "playwright==1.66.1";

/// Without micromamba, the tests of these versions are skipped.
pub fn fetch_interpreters() -> Result<()> {
    if which::which("micromamba").is_err() {
        eprintln!("xtask: there is no micromamba, with which to install each version of Python");
        return Ok(());
    }
    for version in VERSIONS {
        let prefix = target_dir().join("python").join(version);
        if !prefix.join(format!("bin/python{version}")).exists() {
            eprintln!("xtask: installing Python {version} from conda-forge");
            Command::new("micromamba")
                .args([
                    "create",
                    "-qy",
                    "--no-pyc",
                    "--override-channels",
                    "-c",
                    "conda-forge",
                    "-p",
                ])
                .arg(prefix)
                .arg(format!("python={version}"))
                .run()?;
        }
    }
    Ok(())
}

/// Returns the program.
pub fn fetch_py_spy() -> Result<PathBuf> {
    Ok(fetch_package("py-spy", PY_SPY)?.join("bin/py-spy"))
}

/// What the tests of Parquet and of the HTML report import.
pub fn fetch_readers() -> Result<()> {
    fetch_package("duckdb", DUCKDB).and(fetch_package("playwright", PLAYWRIGHT)).map(drop)
}

/// Installs it in `target/python/NAME`, and returns that folder.
pub fn fetch_package(name: &str, requirement: &str) -> Result<PathBuf> {
    let (parent, folder) = (target_dir().join("python"), target_dir().join("python").join(name));
    if !folder.exists() {
        setup::packages(which::which("pip3").is_err().then_some("python3-pip").as_slice())?;
        eprintln!("xtask: installing {requirement}");
        fs::create_dir_all(&parent)?;
        let staging = tempfile::tempdir_in(parent)?;
        let pip = ["-m", "pip", "install", "-q", "--no-compile", requirement, "--target"];
        Command::new("python3").args(pip).arg(staging.path().join(name)).run()?;
        fs::rename(staging.path().join(name), &folder)?;
    }
    Ok(folder)
}
