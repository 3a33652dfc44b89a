//! Where each thread's time went.

use ktrail_trace::{
    Activity, Behind, Event, Flow, Identity, Name, Observer, PerThread, Reason, Sleep, Span,
    Syscall, Thread, Time, Tracker, WakeSource,
};

use crate::{load::Figures, tally::Tally};

/// How many others are told apart for each thread.
const MAX_PEERS: usize = 256;
/// How many sorts of wait are told apart for each thread.
const MAX_BLOCKERS: usize = 128;

/// What a thread slept in. Each member is None if there was none, or the trace does not tell.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Blocker {
    pub syscall: Option<Syscall>,
    pub object: Option<Name>,
    pub reason: Option<Reason>,
}

impl Blocker {
    fn of(thread: &Thread) -> Self {
        Self {
            syscall: thread.original_call().map(|call| call.syscall),
            object: thread.call_object(),
            reason: thread.waiting.as_ref().and_then(|it| Some(it.reason.as_ref()?.reason)),
        }
    }
}

#[derive(Default)]
pub struct Account {
    pub who: Identity,
    pub figures: Figures,
    /// The part of the running time in which its CPU was leaving an idle state.
    pub idle_exit_ns: u64,
    /// The part of the runnable time that a quota caused.
    pub throttled_ns: u64,
    /// The part of the runnable time that a hypervisor stole.
    pub stolen_ns: u64,
    pub sleeping_ns: u64,
    pub uninterruptible_ns: u64,
    /// A part of the uninterruptible time.
    pub iowait_ns: u64,
    pub unknown_ns: u64,
    /// When the longest wait for a CPU began.
    pub worst_wait_at: Option<Time>,
    pub behind: Tally<Behind, MAX_PEERS>,
    /// With the time asleep that each ended.
    pub woken_by: Tally<WakeSource, MAX_PEERS>,
    pub blocked_in: Tally<Blocker, MAX_BLOCKERS>,
}

impl Account {
    pub fn blocked_ns(&self) -> u64 {
        self.sleeping_ns + self.uninterruptible_ns
    }

    pub fn wall_ns(&self) -> u64 {
        self.figures.running_ns + self.figures.runnable_ns + self.blocked_ns() + self.unknown_ns
    }
}

#[derive(Default)]
pub struct Accounts {
    live: PerThread<Account>,
    pub ended: Vec<Account>,
}

impl Observer for Accounts {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Some(thread) = Figures::subject(event, tracker) {
            self.live.entry(thread).figures.count(event);
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        let (account, ns) = (self.live.entry(thread), span.ns());
        match span.activity {
            Activity::Running => account.figures.running_ns += ns,
            Activity::Runnable(_) if span.is_cpu_time() => {
                account.figures.running_ns += ns;
                account.idle_exit_ns += ns;
            }
            Activity::Runnable(behind) => {
                account.figures.runnable_ns += ns;
                account.throttled_ns += if behind == Behind::Quota { ns } else { 0 };
                account.stolen_ns += if behind == Behind::Hypervisor { ns } else { 0 };
                account.behind.add(behind, ns);
            }
            Activity::Blocked(sleep, waker) => {
                match sleep {
                    Sleep::Uninterruptible | Sleep::Io => account.uninterruptible_ns += ns,
                    _ => account.sleeping_ns += ns,
                }
                account.iowait_ns += if sleep == Sleep::Io { ns } else { 0 };
                account.blocked_in.add(Blocker::of(thread), ns);
                if let Some(waker) = waker {
                    account.woken_by.add(waker.source(), ns);
                }
            }
            Activity::Unknown => account.unknown_ns += ns,
        }
        Ok(())
    }

    #[inline]
    fn waited(&mut self, thread: &Thread, from: Time, to: Time) -> Flow {
        let account = self.live.entry(thread);
        if to.since(from) >= account.figures.waits.max {
            account.worst_wait_at = Some(from);
        }
        account.figures.waits.add(to.since(from));
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        self.ended.extend(
            self.live.take(thread).map(|account| Account { who: thread.identity(), ..account }),
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ktrail_trace::{testing::*, *};
    use proptest::prelude::*;

    use super::*;

    /// When each thread's time begins and ends, told without looking at any span's length.
    #[derive(Default)]
    struct Lives(foldhash::HashMap<Serial, (Time, Time)>);

    impl Observer for Lives {
        fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
            if let (Kind::Thread(info), Some(thread)) = (&event.kind, tracker.thread(event.tid))
                && info.born
            {
                self.0.entry(thread.serial).or_default().0 = event.ts;
            }
            Ok(())
        }

        fn thread_ended(&mut self, thread: &Thread, at: Time) -> Flow {
            self.0.entry(thread.serial).or_default().1 = at;
            Ok(())
        }
    }

    #[test]
    fn a_switch_to_a_chosen_thread_is_not_counted_for_the_one_that_leaves() {
        let mut script = Script::new();
        script.thread(1, 1, "chosen").thread(2, 2, "other");
        script.at(10).switch(2, ASLEEP, 1).at(20).switch(1, ASLEEP, 0);
        let (mut accounts, mut lives) = (Accounts::default(), Lives::default());
        let selection = Selection { tids: vec![Tid(1)], ..Selection::default() };
        script.replay(&mut (&mut lives, Selected::new(selection, &mut accounts)));
        let switches = accounts.ended.iter().map(|it| (it.who.label.tid, it.figures.voluntary));
        assert_eq!(switches.collect::<Vec<_>>(), [(Tid(1), 1)]);
    }

    proptest! {
        #![proptest_config(seeded(2000))]
        #[test]
        fn states_sum_to_wall_time_for_any_events(mut events in any_events(150, 50), from in 0..2000u64, length in 0..4000u64) {
            for event in &mut events {
                if let Kind::Thread(info) = &mut event.kind {
                    (info.traced, info.start) = (true, Time(0));
                }
            }
            let window = Selection { from: Time(from), to: Time(from + length), ..Selection::default() };
            for selection in [Selection::default(), window] {
                let (mut accounts, mut lives) = (Accounts::default(), Lives::default());
                Script::of(events.clone()).replay(&mut (Selected::new(selection.clone(), &mut accounts), &mut lives));
                for (serial, (born, ended)) in lives.0 {
                    let account = accounts.ended.iter().find(|account| account.who.serial == serial);
                    let life = selection.clip(born, ended).map_or(0, |(from, to)| to.since(from));
                    prop_assert_eq!(account.map_or(0, Account::wall_ns), life);
                }
            }
        }
    }
}
