//! `cargo xtask fleet`: the programs of a fleet read what ktrail writes. The checks are in tests/fleet.

use std::{
    env, fs,
    path::{self, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{
    python::{DUCKDB, fetch_package},
    setup,
    shell::{Run, as_root, build_release, root, target_dir},
};

/// chdb is ClickHouse as a library, from its makers.
const ENGINES: [(&str, &str); 3] =
    [("duckdb", DUCKDB), ("chdb", "chdb==4.6.0"), ("pyspark", "pyspark==4.3.0")];

#[derive(clap::Args)]
pub struct Args {
    /// Use the ktrail and the workload in this folder [default: a release build]
    #[arg(long, value_name = "DIR")]
    built: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let built = path::absolute(args.built.map_or_else(build_release, Ok)?)?;
    setup::packages(&["openjdk-17-jre-headless"])?;
    let engines = ENGINES.iter().map(|(name, requirement)| fetch_package(name, requirement));
    let engines = env::join_paths(engines.collect::<Result<Vec<_>>>()?)?;
    let mut check = as_root("env");
    check.arg(format!("PYTHONPATH={}", engines.display()));
    check.arg(which::which("python3")?).arg("-B").arg(root().join("tests/fleet/check.py"));
    check.arg(built).arg(fetch_prometheus()?).run()
}

/// Returns the folder of its programs. It is only unpacked, since installing it would start a service.
fn fetch_prometheus() -> Result<PathBuf> {
    let folder = target_dir().join("prometheus");
    if !folder.exists() {
        eprintln!("xtask: downloading Debian's Prometheus");
        setup::apt_update()?;
        let work = tempfile::tempdir_in(target_dir())?;
        let script = "apt-get download -qq prometheus && dpkg-deb -x prometheus_*.deb root";
        Command::new("sh").args(["-ec", script]).current_dir(&work).run()?;
        fs::rename(work.path().join("root"), &folder)?;
    }
    Ok(folder.join("usr/bin"))
}
