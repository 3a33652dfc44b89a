//! A window, a rotated part and a snapshot each say what the whole trace says of the same time.

use std::{cell::Cell, io, sync::Arc};

use proptest::test_runner::Config;

use super::*;

/// All that an observer is told, with what it can look up at that moment, in no order.
#[derive(Default)]
pub struct Told(Vec<String>);

impl Told {
    pub fn sorted(mut self) -> Vec<String> {
        self.0.sort();
        self.0
    }

    fn note(&mut self, thread: &Thread, what: impl std::fmt::Debug) -> Flow {
        let exe = thread.program.as_ref().map(|program| &program.exe);
        self.0.push(format!("{:?} {:?} {exe:?} {what:?}", thread.peer(), thread.label()));
        Ok(())
    }
}

impl Observer for Told {
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        let frames = |stack| Vec::from_iter(tracker.symbols.levels(stack).map(|it| it.frame));
        let looked_up = match event.kind {
            Kind::Tick | Kind::Object { .. } | Kind::Location { .. } | Kind::Stack { .. } => {
                return Ok(());
            }
            Kind::Sample { stack, .. } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
                format!("{:?}", frames(stack))
            }
            Kind::Waking { context, .. } => format!("{:?}", tracker.interrupt(context)),
            _ => String::new(),
        };
        let thread = tracker.thread(event.tid).map(|it| (it.identity(), it.pointer, it.state));
        // An open gap is declared at the start of a part.
        let event = Event { ts: Time(0), ..event.clone() };
        self.0.push(format!("{event:?} {thread:?} {looked_up}"));
        Ok(())
    }

    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        // A thread that first shows after a window has only unknown time in it, and is left out.
        if span.activity == Activity::Unknown {
            return Ok(());
        }
        let call = thread.original_call().map(|call| (call.syscall, call.args, call.broken));
        self.note(thread, (span, thread.stack, call, thread.call_object(), thread.in_user_code()))
    }

    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        self.note(thread, (from, to))
    }

    fn call_ended(&mut self, thread: &Thread, call: &Call, outcome: &Outcome) -> Flow {
        self.note(thread, (call, outcome, thread.call_object()))
    }

    fn call_interrupted(&mut self, thread: &Thread, syscall: Syscall, at: Time) -> Flow {
        self.note(thread, (syscall, at))
    }

    fn lock_wait_ended(&mut self, thread: &Thread, wait: &LockWait, end: &WaitEnd) -> Flow {
        self.note(thread, (wait, end))
    }
}

/// Any events, with rising times. Some work on descriptors, and stacks have few ids, so that events
/// use what earlier ones have set up.
pub fn any_script() -> impl Strategy<Value = Script> {
    let changes = prop::collection::vec((0..12u8, 0..3u32), 300);
    (any_events(300, 40), changes).prop_map(|(events, changes)| {
        let mut script = Script::new();
        script.meta.features.locks = true;
        for (number, (mut event, (change, id))) in (1..).zip(events.into_iter().zip(changes)) {
            let (tid, fd) = (event.tid.0, u64::from(id));
            event.ts = event.ts.plus(number);
            script.at(event.ts.0);
            match &mut event.kind {
                Kind::Sample { stack, .. } | Kind::OffCpu { stack } | Kind::WaitSite { stack } => {
                    *stack = StackId(id);
                }
                Kind::Object { id: object, .. } => *object = ObjectId(0),
                Kind::Location { id: place, location } => {
                    (*place, Arc::make_mut(location).object) = (LocationId(id), ObjectId(0));
                }
                Kind::Stack { id: own, stack } => {
                    (*own, Arc::make_mut(stack).locations) = (StackId(id), vec![LocationId(id)]);
                }
                Kind::Loss(loss) => (loss.until, event.tid) = (loss.until.plus(number), Tid::IDLE),
                Kind::SysEnter { .. } if change < 4 => {
                    let path = PathArg { arg: 0, cut: false, path: Name::new(number.to_string()) };
                    script.enter(tid, "open", &[0, 0]).add(tid, Kind::Path(path));
                    script.leave(tid, "open", id.into());
                    continue;
                }
                Kind::SysEnter { .. } if change < 8 => {
                    script.enter(tid, "read", &[fd]);
                    continue;
                }
                _ => {}
            }
            script.events.push(event);
        }
        script
    })
}

/// The events of a real recording, which has every type.
fn recorded() -> Script {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/version-1-all.ktr");
    let mut reader = Reader::open(std::fs::File::open(path).unwrap()).unwrap();
    let mut script = Script::of(drain(&mut reader));
    script.meta = reader.meta().clone();
    script
}

/// Gives `observer` the script, and calls `pause` after each `every` events.
pub fn feed<O: Observer>(
    script: &Script,
    observer: &mut O,
    every: usize,
    mut pause: impl FnMut(&mut O, &Tracker),
) {
    let mut tracker = Tracker::new(script.meta.clone());
    for events in script.events.chunks(every) {
        events.iter().for_each(|event| tracker.apply(event, observer).unwrap());
        pause(observer, &tracker);
    }
}

