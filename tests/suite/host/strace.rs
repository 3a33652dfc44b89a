//! The names of descriptors agree with `strace -yy`. Both trace the same run.

use std::{collections::BTreeMap, fs, net::TcpListener};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::harness::*;

/// The calls whose descriptors are all arguments or results, or are made as a pair.
const CALLS: &str = "read,write,pread64,pwrite64,writev,openat,close,newfstatat,fstat,lseek,mmap,\
    fcntl,ioctl,dup2,pipe2,getdents64,unlinkat,socket,bind,listen,accept4,recvfrom,sendfile,\
    setsockopt,epoll_create1,epoll_ctl,epoll_wait,eventfd2";

fn traced(command: &str) -> String {
    format!(
        "ktrail record --buffer-size 8M -- strace -ff -yy -s0 -e verbose=pipe2 -e abbrev=none -e signal=none -e trace={CALLS} -o calls {command}"
    )
}

/// What strace puts in angle brackets after each descriptor, and after `AT_FDCWD` if `with_cwd`.
fn annotations(line: &str, with_cwd: bool) -> Vec<&str> {
    let (mut found, mut rest) = (Vec::new(), line);
    while let Some((before, from)) = rest.split_once('<') {
        let is_end = |&(at, _): &(usize, _)| {
            !from[..at].ends_with('-')
                && from[at + 1..].chars().next().is_none_or(|next| ",)] (".contains(next))
        };
        let Some((end, _)) = from.match_indices('>').find(is_end) else { break };
        if before.ends_with(|last: char| last.is_ascii_digit())
            || with_cwd && before.ends_with("AT_FDCWD")
        {
            found.push(&from[..end]);
        }
        rest = &from[end..];
    }
    found
}

fn agrees(theirs: &str, ours: &Value) -> bool {
    let text = |member: &str| ours[member].as_str().unwrap_or_default();
    let (name, inode) = (text("name"), ours["inode"].to_string());
    let Some((_, inner)) = theirs.split_once(":[").filter(|_| ours["kind"] != "anonymous") else {
        // A device is followed by its numbers.
        return theirs.split('<').next() == Some(name.trim_end_matches(" (deleted)"));
    };
    let inner = inner.strip_suffix(']').unwrap();
    match text("kind") {
        "tcp" if inner != inode => {
            inner == name && text("remote").is_empty()
                || inner == format!("{name}->{}", text("remote"))
        }
        // This is `INODE->PEER,"PATH"`, or a part of that.
        _ => {
            let (inodes, path) = inner.split_once(',').unwrap_or((inner, name));
            inodes.split("->").next() == Some(&inode) && path.trim_matches('"') == name
        }
    }
}

/// Compares every call that strace saw, and returns how many names of each kind agreed.
fn compare(lab: &Lab) -> BTreeMap<String, usize> {
    // Each thread's calls: the name, whether it has a working directory, and its resources.
    let mut threads = BTreeMap::<u64, Vec<(String, bool, Vec<Value>)>>::new();
    for event in lab.events() {
        let calls = threads.entry(number(&event["tid"])).or_default();
        if event["kind"] == "sys_enter" {
            calls.push((event["syscall"].as_str().unwrap().into(), false, Vec::new()));
        }
        if let Some((resource, call)) = event.get("resource").zip(calls.last_mut())
            && event["place"] != "address"
            // strace does not name the descriptor that ends a poll.
            && event["kind"] != "ready"
            // Only a call with `AT_FDCWD` has a place for it in strace's line.
            && (event["place"] != "working_directory" || call.0.ends_with("at"))
        {
            call.1 |= event["place"] == "working_directory";
            call.2.push(resource.clone());
        }
    }
    let mut agreed = BTreeMap::new();
    for (tid, calls) in threads {
        let Ok(log) = fs::read_to_string(lab.path(&format!("calls.{tid}"))) else { continue };
        let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with("+++")));
        let calls =
            Vec::from_iter(calls.iter().filter(|call| CALLS.split(',').any(|name| name == call.0)));
        // strace's own child makes some calls before it is traced.
        for (line, (name, with_cwd, ours)) in lines.iter().zip(&calls[calls.len() - lines.len()..])
        {
            let theirs = annotations(line, *with_cwd);
            let is_same = line.starts_with(name)
                && theirs.len() == ours.len()
                && theirs.iter().zip(ours).all(|(theirs, ours)| agrees(theirs, ours));
            assert!(is_same, "{line}\n{name} {}", Value::from(ours.clone()));
            for resource in ours {
                *agreed.entry(resource["kind"].as_str().unwrap().into()).or_default() += 1;
            }
        }
    }
    println!("{agreed:?}");
    agreed
}

#[test]
fn names_agree_on_a_build() {
    let lab = tracing!();
    fs::create_dir(lab.path("source")).unwrap();
    for (name, text) in [
        ("Makefile", "../program: main.o part.o\n\t$(CC) -o $@ $^\n"),
        ("main.c", "#include <stdio.h>\nint part(void);\nint main(void) { return part(); }\n"),
        ("part.c", "#include <stdlib.h>\nint part(void) { return 0; }\n"),
    ] {
        fs::write(lab.path("source").join(name), text).unwrap();
    }
    lab.run(&traced("make -j2 -C source CC=gcc CFLAGS=-pipe"));
    let agreed = compare(&lab);
    assert!(agreed["file"] > 500 && agreed["pipe"] > 10 && agreed["directory"] > 5, "{agreed:?}");
}

#[test]
fn names_agree_on_a_web_server() {
    let lab = tracing!();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let here = lab.path("").display().to_string();
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|name| format!("{name}_temp_path .;"))
        .concat();
    let server = format!("server {{ listen {address}; listen unix:{here}socket; root .; }}");
    let settings = format!(
        "daemon off; master_process off; pid pid; events {{}} http {{ {folders} access_log log; sendfile on; {server} }}"
    );
    fs::write(lab.path("settings"), settings).unwrap();
    fs::write(lab.path("page"), "text").unwrap();
    let agent =
        lab.spawn(&traced(&format!("timeout 150 /usr/sbin/nginx -e stderr -p {here} -c settings")));
    wait_until("the server listens", || lab.size("pid") > 0);
    for way in ["", "--unix-socket socket"] {
        let url = format!("http://{address}/page");
        assert_eq!(lab.run(&format!("curl -s --noproxy '*' {way} {url} {url}")).out, "texttext");
    }
    kill_process(Pid::from_raw(lab.read("pid").trim().parse().unwrap()).unwrap(), Signal::TERM)
        .unwrap();
    agent.finish().ok();
    let agreed = compare(&lab);
    assert!(
        ["tcp", "unix_stream", "anonymous", "file"].iter().all(|&kind| agreed[kind] > 5),
        "{agreed:?}"
    );
}
