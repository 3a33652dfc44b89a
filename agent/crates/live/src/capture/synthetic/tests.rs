//! A file whose quiet calls are in streams of their own reads as one whose calls are not.

use ktrail_trace::{
    Call, Cpu, Flow, Observer, Outcome, Reach, Selected, Selection, Thread, Tid, Tracker, replay,
    replay_window,
    store::{Reader, Writer},
    testing::drain,
};

use super::*;
use crate::capture::drain::CPUS_PER_GROUP;

/// Enough for two groups, so that a second thread drains one.
const CPUS: u16 = CPUS_PER_GROUP as u16 + 3;

/// Begins a second file once it can after `cut`.
struct Files {
    writer: Writer<std::fs::File>,
    second: Option<std::fs::File>,
    cut: Time,
}

impl Observer for Files {
    fn advance(&mut self, _: Time, tracker: &Tracker) -> Flow {
        if tracker.now >= self.cut
            && self.writer.can_continue()
            && let Some(second) = self.second.take()
        {
            self.writer.continue_in(|| Ok(second), tracker)?;
            self.cut = Time::MAX;
        }
        Ok(())
    }

    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        self.writer.event(event, tracker)
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        if tracker.now >= self.cut {
            self.writer.prepare_to_continue()?;
        }
        self.writer.batch_ended(tracker)
    }
}

/// The files, and how many events the recorder's tracker saw.
fn record(diverts: bool, cut: Time) -> ([Vec<u8>; 2], u64) {
    let mut source = Synthetic::new(CPUS, Duration::from_millis(24), 50).unwrap();
    let calls = if diverts { source.divert_calls().unwrap() } else { Vec::new() };
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let [first, second] = files.each_ref().map(|file| file.reopen().unwrap());
    let writer = Writer::with_calls(first, source.meta(), &calls).unwrap();
    let mut observer = Files { writer, second: Some(second), cut };
    let events = replay(&mut source, &mut observer).unwrap().events;
    observer.writer.finish().unwrap();
    (files.map(|file| std::fs::read(file).unwrap()), events)
}

/// Events of one time on different CPUs have no order.
fn events(mut reader: Reader<&[u8]>) -> Vec<Event> {
    let mut events = drain(&mut reader);
    assert_eq!(reader.faults(), [""; 0]);
    assert!(events.is_sorted_by_key(|event| event.ts));
    events.sort_by_key(|event| (event.ts, event.cpu));
    events
}

#[derive(Default)]
struct Calls(Vec<(Tid, Time, Time, Option<i64>)>);

impl Observer for Calls {
    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.0.push((thread.tid, call.since, outcome.at, outcome.result));
        Ok(())
    }
}

fn calls(file: &[u8], from: Time) -> Vec<(Tid, Time, Time, Option<i64>)> {
    let (mut calls, window) = (Calls::default(), (from, from.plus(MILLISECOND / 10)));
    let selection = Selection { from, to: window.1, ..Selection::default() };
    let mut reader = Reader::open_indexed(io::Cursor::new(file)).unwrap();
    replay_window(&mut reader, window, Reach::Waits, &mut Selected::new(selection, &mut calls))
        .unwrap();
    calls.0.sort();
    calls.0
}

#[test]
fn quiet_calls_pass_the_tracker_by_and_are_all_in_the_file() {
    let [([plain, _], all), ([diverted, _], seen)] = [false, true].map(|it| record(it, Time::MAX));
    assert!(seen < all / 3, "{seen} of {all}");
    let expected = events(Reader::open(&plain[..]).unwrap());
    assert_eq!(expected.len() as u64, all);
    assert!(expected.iter().any(|event| event.cpu == Cpu(CPUS - 1)));
    assert!(events(Reader::open(&diverted[..]).unwrap()) == expected);
    for from in (1..6).map(|step| Time(step * ROUND + 1)) {
        assert_eq!(calls(&diverted, from), calls(&plain, from));
    }
}

#[test]
fn the_parts_of_a_recording_with_several_streams_stand_alone_and_join() {
    let ([plain, _], _) = record(false, Time::MAX);
    let (parts, _) = record(true, Time(2 * ROUND + 1));
    let readers = parts.iter().map(|part| (String::new(), Reader::open(&part[..]).unwrap()));
    assert!(events(Reader::join(readers).unwrap()) == events(Reader::open(&plain[..]).unwrap()));
    let start = Reader::open(&parts[1][..]).unwrap().meta().start;
    assert_eq!(start, Time(3 * ROUND));
    assert_eq!(calls(&parts[1], start.plus(1)), calls(&plain, start.plus(1)));
}

