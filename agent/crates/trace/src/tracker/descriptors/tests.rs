use std::sync::Arc;

use crate::{testing::*, *};

const O_CLOEXEC: u64 = libc::O_CLOEXEC as u64;

fn call(script: &mut Script, tid: u32, name: &str, args: &[u64], result: i64) {
    script.enter(tid, name, args).leave(tid, name, result);
}

fn open(script: &mut Script, tid: u32, path: &str, flags: u64, fd: i64) {
    let path = Kind::Path(PathArg { arg: 0, cut: false, path: Name::new(path) });
    script.enter(tid, "open", &[1, flags]).add(tid, path).leave(tid, "open", fd);
}

/// The tracker after the script's events, with its threads still alive.
fn track(script: &Script) -> Tracker {
    let mut tracker = Tracker::new(script.meta.clone());
    script.events.iter().for_each(|event| tracker.apply(event, &mut ()).unwrap());
    tracker
}

fn names(script: &Script, tid: u32) -> String {
    let list = track(script).thread(Tid(tid)).unwrap().descriptors().list();
    let name = |(fd, it): &(i32, Descriptor)| format!("{fd}={}", it.name.as_ref().unwrap().text());
    list.iter().map(name).collect::<Vec<_>>().join(" ")
}

fn two_threads_and_a_file() -> Script {
    let mut script = Script::new();
    open(script.thread(1, 1, "a").thread(2, 1, "b"), 1, "kept", 0, 3);
    script
}

#[test]
fn threads_share_a_table_and_a_child_has_a_copy_until_exec() {
    let mut script = two_threads_and_a_file();
    open(&mut script, 2, "private", O_CLOEXEC, 4);
    script.thread(5, 5, "child").add(2, Kind::Fork { child: Tid(5) });
    call(&mut script, 1, "close", &[3], 0);
    call(&mut script, 5, "dup2", &[4, 0], 0);
    assert_eq!(names(&script, 2), "4=private");
    assert_eq!(names(&script, 5), "0=private 3=kept 4=private");
    script.add(5, Kind::Exec { old_tid: Tid(5), filename: Name::new("x") });
    assert_eq!(names(&script, 5), "0=private 3=kept");
}

#[test]
fn a_descriptor_that_is_replaced_or_closed_loses_its_name() {
    let mut script = two_threads_and_a_file();
    call(&mut script, 1, "fcntl", &[3, libc::F_DUPFD as u64, 10], 10);
    call(&mut script, 1, "dup", &[3], 11);
    call(&mut script, 1, "dup2", &[9, 3], 3);
    call(&mut script, 1, "close_range", &[11, u32::MAX.into(), 0], 0);
    assert_eq!(names(&script, 1), "10=kept");
}

#[test]
fn no_name_is_kept_where_a_close_may_be_missing() {
    let mut script = two_threads_and_a_file();
    assert_eq!(names(script.clone().gap(0), 1), "");
    script.meta.syscall_filter = Some("open".into());
    assert_eq!(names(&script, 1), "");
}

#[test]
fn a_table_outlives_the_leader_and_goes_with_the_last_thread() {
    let mut script = two_threads_and_a_file();
    assert_eq!(names(script.switch(1, RunState::Dead, 0), 2), "3=kept");
    let mut tracker = track(&script);
    let table = Arc::downgrade(&tracker.thread(Tid(2)).unwrap().descriptors.0);
    tracker.apply(script.switch(2, RunState::Dead, 0).events.last().unwrap(), &mut ()).unwrap();
    assert!(table.upgrade().is_none());
}

#[test]
fn a_full_table_takes_no_new_descriptor_but_still_renames() {
    let mut tracker = track(&two_threads_and_a_file());
    let socket = Descriptor { kind: DescriptorKind::Socket, name: None, survives_exec: false };
    for fd in (0..Descriptors::MAX_KNOWN as i32 + 10).rev() {
        tracker.set_descriptor(Tid(1), fd, Some(socket.clone()));
    }
    let table = tracker.thread(Tid(2)).unwrap().descriptors();
    assert_eq!((table.list().len(), table.get(3)), (Descriptors::MAX_KNOWN, Some(socket)));
}
