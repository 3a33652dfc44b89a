//! Makes stacks, cgroups and programs that have not been seen before, as many as it is asked for.

use std::{
    env, fs,
    hash::{BuildHasher, RandomState},
    hint::black_box,
    io,
    path::{Path, PathBuf},
    process::{self, Command},
    thread,
    time::Duration,
};

/// Takes lines such as `stacks 100`, and answers each with `done`.
pub fn serve() {
    println!("ready");
    for line in io::stdin().lines().map(Result::unwrap) {
        let (what, count) = line.split_once(' ').unwrap();
        let make = match what {
            "stacks" => stack,
            "cgroups" => cgroup,
            "programs" => program,
            other => panic!("cannot make {other}"),
        };
        let random = RandomState::new();
        (0..count.parse().unwrap()).for_each(|turn: u64| make(random.hash_one(turn)));
        println!("done");
    }
}

/// Sleeps under 32 frames, each of which is chosen by one bit.
fn stack(bits: u64) {
    descend::<0>(bits, 32);
}

#[inline(never)]
fn descend<const SIDE: u8>(bits: u64, depth: u32) {
    match (depth, bits & 1) {
        (0, _) => thread::sleep(Duration::from_micros(100)),
        (_, 0) => descend::<0>(bits >> 1, depth - 1),
        _ => descend::<1>(bits >> 1, depth - 1),
    }
    // It keeps the calls from being tail calls, and the two functions from being merged.
    black_box(SIDE);
}

fn own_cgroup() -> PathBuf {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let mount = mounts.lines().find(|line| line.contains(" cgroup2 ")).expect("cgroup v2");
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap();
    Path::new(mount.split(' ').nth(1).unwrap()).join(own)
}

/// Visits a new cgroup below its own, and removes it.
fn cgroup(name: u64) {
    let home = own_cgroup();
    let new = home.join(format!("ever-new-{name:x}"));
    fs::create_dir(&new).unwrap();
    for cgroup in [&new, &home] {
        fs::write(cgroup.join("cgroup.procs"), process::id().to_string()).unwrap();
    }
    fs::remove_dir(new).unwrap();
}

/// Runs a copy of this program in the current folder, and deletes it.
fn program(name: u64) {
    let copy = format!("./ever-new-{name:x}");
    fs::copy(env::current_exe().unwrap(), &copy).unwrap();
    assert!(Command::new(&copy).args(["spin", "30"]).status().unwrap().success());
    fs::remove_file(copy).unwrap();
}
