//! Uses `ktrail-trace` as another project would: from a git address, outside the workspace.

use std::{fs, path::Path, process::Command};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::shell::{Run, cargo, root, target_dir};

/// The library's `count` example, built as a program of its own, must agree with `ktrail info`.
pub fn counts_events(address: &str, ktrail: &Path) -> Result<()> {
    let project = tempfile::tempdir()?;
    let project = project.path();
    // With the workspace's versions and profile, the dependencies that it has built serve again.
    let manifest = format!(
        r#"package = {{ name = "count-events", edition = "2024" }}
        bin = [{{ name = "count-events", path = "main.rs" }}]
        dependencies.ktrail-trace.git = "{address}"
        [profile.dev]
        opt-level = 1
        debug = false
        package = {{ zstd-sys.opt-level = 3, ktrail-trace.opt-level = 0 }}"#
    );
    fs::write(project.join("Cargo.toml"), manifest)?;
    fs::copy(root().join("Cargo.lock"), project.join("Cargo.lock"))?;
    fs::copy(root().join("agent/crates/trace/examples/count.rs"), project.join("main.rs"))?;
    let trace = root().join("agent/tests/fixtures/version-1-all.ktr");
    let printed = cargo()
        .args(["run", "--"])
        .arg(&trace)
        .env("CARGO_TARGET_DIR", target_dir())
        .current_dir(project)
        .read()?;
    let info = Command::new(ktrail).args(["info", "--json"]).arg(&trace).read()?;
    let info: Value = serde_json::from_str(&info)?;
    let events = &info["events"];
    ensure!(*events == printed.parse::<u64>()?, "it counts {printed} events, and ktrail {events}");
    eprintln!("xtask: a program outside the workspace counts the events that ktrail does");
    Ok(())
}
