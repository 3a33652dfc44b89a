//! Draws `top`'s screens, at any size.

use std::sync::atomic::Ordering::Relaxed;

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::Stylize,
    text::{Line, Text},
    widgets::{Block, Borders, Paragraph, Sparkline},
};

use super::{
    batch::headline,
    pages,
    state::{Screen, Top},
    tables,
};
use crate::render::{
    grid::{self, cut},
    overview,
    units::{count, duration, rate},
};

/// The kernel screen's upper panels: a title, a heading and ten rows.
const PANEL_HEIGHT: u16 = 12;
const SYSCALLS_WIDTH: u16 = 22;

pub fn draw(top: &Top, frame: &mut Frame) {
    let rows = [Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)];
    let [head, body, foot] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(Paragraph::new(title(top, head.width.into())).reversed(), head);
    frame.render_widget(Line::from(legend(top, foot.width.into())), foot);
    let (update, _) = top.shown();
    let mut page = |lines: Vec<String>| frame.render_widget(Text::from_iter(lines), body);
    match top.screen {
        _ if top.shows_help => page(pages::help(top.screen)),
        _ if update.frame.number == 0 => {
            page(vec![String::new(), " Collecting the first interval...".into()])
        }
        _ if top.shows_detail => page(pages::detail(top.detail(), body.height.into())),
        Screen::Internal => page(pages::internal(top, (body.width, body.height + 2))),
        Screen::Scheduler if !top.meta.features.sched => {
            page(vec![" This trace has no scheduler events.".into()])
        }
        Screen::Profile if top.meta.features.frequency == 0 => {
            page(vec![" There are no samples. Start top, or the recording, with -F 99.".into()])
        }
        Screen::Locks if !top.meta.features.has_futex_waits() => page(vec![
            " There are no lock events. Start top, or the recording, with -e locks.".into(),
        ]),
        Screen::Scheduler | Screen::Profile | Screen::Locks => table(top, frame, body),
        Screen::Files if top.meta.features.waits => table(top, frame, body),
        _ if !top.meta.features.syscalls => {
            page(vec![" This trace has no syscalls; t shows the scheduler.".into()])
        }
        Screen::Plot => plot(top, frame, body),
        Screen::Kernel if body.height >= PANEL_HEIGHT + 6 => kernel(top, frame, body),
        Screen::Kernel | Screen::FileSystem | Screen::Summary | Screen::Files => {
            table(top, frame, body)
        }
    }
}

fn title(top: &Top, width: usize) -> String {
    let flags = [
        (top.is_paused(), "PAUSED "),
        (top.ended, "END "),
        (top.controls.record.load(Relaxed), "REC "),
    ];
    let flags: String = flags.iter().filter(|flag| flag.0).map(|flag| flag.1).collect();
    let figures = format!(" {flags}{} ", headline(&top.shown().0.frame, &top.meta));
    let room = width.saturating_sub(figures.len());
    let name = cut(&format!(" ktrail: {}", overview::target(&top.meta)), room);
    let padding = " ".repeat(room.saturating_sub(unicode_width::UnicodeWidthStr::width(&*name)));
    name + &padding + &figures
}

fn legend(top: &Top, width: usize) -> String {
    if top.is_typing {
        return format!("Filter: {}_   (Enter keeps it, Esc drops it)", top.view.filter);
    }
    let interval = format!("<> {}", duration(top.controls.interval_ns.load(Relaxed)));
    let (notice, filter) = (top.controls.notice().clone(), &top.view.filter);
    let filter = if filter.is_empty() { String::new() } else { format!("[/{filter}]") };
    let parts = [
        &notice,
        &filter,
        "? help",
        "q quit",
        &interval,
        "k kernel",
        "g plot",
        "f files",
        "s summary",
        "t sched",
        "h hot",
        "l locks",
        "o open files",
        "i internal",
        "p pause",
        "c clear",
        "b group",
        "/ filter",
        "r record",
        "arrows sort, select",
        "Enter details",
    ];
    let mut line = String::new();
    for part in parts.into_iter().filter(|part| !part.is_empty()) {
        if line.is_empty() || line.len() + part.len() <= width {
            line += &format!("{part}  ");
        }
    }
    line
}