pub fn with_checkpoints(script: &Script, every: usize) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &script.meta).unwrap();
    feed(script, &mut writer, every, |writer, tracker| writer.write_checkpoint(tracker).unwrap());
    writer.finish().unwrap()
}

/// A part for each `every` events, and one with none.
pub fn rotated(script: &Script, every: usize) -> Vec<Vec<u8>> {
    let mut parts = vec![Vec::new(); script.events.len().div_ceil(every) + 1];
    let mut unused = parts.iter_mut();
    let mut writer = Writer::new(unused.next().unwrap(), &script.meta).unwrap();
    feed(script, &mut writer, every, |writer, tracker| {
        writer.continue_in(|| Ok(unused.next().unwrap()), tracker).unwrap();
    });
    writer.finish().unwrap();
    parts
}

/// A snapshot after each `every` events, of a window that is `length_ns` long.
pub fn snapshots(script: &Script, every: usize, length_ns: u64) -> Vec<Vec<u8>> {
    let mut window = Window::new(script.meta.start, length_ns, 1 << 30).unwrap();
    let mut files = Vec::new();
    feed(script, &mut window, every, |window, tracker| {
        window.batch_ended(tracker).unwrap();
        let excerpt = window.excerpt().unwrap();
        let meta = tracker.meta.starting_at(excerpt.start);
        excerpt.write(files.push_mut(Vec::new()), &meta).unwrap();
    });
    files
}

/// What a plain replay of all of `source` says of a window.
pub fn told_by_all(source: &mut dyn Source, (from, to): (Time, Time)) -> Vec<String> {
    let mut told = Told::default();
    let selection = Selection { from, to, ..Selection::default() };
    replay(source, &mut Selected::new(selection, &mut told)).unwrap();
    told.sorted()
}

pub fn told_by_window(source: &mut dyn Source, (from, to): (Time, Time)) -> Vec<String> {
    let mut told = Told::default();
    let mut selected = Selected::new(Selection { from, to, ..Selection::default() }, &mut told);
    replay_window(source, (from, to), Reach::Waits, &mut selected).unwrap();
    told.sorted()
}

pub fn indexed(file: &[u8]) -> Reader<io::Cursor<&[u8]>> {
    Reader::open_indexed(io::Cursor::new(file)).unwrap()
}

#[track_caller]
pub fn assert_same(found: &[String], expected: &[String]) {
    let only_in = |these: &[String], those: &[String]| {
        these.iter().find(|line| those.binary_search(line).is_err()).cloned()
    };
    assert_eq!((only_in(found, expected), only_in(expected, found)), (None, None));
    assert_eq!(found.len(), expected.len());
}

fn check_window(script: &Script, file: &[u8], window: (Time, Time)) {
    let expected = told_by_all(&mut script.clone(), window);
    assert_same(&told_by_window(&mut indexed(file), window), &expected);
    assert_same(&told_by_window(&mut Reader::open(file).unwrap(), window), &expected);
}

/// `file` ends after `count` events of the script.
fn check_excerpt(script: &Script, file: &[u8], count: usize) {
    let mut so_far = script.clone();
    so_far.events.truncate(count);
    let mut reader = Reader::open(file).unwrap();
    let window = (reader.meta().start.plus(1), Time::MAX);
    assert_same(&told_by_all(&mut reader, window), &told_by_all(&mut so_far, window));
    assert_eq!(reader.faults(), [""; 0]);
}

proptest! {
    #![proptest_config(Config { max_shrink_iters: 0, ..seeded(150) })]

    #[test]
    fn a_window_says_what_the_whole_says(script in any_script(), every in 1..40usize, from in 0..5000u64, length in 0..1500u64) {
        check_window(&script, &with_checkpoints(&script, every), (Time(from), Time(from + length)));
    }

    #[test]
    fn a_part_says_what_the_whole_says(script in any_script(), every in 20..90usize) {
        for (number, part) in (1..).zip(rotated(&script, every)) {
            check_excerpt(&script, &part, number * every);
        }
    }

    #[test]
    fn a_snapshot_says_what_the_whole_says(script in any_script(), every in 20..60usize) {
        for (number, snapshot) in (1..).zip(snapshots(&script, every, 900)) {
            check_excerpt(&script, &snapshot, number * every);
        }
    }

    #[test]
    fn no_checkpoint_makes_the_tracker_panic(script in any_script(), changes: [(Index, u8); 2]) {
        let (mut tracker, mut saved) = (Tracker::new(script.meta.clone()), Vec::new());
        let (before, after) = script.events.split_at(script.events.len() / 2);
        before.iter().for_each(|event| tracker.apply(event, &mut ()).unwrap());
        tracker.save(&mut saved);
        changes.iter().for_each(|(at, byte)| *at.get_mut(&mut saved) = byte % 8);
        if let Ok(checkpoint) = Checkpoint::load(&mut record::Input(&saved)) {
            tracker.restore(checkpoint);
            after.iter().for_each(|event| tracker.apply(event, &mut Told::default()).unwrap());
            tracker.finish(&mut ()).unwrap();
        }
    }
}

