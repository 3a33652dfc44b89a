//! What `-e waits` says of each wait, with no probe on syscalls.

use std::{collections::BTreeMap, fs, sync::Arc};

use ktrail_trace::{
    Activity, Call, Event, Flow, Kind, Observer, Resource, Sleep, SocketRole, Span, StackId,
    Thread, Time, Tracker, Waiting, replay, store::Reader,
};
use rustix::process::Signal;
use serde_json::json;

use crate::{harness::*, locks};

/// A blocked span, and all that an observer is told of it.
#[derive(Debug)]
struct Blocked {
    thread: String,
    span: Span,
    call: Option<Call>,
    resource: Option<Arc<Resource>>,
    waiting: Waiting,
    stack: Option<StackId>,
}

impl Blocked {
    fn call_name(&self) -> String {
        self.call.as_ref().map_or("none".into(), |call| call.syscall.name().into())
    }

    fn is_stopped(&self) -> bool {
        matches!(self.span.activity, Activity::Blocked(Sleep::Stopped, _))
    }

    fn was_woken(&self) -> bool {
        matches!(self.span.activity, Activity::Blocked(_, Some(_)))
    }
}

#[derive(Default)]
struct Trace {
    waits: Vec<Blocked>,
    /// Each sample's stack, and the name of its call.
    samples: Vec<(StackId, Option<String>)>,
    tracker: Tracker,
}

impl Observer for Trace {
    fn event(&mut self, event: &Event, _: &Tracker) -> Flow {
        if let Kind::Sample { stack, call } = event.kind {
            self.samples.push((stack, call.map(|call| call.name().into())));
        }
        Ok(())
    }

    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        if let Activity::Blocked(..) = span.activity {
            self.waits.push(Blocked {
                thread: thread.info.comm.to_string(),
                span: *span,
                call: thread.original_call().cloned(),
                resource: thread.resource().cloned(),
                waiting: thread.waiting.clone().unwrap_or_default(),
                stack: thread.stack,
            });
        }
        Ok(())
    }
}

impl Trace {
    /// None if the file has no header yet.
    fn read(lab: &Lab, name: &str) -> Option<Self> {
        let mut reader = Reader::open(fs::File::open(lab.path(name)).ok()?).ok()?;
        let mut trace = Self::default();
        trace.tracker = replay(&mut reader, &mut trace).ok()?;
        Some(trace)
    }

    fn of(&self, thread: &str) -> Vec<&Blocked> {
        self.waits.iter().filter(|wait| wait.thread == thread).collect()
    }

    fn has_frame(&self, stack: StackId, function: &str) -> bool {
        let mut levels = self.tracker.symbols.levels(stack);
        levels.any(|level| level.frame.function.text().contains(function))
    }

    fn blocked_ns_by_call(&self, from: Time, to: Time) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for wait in &self.waits {
            *sums.entry(wait.call_name()).or_default() +=
                wait.span.to.min(to).since(wait.span.from.max(from));
        }
        sums
    }
}

fn file_name(resource: &Resource) -> String {
    resource.name.text().rsplit('/').next().unwrap().into()
}

/// The tracepoints that a process has programs on.
fn tracepoints(pid: u32) -> Vec<String> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten();
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let name = |text: String| Some(text.split_once("tp_name:\t")?.1.lines().next()?.to_owned());
    texts.filter_map(name).collect()
}

/// Each thread of `workload sleepers` that waits for a list, with its call and its function.
const POLLERS: [(&str, &str, &str); 5] = [
    ("epoll", "epoll_wait", "wait_in_epoll"),
    ("nested", "epoll_wait", "wait_in_epoll"),
    ("poll", "poll", "wait_in_poll"),
    ("long-poll", "poll", "wait_in_poll"),
    ("select", "pselect6", "wait_in_select"),
];

