//! What `top` shows, and how keys change that.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use ktrail_analysis::{
    files,
    histogram::Histogram,
    ledger::Ledger,
    load::ThreadLoad,
    locks::board::Line,
    profile,
    syscalls::{Group, GroupKey, Grouping, Stats},
};
use ktrail_trace::{Health, Meta, Name, SECOND, Serial, Tid};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{Controls, SHORTEST_INTERVAL, Update, View, tables};
use crate::render::grid::{Grid, Layout};

const LONGEST_INTERVAL: u64 = 4096 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Screen {
    Kernel,
    FileSystem,
    Summary,
    Scheduler,
    Profile,
    Locks,
    Files,
    Plot,
    Internal,
}

/// Follows a row from one frame to the next.
#[derive(Clone, PartialEq)]
pub enum RowKey {
    Pair(GroupKey),
    Operation(&'static str),
    Thread(Serial),
    Function(Name, Name),
    Lock(Tid, u64),
    File(Name),
}

/// What Enter shows of a row.
pub enum Detail {
    Calls { title: String, interval: Box<Stats>, overall: Box<Stats> },
    Waits { title: String, waits: Histogram },
}

/// A table of any kind of row.
pub trait Table {
    fn titles(&self) -> Vec<&'static str>;
    fn keys(&self) -> Vec<RowKey>;
    fn sort(&mut self, title: &str, reversed: bool);
    fn layout(&self, first: usize, count: usize, room: usize, sorted: &str) -> Layout;
}

trait Keyed {
    fn key(&self) -> RowKey;
}

impl Keyed for Group {
    fn key(&self) -> RowKey {
        RowKey::Pair(self.key.clone())
    }
}

impl Keyed for tables::Operation {
    fn key(&self) -> RowKey {
        RowKey::Operation(self.name)
    }
}

impl Keyed for profile::Row {
    fn key(&self) -> RowKey {
        RowKey::Function(self.function.clone(), self.module.clone())
    }
}

impl Keyed for Line {
    fn key(&self) -> RowKey {
        RowKey::Lock(self.pid, self.lock.address)
    }
}

impl Keyed for files::Row {
    fn key(&self) -> RowKey {
        RowKey::File(self.file.clone())
    }
}

impl Keyed for ThreadLoad {
    fn key(&self) -> RowKey {
        RowKey::Thread(self.who.serial)
    }
}

impl<R: Keyed> Table for Grid<R> {
    fn titles(&self) -> Vec<&'static str> {
        self.columns.iter().map(|column| column.title).collect()
    }

    fn keys(&self) -> Vec<RowKey> {
        self.rows.iter().map(R::key).collect()
    }

    fn sort(&mut self, title: &str, reversed: bool) {
        Grid::sort(self, title, reversed);
    }

    fn layout(&self, first: usize, count: usize, room: usize, sorted: &str) -> Layout {
        Grid::layout(self, first, count, room, sorted)
    }
}

