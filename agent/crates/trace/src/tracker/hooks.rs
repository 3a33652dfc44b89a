//! Follows the syscall probes of a recording that attaches them for only part of its time.
//!
//! A stretch without them is no loss. Its calls are unknown, as in a trace that has none.

use super::Tracker;
use crate::{Calling, Observer};

/// Beyond this many stretches with syscalls, the earlier half is forgotten.
const MAX_STRETCHES: usize = 1 << 12;

impl Tracker {
    /// Whether syscalls are being recorded at the present time.
    pub fn records_syscalls(&self) -> bool {
        self.meta.features.syscalls && !self.is_unhooked()
    }

    /// For how long syscalls have been recorded so far, within the window of [`Self::selection`].
    pub fn syscall_ns(&self) -> u64 {
        if !self.meta.partial_syscalls {
            return if self.meta.features.syscalls { self.selection.length(self) } else { 0 };
        }
        let stretches = self.hooked.iter().filter_map(|&(from, to)| {
            self.selection.clip(from.max(self.meta.start), to.unwrap_or(self.now))
        });
        stretches.fold(0, |ns, (from, to)| to.since(from).saturating_add(ns))
    }

    pub(super) fn is_unhooked(&self) -> bool {
        self.meta.partial_syscalls && self.hooked.last().is_none_or(|(_, to)| to.is_some())
    }

    pub(super) fn switch_syscalls(&mut self, attached: bool, observer: &mut impl Observer) {
        if !self.meta.partial_syscalls || attached != self.is_unhooked() {
            return;
        }
        if attached {
            if self.hooked.len() >= MAX_STRETCHES {
                self.hooked.drain(..MAX_STRETCHES / 2);
            }
            self.hooked.push((self.now, None));
        } else if let Some((_, to)) = self.hooked.last_mut() {
            *to = Some(self.now);
        }
        for slot in self.live_slots() {
            self.abandon_call(slot, true, observer);
            let thread = &mut self.threads[slot.0];
            (thread.interrupted, thread.message_bytes, thread.suspended) = (None, None, None);
            thread.calling = Calling::Unhooked;
        }
        self.forget_descriptors();
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        store::{Reader, Writer},
        testing::{ASLEEP, Script, syscall},
        *,
    };

    /// Each call that ended, and the call and object of each blocked span.
    #[derive(Debug, Default, PartialEq)]
    struct Seen {
        calls: Vec<(String, Elapsed)>,
        waits: Vec<(Option<Syscall>, Option<Name>)>,
    }

    impl Observer for Seen {
        fn call_ended(&mut self, _: &Thread, call: &Call, outcome: &Outcome) -> Flow {
            self.calls.push((call.syscall.to_string(), outcome.elapsed));
            Ok(())
        }

        fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
            if let Activity::Blocked(..) = span.activity {
                self.waits.push((thread.call().map(|call| call.syscall), thread.call_object()));
            }
            Ok(())
        }
    }

    /// Syscalls are recorded from 100 to 200, and from 400 to the end at 500.
    fn script() -> Script {
        let mut script = Script::new();
        script.meta.partial_syscalls = true;
        let call = Some((syscall("pause"), Args::default()));
        let found = Kind::Status(Box::new(Status { state: ASLEEP, cpu: Cpu(0), call }));
        script.thread(1, 1, "app").add(1, found).at(50).wake(0, 1).switch(0, RunState::Runnable, 1);
        script.at(100).add(0, Kind::SyscallProbes { attached: true }).leave(1, "getpid", 1);
        let path = PathArg { arg: 0, cut: false, path: Name::new("/old") };
        script.enter(1, "open", &[1, 0]).add(1, Kind::Path(path)).at(110).leave(1, "open", 3);
        script.at(150).enter(1, "write", &[3]);
        script.at(200).add(0, Kind::SyscallProbes { attached: false });
        script.at(250).switch(1, ASLEEP, 0).at(300).wake(0, 1).switch(0, RunState::Runnable, 1);
        script.at(400).add(0, Kind::SyscallProbes { attached: true }).leave(1, "close", 0);
        script.at(410).enter(1, "read", &[3]).switch(1, ASLEEP, 0).at(500).wake(0, 1);
        script
    }

    #[test]
    fn a_stretch_without_probes_leaves_no_loss_orphan_open_call_or_descriptor() {
        let mut seen = Seen::default();
        let tracker = script().replay(&mut seen);
        assert_eq!((tracker.syscall_ns(), tracker.orphan_exits), (200, 0));
        assert!(tracker.integrity().is_flawless());
        let calls = [
            ("open".into(), Elapsed::Exactly(10)),
            ("write".into(), Elapsed::AtLeast(50)),
            ("read".into(), Elapsed::AtLeast(90)),
        ];
        assert_eq!(seen.calls, calls);
        let read = (Some(syscall("read")), Some(Name::new("fd 3")));
        assert_eq!(seen.waits, [(None, None), (None, None), read]);
    }

    #[test]
    fn a_window_that_starts_at_a_checkpoint_knows_whether_the_probes_are_attached() {
        let script = script();
        let mut tracker = Tracker::new(script.meta.clone());
        let mut writer = Writer::new(Vec::new(), &script.meta).unwrap();
        for event in &script.events {
            tracker.apply(event, &mut writer).unwrap();
            writer.write_checkpoint(&tracker).unwrap();
        }
        let file = writer.finish().unwrap();
        for (from, to, ns) in [(120, 450, 130), (260, 390, 0), (260, 600, 100), (420, 440, 20)] {
            let (from, to) = (Time(from), Time(to));
            let mut reader = Reader::open_indexed(std::io::Cursor::new(&file)).unwrap();
            let mut window = Selected::new(Selection { from, to, ..Selection::default() }, ());
            let tracker =
                replay_window(&mut reader, (from, to), Reach::Waits, &mut window).unwrap();
            assert_eq!((tracker.syscall_ns(), tracker.orphan_exits), (ns, 0), "{from}");
        }
    }
}
