//! The snapshots that the daemon may not remove.

use std::fs;

use rustix::process::Signal;

use crate::{
    daemon::{DAEMON, files, snapshot, start, start_in, wait_for_log},
    harness::*,
};

#[test]
fn a_snapshot_above_the_limit_removes_none() {
    let lab = tracing!();
    let server = lab.start_server();
    let first = snapshot(&lab, &start(&lab, &format!("-p {}", server.pid())));
    let daemon = start(&lab, &format!("--max-size 200B -p {}", server.pid()));
    daemon.signal(Signal::USR1);
    wait_for_log(&lab, "snaps/ktrail-", 1);
    assert_eq!(files(&lab), [first]);
    wait_for_log(&lab, "more than --max-size", 1);
}

#[test]
fn a_full_disk_removes_only_snapshots_beyond_the_limit() {
    let lab = tracing!();
    let server = lab.start_server();
    for (limit, is_room_made) in [("1G", false), ("65536B", true)] {
        let mount = "mkdir -p snaps; mount -t tmpfs -o size=64k tmpfs snaps";
        let script = format!("{mount}; exec {DAEMON} --max-size {limit} -p {}", server.pid());
        let daemon = start_in(&lab, "unshare -m sh", &script);
        let inside = |path| format!("/proc/{}/cwd/{path}", daemon.pid());
        // Two snapshots are padded so that they fill the disk.
        let earlier = [(); 2].map(|()| inside(snapshot(&lab, &daemon)));
        for path in &earlier {
            let mut bytes = fs::read(path).unwrap();
            bytes.resize(32 << 10, 0);
            fs::write(path, bytes).unwrap();
        }
        daemon.signal(Signal::USR1);
        wait_for_log(&lab, "snaps/ktrail-", 3);
        assert_eq!(earlier.map(|path| fs::exists(path).unwrap()), [!is_room_made, true]);
        assert_eq!(lab.read("log").contains("No space left"), !is_room_made);
    }
}

#[test]
fn the_limit_removes_an_earlier_runs_snapshot_and_no_other_file() {
    let lab = tracing!();
    let server = lab.start_server();
    let flags = format!("--max-size 1000000B -p {}", server.pid());
    let first = lab.path(&snapshot(&lab, &start(&lab, &flags)));
    // It is padded so that it fills the limit.
    fs::File::options().write(true).open(&first).unwrap().set_len(1_000_000).unwrap();
    let others = ["snaps/ktrail-0-copy.ktr", "snaps/ktrail-1-link.ktr", "snaps/ktrail-2-notes.ktr"];
    fs::copy(&first, lab.path(others[0])).unwrap();
    std::os::unix::fs::symlink(&first, lab.path(others[1])).unwrap();
    fs::write(lab.path(others[2]), [0; 999]).unwrap();
    let daemon = start(&lab, &flags);
    let newest = [(); 2].map(|()| snapshot(&lab, &daemon));
    assert_eq!(files(&lab), [&others[..], &[&newest[0], &newest[1]]].concat());
}
