//! Tests of which crate may depend on which.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::shell::{Run, cargo};

/// Each crate, with the crates of the workspace that it may use, in its tests too. A crate may use
/// only those above it here, which rules out a cycle.
const LAYERS: [(&str, &[&str]); 11] = [
    ("ktrail-common", &[]),
    ("ktrail-ebpf", &["ktrail-common"]),
    ("ktrail-trace", &[]),
    ("ktrail-elf", &[]),
    ("ktrail-analysis", &["ktrail-trace", "ktrail-common"]),
    ("ktrail-formats", &["ktrail-trace", "ktrail-analysis"]),
    ("ktrail-live", &["ktrail-trace", "ktrail-common", "ktrail-elf"]),
    ("ktrail-tests", &["ktrail-trace", "ktrail-elf"]),
    (
        "ktrail",
        &[
            "ktrail-trace",
            "ktrail-analysis",
            "ktrail-formats",
            "ktrail-elf",
            "ktrail-live",
            "ktrail-tests",
        ],
    ),
    ("ktrail-fuzz", &["ktrail"]),
    ("xtask", &[]),
];

fn workspace() -> Vec<Value> {
    let metadata = cargo().args(["metadata", "--format-version=1", "--no-deps"]).read().unwrap();
    serde_json::from_str::<Value>(&metadata).unwrap()["packages"].as_array().unwrap().clone()
}

fn dependencies(package: &Value) -> impl Iterator<Item = &Value> {
    package["dependencies"].as_array().unwrap().iter()
}

#[test]
fn the_crates_keep_their_layers_and_form_no_cycle() {
    for package in workspace() {
        let name = &package["name"];
        let layer = LAYERS.iter().position(|(listed, _)| name == listed);
        let layer = layer.unwrap_or_else(|| panic!("{name} has no layer"));
        for used in dependencies(&package).filter(|used| used["path"].is_string()) {
            let used = used["name"].as_str().unwrap();
            let is_earlier = LAYERS[..layer].iter().any(|&(listed, _)| listed == used);
            assert!(is_earlier && LAYERS[layer].1.contains(&used), "{name} depends on {used}");
        }
    }
}

#[test]
fn the_public_library_depends_on_nothing_of_the_agents() {
    let tree = ["tree", "--locked", "-p", "ktrail-trace", "--edges=normal", "--prefix=none"];
    let tree = cargo().args(tree).read().unwrap();
    let linked = BTreeSet::from_iter(tree.lines().filter_map(|line| line.split(' ').next()));
    assert!(linked.contains("zstd"), "{tree}");
    for name in "aya tokio clap ratatui addr2line parquet libc nix rustix".split(' ') {
        assert!(!linked.iter().any(|used| used.starts_with(name)), "{name} is in\n{tree}");
    }
}