#[test]
fn a_missing_block_of_calls_is_counted_and_a_cut_file_ends_where_it_has_them_all() {
    let ([file, _], _) = record(true, Time::MAX);
    let all = events(Reader::open(&file[..]).unwrap());
    let mut damaged = file.clone();
    damaged[file.len() / 2] ^= 1;
    let tracker = replay(&mut Reader::open(&damaged[..]).unwrap(), &mut ()).unwrap();
    let lost = tracker.integrity().lost().unwrap();
    assert!(lost > 0 && tracker.events + lost >= all.len() as u64, "{lost}");
    let read = drain(&mut Reader::open(&damaged[..]).unwrap());
    let gap = read.iter().find(|event| matches!(event.kind, Kind::Loss(_))).unwrap().ts;
    let before = |events: &[Event]| events.iter().filter(|event| event.ts < gap).count();
    assert_eq!(before(&read), before(&all));

    let mut kept = drain(&mut Reader::open(&file[..file.len() - 2000]).unwrap());
    kept.sort_by_key(|event| (event.ts, event.cpu));
    assert!(kept.len() < all.len() && all.starts_with(&kept));
}

#[test]
fn a_file_that_is_cut_in_a_flood_keeps_most_of_what_it_holds() {
    let mut source = Synthetic::new(2, Duration::from_millis(200), u64::MAX).unwrap();
    let calls = source.divert_calls().unwrap();
    let mut writer = Writer::with_calls(Vec::new(), source.meta(), &calls).unwrap();
    replay(&mut source, &mut writer).unwrap();
    let file = writer.finish().unwrap();
    let events = |file: &[u8]| replay(&mut Reader::open(file).unwrap(), &mut ()).unwrap().events;
    let all = events(&file);
    for share in [2, 4] {
        let kept = events(&file[..file.len() / share as usize]);
        assert!(kept > all / share / 2, "{kept} of {all} in a part of 1/{share}");
    }
}

#[test]
fn a_call_is_quiet_only_if_nothing_marks_it() {
    use RecordType::*;
    const RESTART: u64 = -512i64 as u64;
    // The middle call's entry and exit, each with its thread, time and last word, and when the next begins.
    let is_quiet = |entry: (u32, u64, u64), exit: (u32, u64, u64), next: u64| {
        let (mut probe, ring) = Probe::with_rings(1, RING_SIZE).unwrap().remove(0);
        let records =
            [(SysExit, (7, 10, 0)), (SysEnter, entry), (SysExit, exit), (SysEnter, (7, next, 0))];
        for (kind, (tid, ns, value)) in records {
            let [low, high] = bytemuck::cast(Head::new(0, ns, 32, kind, tid));
            let flags = if kind == SysEnter { u64::from(flag::TICKET) << 32 } else { 0 };
            let position = probe.reserve(32).unwrap();
            probe.write(position, &[low, high, flags, value]);
        }
        let mut drain = Drain::new(vec![ring], Time(0));
        let calls = drain.divert_calls().unwrap().remove(0);
        drain.rings().for_each(Ring::refresh);
        drain.begin_round(Time(100), None);
        let decoder = Decoder::new(false, 1, Options::new(Target::System));
        drain.begin_step(&decoder.resources.tickets).unwrap();
        calls.lock().events == 2
    };
    assert!(is_quiet((7, 20, 0), (7, 30, 0), 40));
    assert!(!is_quiet((8, 20, 0), (8, 30, 0), 40), "another thread came before");
    assert!(!is_quiet((7, 20, 0), (8, 30, 0), 40), "another thread's exit");
    assert!(!is_quiet((7, 10, 0), (7, 30, 0), 40), "it begins as the last one ends");
    assert!(!is_quiet((7, 20, 0), (7, 30, 0), 30), "it ends as the next one begins");
    assert!(!is_quiet((7, 20, 0), (7, 30, 0), 200), "it is the step's last");
    assert!(!is_quiet((7, 20, 5), (7, 30, 0), 40), "its descriptor is not defined yet");
    assert!(!is_quiet((7, 20, 0), (7, 30, RESTART), 40), "a signal interrupts it");
}