pub struct Top {
    pub(super) controls: Arc<Controls>,
    pub(super) meta: Meta,
    pub(super) ended: bool,
    latest: (Arc<Update>, Ledger),
    /// What stays on the screen during a pause.
    frozen: Option<(Arc<Update>, Ledger)>,
    /// The capture's counters when they were last cleared.
    pub(super) cleared: Health,
    pub(super) screen: Screen,
    pub(super) view: View,
    /// For each screen that has a table: its sorted column, and whether that is reversed.
    sorts: [(&'static str, bool); 7],
    pub(super) selected: Option<RowKey>,
    pub(super) shows_detail: bool,
    pub(super) shows_help: bool,
    pub(super) is_typing: bool,
}

impl Top {
    const SORTS: [(&str, bool); 7] = [
        ("calls", false),
        ("", false),
        ("avg/int", false),
        ("CPU %", false),
        ("self %", false),
        ("waited", false),
        ("time", false),
    ];

    pub fn new(controls: Arc<Controls>, meta: Meta, view: View) -> Self {
        Self {
            controls,
            screen: if meta.features.syscalls {
                Screen::Kernel
            } else if meta.features.has_futex_waits() {
                Screen::Locks
            } else if meta.features.frequency > 0 {
                Screen::Profile
            } else {
                Screen::Scheduler
            },
            meta,
            ended: false,
            latest: Default::default(),
            frozen: None,
            cleared: Health::default(),
            view,
            sorts: Self::SORTS,
            selected: None,
            shows_detail: false,
            shows_help: false,
            is_typing: false,
        }
    }

    pub(super) fn update(&mut self, update: Arc<Update>) {
        self.latest.1.absorb(&update.frame);
        self.latest.0 = update;
    }

    pub(super) fn shown(&self) -> (&Update, &Ledger) {
        let (update, ledger) = self.frozen.as_ref().unwrap_or(&self.latest);
        (update, ledger)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.frozen.is_some()
    }

    /// The screen's table in order, and the title of the column that it is sorted by.
    pub(super) fn table(&self) -> Option<(Box<dyn Table + '_>, &'static str)> {
        let (Update { frame, .. }, ledger) = self.shown();
        let mut table: Box<dyn Table> = match self.screen {
            Screen::Kernel => Box::new(tables::pairs(frame, &self.view)),
            Screen::FileSystem => Box::new(tables::operations(frame, ledger, &self.view)),
            Screen::Summary => Box::new(tables::summary(frame, &self.view)),
            Screen::Scheduler => Box::new(tables::scheduler(frame, &self.meta, &self.view)),
            Screen::Profile => Box::new(tables::functions(frame, &self.view)),
            Screen::Locks => Box::new(tables::locks(frame, &self.view)),
            Screen::Files => Box::new(tables::files(frame, &self.meta, &self.view)),
            Screen::Plot | Screen::Internal => return None,
        };
        // Another grouping may lack the chosen column.
        let chosen =
            Some(self.sorts[self.screen as usize]).filter(|sort| table.titles().contains(&sort.0));
        let (title, reversed) = chosen.unwrap_or(Self::SORTS[self.screen as usize]);
        table.sort(title, reversed);
        Some((table, title))
    }

    /// None if the selected row is gone.
    pub(super) fn detail(&self) -> Option<Detail> {
        let (Update { frame, .. }, ledger) = self.shown();
        let whose = |who: &ktrail_trace::Identity| match self.view.by {
            Grouping::Process => format!("{} {}", who.label.comm, who.label.pid),
            Grouping::Cgroup => who.label.cgroup.clone().unwrap_or_default().to_string(),
            Grouping::Syscall if self.screen != Screen::Scheduler => "all threads".into(),
            _ => format!("{} {}", who.label.comm, who.label.tid),
        };
        let calls = |title, interval, overall| Detail::Calls {
            title,
            interval: Box::new(interval),
            overall: Box::new(overall),
        };
        match self.selected.as_ref()? {
            RowKey::Pair(key) => {
                let groups = self.view.groups(frame, self.view.by, |row| row.syscall == key.2);
                let group = groups.into_iter().find(|group| group.key == *key)?;
                let title = format!("{} in {}", key.2, whose(&group.who));
                Some(calls(title, group.interval, group.overall.stats.clone()))
            }
            RowKey::Operation(name) => {
                let row = tables::operations(frame, ledger, &self.view)
                    .rows
                    .into_iter()
                    .find(|row| row.name == *name)?;
                Some(calls(format!("{name} operations"), row.interval, row.overall))
            }
            RowKey::Function(..) | RowKey::Lock(..) | RowKey::File(_) => None,
            RowKey::Thread(serial) => {
                let row = tables::scheduler(frame, &self.meta, &self.view)
                    .rows
                    .into_iter()
                    .find(|row| row.who.serial == *serial)?;
                Some(Detail::Waits { title: whose(&row.who), waits: row.figures.waits })
            }
        }
    }

    /// Returns false to quit.
    pub(super) fn press(&mut self, key: KeyEvent) -> bool {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return !matches!(key.code, KeyCode::Char('c' | 'd' | '\\' | '4'));
        }
        if self.is_typing {
            self.type_filter(key.code);
            return true;
        }
        if !self.controls.record.load(Relaxed) && key.code != KeyCode::Char('q') {
            self.controls.notice().clear();
        }
        let showed_help = std::mem::take(&mut self.shows_help);
        match key.code {
            KeyCode::Char('q') => return false,
            KeyCode::Char('?') => self.shows_help = !showed_help,
            KeyCode::Char('k') => self.show(Screen::Kernel),
            KeyCode::Char('g') => self.show(Screen::Plot),
            KeyCode::Char('f') => self.show(Screen::FileSystem),
            KeyCode::Char('s') => self.show(Screen::Summary),
            KeyCode::Char('t') => self.show(Screen::Scheduler),
            KeyCode::Char('h') => self.show(Screen::Profile),
            KeyCode::Char('l') => self.show(Screen::Locks),
            KeyCode::Char('o') => self.show(Screen::Files),
            KeyCode::Char('i') => self.show(Screen::Internal),
            KeyCode::Char('p') => self.pause(!self.is_paused()),
            KeyCode::Char('c') => self.clear(),
            KeyCode::Char('<') => self.scale_interval(|ns| ns / 2),
            KeyCode::Char('>') => self.scale_interval(|ns| {
                if (SECOND / 2 - 1000..SECOND).contains(&ns) { SECOND } else { ns * 2 }
            }),
            KeyCode::Char('r')
                if self.latest.0.cost.is_none() && self.latest.0.frame.number > 0 =>
            {
                *self.controls.notice() = "only a live capture can be recorded".into();
            }
            KeyCode::Char('r') => _ = self.controls.record.fetch_not(Relaxed),
            KeyCode::Char('/') => (self.is_typing, self.shows_detail) = (true, false),
            KeyCode::Char('b') => self.regroup(),
            KeyCode::Char('R') => {
                self.sorts.get_mut(self.screen as usize).into_iter().for_each(|sort| sort.1 ^= true)
            }
            KeyCode::Left => self.move_sort(-1),
            KeyCode::Right => self.move_sort(1),
            KeyCode::Up => self.select(-1),
            KeyCode::Down => self.select(1),
            KeyCode::PageUp => self.select(-10),
            KeyCode::PageDown => self.select(10),
            KeyCode::Home => self.select(isize::MIN),
            KeyCode::End => self.select(isize::MAX),
            _ if showed_help => {}
            KeyCode::Enter | KeyCode::Esc if self.shows_detail => self.shows_detail = false,
            KeyCode::Enter => {
                self.select(0);
                self.shows_detail = self.selected.is_some()
                    && !matches!(self.screen, Screen::Profile | Screen::Locks | Screen::Files);
            }
            KeyCode::Esc if self.selected.is_some() || !self.view.filter.is_empty() => {
                (self.selected, self.view.filter) = (None, String::new());
            }
            _ => self.pause(false),
        }
        true
    }

    fn type_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(c) if !c.is_control() => self.view.filter.push(c),
            KeyCode::Backspace => _ = self.view.filter.pop(),
            KeyCode::Esc => (self.is_typing, self.view.filter) = (false, String::new()),
            KeyCode::Enter => self.is_typing = false,
            _ => {}
        }
    }

    fn show(&mut self, screen: Screen) {
        (self.screen, self.selected, self.shows_detail) = (screen, None, false);
    }

    fn pause(&mut self, paused: bool) {
        self.frozen = paused.then(|| self.latest.clone());
        self.controls.paused.store(paused, Relaxed);
    }

    fn clear(&mut self) {
        self.frozen.iter_mut().chain([&mut self.latest]).for_each(|(_, ledger)| ledger.clear());
        self.cleared = self.latest.0.cost.unwrap_or_default().health;
    }

    fn scale_interval(&self, scale: impl Fn(u64) -> u64) {
        let ns = scale(self.controls.interval_ns.load(Relaxed));
        if (SHORTEST_INTERVAL * 9 / 10..=LONGEST_INTERVAL).contains(&ns) {
            self.controls.interval_ns.store(ns, Relaxed);
        }
    }

    fn regroup(&mut self) {
        self.view.by = match self.view.by {
            Grouping::Thread => Grouping::Process,
            Grouping::Process => Grouping::Cgroup,
            Grouping::Cgroup if self.screen != Screen::Scheduler => Grouping::Syscall,
            _ => Grouping::Thread,
        };
        self.show(self.screen);
    }

    fn move_sort(&mut self, step: isize) {
        let Some((titles, sorted)) = self.table().map(|(table, sorted)| (table.titles(), sorted))
        else {
            return;
        };
        let at = titles
            .iter()
            .position(|&title| title == sorted)
            .map_or(step.min(0), |at| at as isize + step);
        self.sorts[self.screen as usize] =
            (titles[at.rem_euclid(titles.len() as isize) as usize], false);
    }

    fn select(&mut self, step: isize) {
        let keys = self.table().map(|(table, _)| table.keys()).unwrap_or_default();
        let at = match keys.iter().position(|key| Some(key) == self.selected.as_ref()) {
            Some(at) => at.saturating_add_signed(step),
            None => step.max(1) as usize - 1,
        };
        self.selected = keys.get(at).or(keys.last()).cloned();
    }
}