/// What holds for both kinds of recording. Each thread was woken once in a wait from before the
/// trace and once in a later one, and is still in its last.
fn check_calls_and_descriptors(trace: &Trace) {
    for (thread, call, _) in POLLERS {
        let waits = trace.of(thread);
        let ready = Vec::from_iter(waits.iter().filter(|wait| wait.waiting.ready.is_some()));
        let named =
            ready.iter().map(|it| (it.call_name(), file_name(it.resource.as_ref().unwrap())));
        assert_eq!(
            Vec::from_iter(named),
            vec![(call_of(call).into(), thread.into()); 2],
            "{waits:#?}"
        );
        let watched = waits.last().unwrap().waiting.watched.as_ref().unwrap();
        let mut names = Vec::from_iter(watched.resources.iter().map(|it| file_name(it)));
        names.retain(|name| name != thread);
        names.sort();
        match thread {
            "nested" => assert!(names.len() == 1 && names[0].contains("eventpoll"), "{names:?}"),
            "long-poll" => assert!(watched.cut && names.iter().all(|it| it.starts_with("idle"))),
            _ => assert_eq!((names, watched.cut), (vec!["idle0".into(), "idle1".into()], false)),
        }
    }
    for wait in trace.of("read").into_iter().filter(|wait| !wait.is_stopped()) {
        let named = (wait.call_name(), wait.resource.as_deref().map(file_name));
        assert_eq!(named, ("read".into(), Some("read".into())), "{wait:?}");
    }
    for (thread, is_cut) in [("epoll-timeouts", true), ("poll-timeouts", false)] {
        let waits = trace.of(thread);
        assert!(waits.iter().all(|wait| wait.waiting.ready.is_none()), "{waits:#?}");
        let ended = Vec::from_iter(waits.iter().filter(|wait| wait.was_woken()));
        let lists = Vec::from_iter(ended.iter().filter_map(|wait| wait.waiting.watched.as_ref()));
        // The trace's ends may cut into a wake-up. The stop ended one or two of the others, and the
        // agent's own look at a thread spoils the list of a timeout at the same moment.
        let inner = ended[1..ended.len() - 1].iter();
        let unlisted = inner.filter(|wait| wait.waiting.watched.is_none()).map(|wait| wait.span);
        let (unlisted, count) = (Vec::from_iter(unlisted), ended.len());
        assert!(unlisted.len() <= 3 + count / 100, "{thread}, of {count}: {unlisted:?}");
        assert!(!lists.is_empty(), "{waits:#?}");
        for list in lists {
            assert_eq!((list.resources[0].role, list.cut), (SocketRole::Client, is_cut));
        }
    }
    assert!(trace.waits.iter().filter(|wait| wait.is_stopped()).all(|wait| wait.call.is_none()));
}

