use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use ktrail_analysis::{
    intervals::{Frame, Intervals, Sink},
    syscalls::Grouping,
};
use ktrail_trace::{Health, testing::*, *};
use ratatui::{
    Terminal,
    backend::TestBackend,
    crossterm::event::{KeyCode, KeyEvent},
};

use super::{draw::draw, *};

impl Sink for Top {
    fn frame(&mut self, frame: Frame) -> io::Result<()> {
        let health = Health {
            rounds: 31 * frame.number,
            late: 0,
            own_events: 900,
            rings: 2,
            ring_size: 32 << 20,
        };
        self.update(Arc::new(Update {
            frame,
            cost: Some(Cost { health, cpu_ns: 4 * MILLISECOND, memory: 9 << 20 }),
        }));
        Ok(())
    }

    fn interval_ns(&self) -> u64 {
        SECOND
    }
}

/// Four seconds of a server with two threads, a copier, and a thread with a hostile name.
fn script() -> Script {
    let mut script = Script::new();
    script
        .thread(800, 800, "server")
        .thread(4_000_801, 800, "worker")
        .program(800, "/opt/a/rather/long/path/server");
    script.thread(90, 90, "cp").program(90, "/usr/bin/cp").thread(7, 7, "\x1b[2J日本語");
    script.meta.features.frequency = 99;
    let object = Arc::new(Object { path: Name::new("/usr/bin/cp"), ..Object::default() });
    script.add(0, Kind::Object { id: ObjectId(1), object });
    for (id, function) in (1..).zip(["main", "copy_file", "checksum"]) {
        let frames =
            vec![ktrail_trace::Frame { function: Name::new(function), ..Default::default() }];
        let location = Arc::new(Location { object: ObjectId(1), frames, ..Location::default() });
        let stack =
            Arc::new(Stack { locations: (1..=id).rev().map(LocationId).collect(), cut: false });
        script
            .add(0, Kind::Location { id: LocationId(id), location })
            .add(0, Kind::Stack { id: StackId(id), stack });
    }
    script.enter(800, "epoll_wait", &[]).switch(800, ASLEEP, 0);
    for second in 0..4 {
        let mut now = second * SECOND;
        [2, 3, 3, 3].into_iter().for_each(|id| {
            _ = script.at(now).add(90, Kind::Sample { stack: StackId(id), call: None })
        });
        let work = [(90, "read", 300 - 70 * second, 4096), (90, "write", 299 - 70 * second, 4096)];
        let more = [
            (4_000_801, "openat", 40 + second, -2),
            (4_000_801, "statx", 9, 0),
            (7, "fsync", 1, 0),
        ];
        for (tid, name, calls, result) in work.into_iter().chain(more) {
            script.at(now).wake(0, tid).at(now + 20_000).switch(0, RunState::Runnable, tid);
            now += 20_000;
            for call in 0..calls {
                let resource = Some(Arc::new(Resource {
                    name: Name::new(format!("/srv/\x1b[2J/{tid}")),
                    ..Resource::default()
                }));
                let (syscall, args) = (syscall(name), Args::default());
                script.at(now).add(tid, Kind::SysEnter { syscall, args, resource });
                now += 2000 << (call % 7);
                script.at(now).leave(tid, name, if call % 4 == 0 { result } else { result.max(0) });
            }
            script.switch(tid, ASLEEP, 0);
        }
    }
    let lock = Arc::new(Lock { address: 0x40, symbol: Name::new("cache_lock"), ..Lock::default() });
    let wait =
        FutexWait { word: 0x40, owner: Some((LockKind::Mutex, Tid(800))), ..FutexWait::default() };
    script
        .at(3750 * MILLISECOND)
        .add(4_000_801, Kind::Lock { word: 0x40, lock })
        .add(4_000_801, Kind::FutexWait(wait));
    script.meta.features.locks = true;
    script.at(4 * SECOND).tick().clone()
}

fn top_after(script: &Script) -> Top {
    let controls = Arc::new(Controls::default());
    controls.interval_ns.store(SECOND, Relaxed);
    let top = Top::new(
        controls,
        script.meta.clone(),
        View { by: Grouping::Thread, filter: String::new() },
    );
    let mut intervals = Intervals::new(Time(0), top);
    script.replay(&mut intervals);
    intervals.sink
}

fn press(top: &mut Top, keys: &str) {
    for key in keys.chars() {
        assert!(top.press(KeyEvent::from(match key {
            '\n' => KeyCode::Enter,
            '←' => KeyCode::Left,
            '→' => KeyCode::Right,
            '↓' => KeyCode::Down,
            _ => KeyCode::Char(key),
        })));
    }
}

fn screen(top: &Top, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal.draw(|frame| draw(top, frame)).unwrap();
    terminal.backend().to_string()
}

const SCREENS: [(&str, &str); 15] = [
    ("kernel", "k"),
    ("plot", "g"),
    ("file_system", "f"),
    ("summary", "s"),
    ("scheduler", "t"),
    ("profile", "h"),
    ("locks", "l"),
    ("files", "o"),
    ("internal", "i"),
    ("help", "?"),
    ("detail", "↓↓↓\n"),
    ("waits", "t\n"),
    ("by_process_sorted_by_errors", "b→"),
    ("by_syscall_sorted_by_name", "sbbb←"),
    ("filtered", "/WORK stat"),
];

#[test]
fn each_screen_at_80_by_24() {
    for (name, keys) in SCREENS {
        let mut top = top_after(&script());
        press(&mut top, keys);
        insta::assert_snapshot!(name, screen(&top, 80, 24));
    }
}

#[test]
fn a_large_window_gets_every_column() {
    insta::assert_snapshot!(screen(&top_after(&script()), 160, 26));
}

#[test]
fn no_size_breaks_a_screen_or_lets_a_control_byte_out() {
    for (_, keys) in SCREENS {
        let mut top = top_after(&script());
        press(&mut top, keys);
        for (width, height) in [(1, 1), (2, 3), (13, 4), (24, 20), (40, 2), (300, 90)] {
            assert!(!screen(&top, width, height).contains('\x1b'));
        }
    }
}

#[test]
fn the_top_ten_keeps_each_pairs_busiest_interval_until_it_is_cleared() {
    let mut top = top_after(&script());
    let records = top.shown().1.top_ten.iter().map(|record| (record.calls, record.interval));
    assert_eq!(records.collect::<Vec<_>>(), [(300, 1), (299, 1), (43, 4), (9, 1), (1, 1), (1, 1)]);
    press(&mut top, "c");
    let ledger = top.shown().1;
    assert!(ledger.top_ten.is_empty() && ledger.by_syscall.is_empty() && ledger.plot.len() == 4);
}

#[test]
fn a_pause_holds_the_screen_and_not_the_counting() {
    let mut top = top_after(&script());
    press(&mut top, "p");
    top.frame(Frame { number: 5, ..Frame::default() }).unwrap();
    assert_eq!(top.shown().0.frame.number, 4);
    press(&mut top, "x");
    assert_eq!((top.shown().0.frame.number, top.shown().1.plot.len()), (5, 5));
}

#[test]
fn the_interval_comes_back_to_a_second_from_its_floor() {
    let mut top = top_after(&Script::new());
    press(&mut top, &"<".repeat(20));
    assert_eq!(top.controls.interval_ns.load(Relaxed), 976_562);
    press(&mut top, &">".repeat(10));
    assert_eq!(top.controls.interval_ns.load(Relaxed), SECOND);
}