#[test]
fn windows_parts_and_snapshots_of_a_real_recording_say_what_it_says() {
    let script = recorded();
    let (count, file) = (script.events.len(), with_checkpoints(&script, 397));
    for first in (0..count - 900).step_by(count / 7) {
        check_window(&script, &file, (script.events[first].ts, script.events[first + 900].ts));
    }
    let every = count / 5;
    let length_ns = script.events[count - 1].ts.since(script.meta.start) / 8;
    for files in [rotated(&script, every), snapshots(&script, every, length_ns)] {
        (1..).zip(files).for_each(|(number, file)| check_excerpt(&script, &file, number * every));
    }
}

/// Thread 1 sleeps while thread 2 makes calls, until thread 2 wakes it at the very end.
fn long_sleep(calls: u64) -> Script {
    let mut script = Script::new();
    script.thread(1, 1, "sleeper").thread(2, 1, "busy").switch(0, RunState::Runnable, 1);
    script.enter(1, "pause", &[]).switch(1, ASLEEP, 2);
    for number in 1..=calls {
        let noise = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48;
        script.at(number * 10).enter(2, "lseek", &[noise]).leave(2, "lseek", 0);
    }
    script.wake(2, 1);
    script
}

struct Counting<'a>(io::Cursor<&'a [u8]>, &'a Cell<usize>);

impl io::Read for Counting<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|len| self.1.set(self.1.get() + len))
    }
}

impl io::Seek for Counting<'_> {
    fn seek(&mut self, to: io::SeekFrom) -> io::Result<u64> {
        self.0.seek(to)
    }
}

#[test]
fn a_window_reads_little_of_the_file_even_if_a_wait_in_it_ends_much_later() {
    let script = long_sleep(40_000);
    let file = with_checkpoints(&script, 1000);
    for from in [0, 200_000, 399_000] {
        let (window, read) = ((Time(from), Time(from + 500)), Cell::new(0));
        let mut reader = Reader::open_indexed(Counting(io::Cursor::new(&file), &read)).unwrap();
        let told = told_by_window(&mut reader, window);
        assert_same(&told, &told_by_all(&mut script.clone(), window));
        assert!(told.iter().any(|line| line.contains("Blocked(Interruptible, Some(Waker")));
        assert!(read.get() < file.len() / 10, "{} of {} bytes", read.get(), file.len());
    }
}

#[test]
fn a_replay_that_needs_only_events_stops_early_without_an_index() {
    let (file, read) = (with_checkpoints(&long_sleep(40_000), 1000), Cell::new(0));
    let mut reader = Reader::open(Counting(io::Cursor::new(&file), &read)).unwrap();
    let tracker = replay_window(&mut reader, (Time(0), Time(500)), Reach::Events, &mut ()).unwrap();
    assert_eq!((tracker.events, tracker.integrity().complete), (105, true));
    assert!(read.get() < file.len() / 20);
}

#[test]
fn checkpoints_come_by_event_count_and_cost_little() {
    let script = long_sleep(150_000);
    let mut writer = Writer::new(Vec::new(), &script.meta).unwrap();
    feed(&script, &mut writer, 10_000, |writer, tracker| writer.batch_ended(tracker).unwrap());
    let blocks = blocks(&writer.finish().unwrap());
    let of_kind = |kind| blocks.iter().map(|block| block.0).filter(move |it| it.kind == kind);
    assert_eq!(of_kind(block::kind::CHECKPOINT).count(), 2);
    let events: usize = of_kind(block::kind::EVENTS).map(|it| it.stored_len as usize).sum();
    assert!(blocks.last().unwrap().1 < events + events / 20);
}

#[test]
fn a_checkpoint_holds_nothing_that_is_dead() {
    let size = |generations: u32| {
        let mut script = Script::new();
        for id in 2..generations + 2 {
            let stack = Arc::new(Stack { locations: vec![LocationId(id)], cut: false });
            script.add(0, Kind::Stack { id: StackId(id), stack }).thread(id, id, "brief");
            script.add(
                0,
                Kind::Cgroup { id: CgroupId(id.into()), path: Name::new("/gone"), container: None },
            );
            script.add(id, Kind::OffCpu { stack: StackId(id) }).add(id, Kind::Exit { status: 0 });
            script.switch(id, RunState::Dead, 0);
        }
        let mut saved = Vec::new();
        feed(&script, &mut (), usize::MAX, |(), tracker| tracker.save(&mut saved));
        saved.len()
    };
    assert_eq!(size(200), size(2000));
}