fn lines(layout: grid::Layout, selected: Option<usize>) -> Vec<Line<'static>> {
    let part = |range: std::ops::Range<usize>| layout.heading[range].to_owned();
    let (marked, end) = (layout.marked.clone(), layout.heading.len());
    let heading = [
        part(0..marked.start).into(),
        part(marked.clone()).underlined(),
        part(marked.end..end).into(),
    ];
    let row = |(at, line): (usize, String)| {
        if Some(at) == selected { Line::from(line).reversed() } else { line.into() }
    };
    std::iter::once(Line::from_iter(heading).bold())
        .chain(layout.lines.into_iter().enumerate().map(row))
        .collect()
}

fn titled(frame: &mut Frame, area: Rect, title: String) -> Rect {
    let block = Block::new().borders(Borders::TOP).title(format!("{title} "));
    frame.render_widget(&block, area);
    block.inner(area)
}

fn table(top: &Top, frame: &mut Frame, area: Rect) {
    let Some((table, sorted)) = top.table() else { return };
    let keys = table.keys();
    let by = format!("{:?}", top.view.by).to_lowercase();
    let title = match top.screen {
        Screen::Kernel => format!("This interval, by {by}"),
        Screen::Summary => format!("Since the start, by {by}"),
        Screen::Scheduler => "CPU use and run-queue waits in this interval".into(),
        Screen::Profile => "Hottest functions in this interval".into(),
        Screen::Locks => "Locks that were waited for in this interval".into(),
        Screen::Files => "Files, sockets and pipes in this interval".into(),
        _ => "File system calls since the start or c".into(),
    };
    let area = titled(frame, area, format!("{title} ({})", count(keys.len() as u64)));
    let height = usize::from(area.height.saturating_sub(1));
    let selected = keys.iter().position(|key| Some(key) == top.selected.as_ref());
    let first = selected.map_or(0, |at| (at + 1).saturating_sub(height.max(1)));
    let layout = table.layout(first, height, area.width.into(), sorted);
    frame.render_widget(Text::from(lines(layout, selected.map(|at| at - first))), area);
}

fn kernel(top: &Top, frame: &mut Frame, area: Rect) {
    let (update, ledger) = top.shown();
    let [upper, lower] =
        Layout::vertical([Constraint::Length(PANEL_HEIGHT), Constraint::Fill(1)]).areas(area);
    let width = (area.width / 5).clamp(SYSCALLS_WIDTH, 36);
    let [left, right] = Layout::horizontal([Constraint::Length(width), Constraint::Fill(1)])
        .spacing(1)
        .areas(upper);
    let mut syscalls = tables::syscalls(&update.frame, &top.view);
    syscalls.sort("calls", false);
    let left = titled(frame, left, "Syscalls now".into());
    frame.render_widget(
        Text::from(lines(syscalls.layout(0, 10, left.width.into(), ""), None)),
        left,
    );
    let right = titled(frame, right, "All-time top ten".into());
    frame.render_widget(
        Text::from(lines(
            tables::top_ten(ledger, &top.view).layout(0, 10, right.width.into(), ""),
            None,
        )),
        right,
    );
    table(top, frame, lower);
}

fn plot(top: &Top, frame: &mut Frame, area: Rect) {
    const AXIS_WIDTH: u16 = 13;
    let history = &top.shown().1.plot;
    let shown = usize::from(area.width.saturating_sub(AXIS_WIDTH)).min(history.len());
    let window = || history.iter().skip(history.len() - shown);
    let rates: Vec<_> = window().map(|&(calls, ns)| rate(calls, ns)).collect();
    let (calls, ns) =
        window().fold((0, 0u64), |sum, part| (sum.0 + part.0, sum.1.saturating_add(part.1)));
    let peak = rates.iter().copied().max().unwrap_or(0);
    let title = format!(
        "Calls a second in the last {}: mean {}, peak {}",
        duration(ns),
        count(rate(calls, ns)),
        count(peak)
    );
    let area = titled(frame, area, title);
    let [axis, bars] =
        Layout::horizontal([Constraint::Length(AXIS_WIDTH), Constraint::Fill(1)]).areas(area);
    let height = u64::from(area.height);
    let label = |row: u64| {
        let value = if row.is_multiple_of(4) {
            count(peak - peak / height * row - peak % height * row / height)
        } else {
            String::new()
        };
        format!("{value:>11} |")
    };
    frame.render_widget(Text::from_iter((0..height).map(label)), axis);
    frame.render_widget(Sparkline::default().data(rates), bars);
}