#[test]
fn each_wait_is_named_as_under_syscalls_with_no_probe_on_them() {
    let lab = tracing!();
    let mut sleepers = lab.spawn("workload sleepers");
    sleepers.expect("ready");
    // The agent that unwinds starts last. In an emulated VM it leaves little CPU time to the other.
    let recordings = [("sched,syscalls", "calls.ktr"), ("waits", "waits.ktr")];
    let agents = recordings.map(|(events, name)| {
        let pid = sleepers.pid();
        let agent =
            lab.spawn(&format!("ktrail record --buffer-size 1M -e {events} -o {name} -p {pid}"));
        wait_until("the trace has a header", || lab.size(name) > 0);
        agent
    });
    // A trace is written each second. This also lets each agent look at the sleeping threads.
    let until_all_are_listed = |wakes: usize| {
        let is_listed = |trace: &Trace, thread| {
            let waits = trace.of(thread);
            waits.iter().filter(|wait| wait.waiting.ready.is_some()).count() >= wakes
                && waits.last().is_some_and(|wait| wait.waiting.watched.is_some())
        };
        wait_until("each open wait has its descriptors", || {
            recordings.iter().all(|(_, name)| {
                let trace = Trace::read(&lab, name).unwrap_or_default();
                POLLERS.iter().all(|poller| is_listed(&trace, poller.0))
            })
        });
    };
    until_all_are_listed(0);
    let hooks = agents.each_ref().map(|agent| tracepoints(agent.pid()));
    let on_syscalls = |names: &Vec<String>| names.iter().any(|name| name.starts_with("sys_"));
    assert_eq!(hooks.each_ref().map(on_syscalls), [true, false], "{hooks:?}");
    sleepers.request(1);
    // After a stop, poll goes on in restart_syscall.
    sleepers.signal(Signal::STOP);
    sleepers.wait_for_state('T');
    sleepers.signal(Signal::CONT);
    sleepers.request(1);
    until_all_are_listed(2);
    agents.into_iter().for_each(|agent| _ = agent.interrupt().ok());

    let [calls, waits] = recordings.map(|(_, name)| Trace::read(&lab, name).unwrap());
    check_calls_and_descriptors(&waits);
    check_calls_and_descriptors(&calls);
    for (thread, _, function) in POLLERS {
        let all = waits.of(thread);
        for wait in [all[0], all[all.len() - 1]] {
            assert!(wait.stack.is_some_and(|it| waits.has_frame(it, function)), "{wait:?}");
        }
    }
    let opens =
        Vec::from_iter(waits.of("open").into_iter().filter(|it| it.call_name() == "openat"));
    let has_path =
        |wait: &&Blocked| wait.call.as_ref().unwrap().path(1).unwrap().path.text() == "open";
    assert!(opens.len() >= 3 && opens.iter().all(has_path), "{opens:#?}");
    assert!(lab.run("ktrail dump waits.ktr").out.contains("waiting on the path open\n"));

    // Both traces have the same clock.
    let from = waits.waits.iter().chain(&calls.waits).filter(|wait| wait.thread == "read");
    let from = from.filter(|wait| wait.was_woken()).map(|wait| wait.span.to).min().unwrap();
    let to = waits.tracker.now.min(calls.tracker.now);
    let [ours, truth] = [&waits, &calls].map(|trace| trace.blocked_ns_by_call(from, to));
    for call in ["read", "openat", "epoll_wait", "poll", "pselect6"].map(call_of) {
        assert!(ours[call].abs_diff(truth[call]) <= truth[call] * 3 / 100, "{ours:?} {truth:?}");
    }
}

#[test]
fn a_sample_has_the_call_that_its_kernel_stack_shows() {
    let lab = tracing!();
    lab.run("ktrail record -e waits,samples -F 499 -- workload busy 400");
    let trace = Trace::read(&lab, "trace.ktr").unwrap();
    let calls_under = |function: &str, not_under: &str| {
        let is_under =
            |stack| trace.has_frame(stack, function) && !trace.has_frame(stack, not_under);
        let samples = trace.samples.iter().filter(|sample| is_under(sample.0));
        let mut calls = Vec::from_iter(samples.map(|sample| sample.1.as_deref()));
        calls.dedup();
        calls
    };
    let (fault, call) =
        if IS_ARM64 { ("el0_da", "el0_svc") } else { ("exc_page_fault", "SYSCALL") };
    assert_eq!(calls_under("ksys_read", "page_fault"), [Some("read")]);
    assert_eq!(calls_under(fault, call), [None]);
    assert_eq!(calls_under("support::spin", call), [None]);
}

#[test]
fn a_futex_wait_has_its_lock_and_holder_and_is_counted_once() {
    let lab = tracing!();
    for (events, sleeps_only) in [("waits", true), ("waits,locks", false)] {
        let ran = lab.run(&format!("ktrail record -e {events} -- workload planted 5"));
        let (report, holder) = (locks::report(&lab), ran.reports("holder")[0][0]);
        assert_eq!(report["sleeps_only"], sleeps_only);
        for (name, role) in [("PLANTED", "holder"), ("RUSTY", "waker")] {
            let row = locks::row(&report, name);
            let blamed = &row["holders"][0];
            assert_eq!(
                json!([
                    row["kind"],
                    row["waits"],
                    blamed["tid"],
                    blamed["role"],
                    blamed["wait_ns"]
                ]),
                json!(["mutex", 5, holder, role, row["wait_ns"]]),
                "{events}"
            );
        }
        let site = &locks::row(&report, "PLANTED")["sites"][0];
        assert!(site["frames"][0].as_str().unwrap().contains("take_planted"), "{site}");
    }
}
