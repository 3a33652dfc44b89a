use ktrail_trace::{testing::*, *};

use super::*;

fn connection(port: u32) -> Arc<Resource> {
    let (name, remote) = (Name::new("127.0.0.1:80"), Name::new(format!("10.0.0.1:{port}")));
    let (kind, role) = (ResourceKind::Tcp, SocketRole::Server);
    Arc::new(Resource { kind, name, remote, role, ..Resource::default() })
}

fn enter(script: &mut Script, call: &str, resource: Arc<Resource>) {
    let (syscall, args, resource) = (syscall(call), Args::new([3]), Some(resource));
    script.add(1, Kind::SysEnter { syscall, args, resource });
}

fn rows(script: &Script, selection: Selection) -> Vec<(String, Figures)> {
    let mut files = Files::new(8);
    script.replay(&mut Selected::new(selection, &mut files));
    files.take_rows().into_iter().map(|row| (row.file.to_string(), row.figures)).collect()
}

#[test]
fn a_sleep_in_epoll_goes_to_the_socket_that_ended_it_and_counts_once_in_any_window() {
    let (kind, name) = (ResourceKind::Anonymous, Name::new("[eventpoll]"));
    let mut script = Script::new();
    script.thread(1, 1, "server").at(10);
    enter(&mut script, "epoll_wait", Arc::new(Resource { kind, name, ..Resource::default() }));
    script.at(12).add(1, Kind::Wait(Box::default())).switch(1, ASLEEP, 0);
    script.at(112).add(1, Kind::Ready { resource: connection(1) }).wake(0, 1);
    script.switch(0, RunState::Runnable, 1).at(115).leave(1, "epoll_wait", 1);
    let times = |selection| {
        let rows = rows(&script, selection).into_iter();
        Vec::from_iter(rows.map(|(file, it)| (file, it.calls, it.total_ns, it.blocked_ns)))
    };
    let (socket, epoll) = ("127.0.0.1:80->10.0.0.1:1".to_owned(), "[eventpoll]".to_owned());
    assert_eq!(times(Selection::default()), [(socket, 0, 100, 100), (epoll, 1, 5, 0)]);
    for (from, to, ns) in [(0, 50, 40), (50, 200, 65), (40, 60, 20)] {
        let rows = times(Selection { from: Time(from), to: Time(to), ..Selection::default() });
        assert_eq!(rows.iter().map(|row| row.2).sum::<u64>(), ns, "{rows:?}");
    }
}

#[test]
fn under_churn_the_busy_row_and_the_totals_stay() {
    let mut script = Script::new();
    for port in 1..=100 {
        for (port, call) in [(0, "read"), (port, "write")] {
            enter(&mut script, call, connection(port));
            script.leave(1, call, 7);
        }
    }
    let rows = rows(&script, Selection::default());
    assert!(rows.len() <= 9 && rows[1].0 == "(other connections to 127.0.0.1:80)", "{rows:?}");
    assert_eq!((rows[0].1.calls, rows[0].1.read_bytes), (100, 700));
    assert_eq!(rows.iter().map(|row| row.1.written_bytes).sum::<u64>(), 700);
}

#[test]
fn an_early_trace_has_the_paths_that_were_opened_and_numbers_for_the_rest() {
    let mut script = Script::new();
    script.thread(1, 1, "app");
    for (path, result) in [("missing", -2), ("in", 3)] {
        let path = Kind::Path(PathArg { arg: 0, cut: false, path: Name::new(path) });
        script.enter(1, "open", &[1, 0]).add(1, path).leave(1, "open", result);
    }
    script.enter(1, "copy_file_range", &[3, 0, 1, 0]).leave(1, "copy_file_range", 9);
    script.enter(1, "sendfile", &[1, 3]).leave(1, "sendfile", 2);
    let counts = |(file, it): (String, Figures)| {
        format!("{file}: {} {} {} {}", it.calls, it.errors, it.read_bytes, it.written_bytes)
    };
    assert_eq!(
        Vec::from_iter(rows(&script, Selection::default()).into_iter().map(counts)),
        ["in: 3 0 11 0", "fd 1 of process 1: 2 0 0 11", "missing: 1 1 0 0"]
    );
}
