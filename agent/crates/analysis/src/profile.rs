//! Time by stack, and by function, line or module.

use std::{cmp::Reverse, sync::Arc};

use foldhash::{HashMap, HashSet};
use ktrail_trace::{
    Activity, Event, Flow, Kind, Level, Meta, Name, Observer, Program, SECOND, Serial, Span,
    StackId, Symbols, Thread, Time, Tracker,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub on_cpu_ns: u64,
    pub off_cpu_ns: u64,
}

impl Weight {
    pub fn ns(self) -> u64 {
        self.on_cpu_ns.saturating_add(self.off_cpu_ns)
    }

    pub fn add(&mut self, other: Self) {
        self.on_cpu_ns = self.on_cpu_ns.saturating_add(other.on_cpu_ns);
        self.off_cpu_ns = self.off_cpu_ns.saturating_add(other.off_cpu_ns);
    }
}

/// Stands for time of which the trace has no stack.
pub const NO_STACK: StackId = StackId(0);

#[derive(Default)]
pub struct Profile {
    /// The time that one sample stands for.
    pub period_ns: u64,
    /// Whether waiting counts too.
    pub wall: bool,
    has_samples: bool,
    weights: HashMap<(Name, StackId), Weight>,
    /// The first traced process: its serial, what it ran last, and its wait status.
    pub main: Option<(Serial, Arc<Program>, Option<u32>)>,
}

/// One stack of the threads with one name.
pub struct Entry {
    pub comm: Name,
    pub stack: StackId,
    pub weight: Weight,
    /// The weight in periods, rounded so that the total is right.
    pub samples: u64,
}

/// What has a row of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    /// An inlined function has a row of its own.
    Function,
    /// An inlined function counts for the one that holds it.
    Symbol,
    Line,
    Module,
}

#[derive(Clone, Debug, Default)]
pub struct Row {
    pub function: Name,
    pub module: Name,
    pub file: Name,
    pub line: u32,
    pub own: Weight,
    /// With all that it called.
    pub total: Weight,
}

/// How much of a profile can be trusted, as time.
#[derive(Debug, Default)]
pub struct Quality {
    pub total_ns: u64,
    pub cut_ns: u64,
    /// The innermost frame has no name.
    pub unnamed_ns: u64,
}

impl Profile {
    pub fn new(meta: &Meta, wall: bool) -> Self {
        let period_ns = SECOND
            / u64::from(if meta.features.frequency == 0 { 99 } else { meta.features.frequency });
        Self {
            period_ns: period_ns.max(1),
            wall,
            has_samples: meta.features.frequency > 0,
            ..Self::default()
        }
    }

    pub fn samples(&self, ns: u64) -> u64 {
        ns.saturating_add(self.period_ns / 2) / self.period_ns
    }

    /// In a fixed order.
    pub fn entries(&self) -> Vec<Entry> {
        let mut weights: Vec<_> = self.weights.iter().collect();
        weights.sort_unstable_by_key(|entry| entry.0);
        let mut ns = 0u64;
        let entry = |((comm, stack), &weight): (&(Name, StackId), &Weight)| {
            let before = self.samples(ns);
            ns = ns.saturating_add(weight.ns());
            Entry { comm: comm.clone(), stack: *stack, weight, samples: self.samples(ns) - before }
        };
        weights.into_iter().map(entry).collect()
    }

    pub fn quality(&self, symbols: &Symbols) -> Quality {
        let mut quality = Quality::default();
        for (&(_, stack), weight) in &self.weights {
            let add = |sum: &mut u64, counts: bool| {
                *sum = sum.saturating_add(if counts { weight.ns() } else { 0 })
            };
            add(&mut quality.total_ns, true);
            add(&mut quality.cut_ns, symbols.is_cut(stack));
            add(
                &mut quality.unnamed_ns,
                symbols.levels(stack).next().is_none_or(|level| !level.is_named),
            );
        }
        quality
    }

    /// Most own time first. A function that calls itself counts once in each stack's total.
    pub fn rows(&self, symbols: &Symbols, by: By) -> Vec<Row> {
        let key = |level: Level| {
            // Many Python files have a `<module>` or an `__init__`, and each is a module of its own.
            let is_source = level.object.is_python() && level.is_named && by != By::Module;
            let module = if is_source { &level.frame.file } else { &level.object.path }.clone();
            let frame = level.frame;
            match by {
                By::Function | By::Symbol => (frame.function, module, Name::default(), 0),
                By::Line => (frame.function, module, frame.file, frame.line),
                By::Module => (level.object.file_name(), module, Name::default(), 0),
            }
        };
        let (mut rows, mut seen) = (HashMap::<_, [Weight; 2]>::default(), HashSet::default());
        for (&(_, stack), &weight) in &self.weights {
            seen.clear();
            let mut keys = symbols
                .levels(stack)
                .filter(|level| by != By::Symbol || !level.is_inlined)
                .map(key)
                .peekable();
            let none = keys
                .peek()
                .is_none()
                .then(|| (Name::new("[no stack]"), Name::default(), Name::default(), 0));
            for (depth, key) in
                keys.chain(none).enumerate().filter(|(_, key)| seen.insert(key.clone()))
            {
                rows.entry(key).or_default()[usize::from(depth > 0)..]
                    .iter_mut()
                    .for_each(|sum| sum.add(weight));
            }
        }
        let mut rows: Vec<_> = rows.into_iter().collect();
        rows.sort_unstable_by(|a, b| {
            (Reverse(a.1.map(Weight::ns)), &a.0).cmp(&(Reverse(b.1.map(Weight::ns)), &b.0))
        });
        let row = |((function, module, file, line), [own, total]): (_, [Weight; 2])| Row {
            function,
            module,
            file,
            line,
            own,
            total,
        };
        rows.into_iter().map(row).collect()
    }

    fn add(&mut self, thread: &Thread, stack: StackId, weight: Weight) {
        self.weights.entry((thread.info.comm.clone(), stack)).or_default().add(weight);
    }
}

impl Observer for Profile {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Kind::Sample { stack, .. } = event.kind
            && let Some(thread) = tracker.thread(event.tid)
        {
            self.add(thread, stack, Weight { on_cpu_ns: self.period_ns, off_cpu_ns: 0 });
        } else if let Kind::Program(program) = &event.kind
            && let Some(thread) = tracker.thread(event.tid)
            && self.main.as_ref().is_none_or(|main| main.0 == thread.process)
        {
            self.main = Some((thread.process, program.clone(), None));
        }
        Ok(())
    }

    #[inline]
    fn span(&mut self, thread: &Thread, span: &Span) -> Flow {
        match span.activity {
            _ if !self.wall => {}
            Activity::Runnable(_) | Activity::Blocked(..) => {
                self.add(
                    thread,
                    thread.stack.unwrap_or(NO_STACK),
                    Weight { on_cpu_ns: 0, off_cpu_ns: span.ns() },
                );
            }
            Activity::Running if !self.has_samples => {
                self.add(thread, NO_STACK, Weight { on_cpu_ns: span.ns(), off_cpu_ns: 0 })
            }
            Activity::Running | Activity::Unknown => {}
        }
        Ok(())
    }

    fn thread_ended(&mut self, thread: &Thread, _: Time) -> Flow {
        if let Some((_, _, status)) = self.main.as_mut().filter(|main| main.0 == thread.process) {
            *status = thread.exit.map(|exit| exit.1);
        }
        Ok(())
    }
}
