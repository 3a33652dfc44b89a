//! Tables of values that can be sorted by any column, and that drop columns to fit a width.

use std::cmp::Ordering;

use ktrail_trace::{Name, Syscall, Tid};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::units;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cell {
    Blank,
    Id(Tid),
    Text(Name),
    /// Text whose names are already escaped.
    Words(String),
    Syscall(Syscall),
    Count(u64),
    Bytes(u64),
    BytesAtLeast(u64),
    Ns(u64),
    /// A duration that is a lower bound.
    AtLeast(u64),
    /// In tenths of a percent.
    Share(u64),
}

impl Cell {
    pub fn ns(ns: Option<u64>, at_least: bool) -> Self {
        ns.map_or(Self::Blank, if at_least { Self::AtLeast } else { Self::Ns })
    }

    pub fn bytes(bytes: u64, at_least: bool) -> Self {
        if at_least { Self::BytesAtLeast(bytes) } else { Self::unless_zero(bytes, Self::Bytes) }
    }

    pub fn unless_zero(value: u64, cell: fn(u64) -> Self) -> Self {
        if value == 0 { Self::Blank } else { cell(value) }
    }

    pub fn share(part: u64, whole: u64) -> Self {
        Self::Share((part as f64 * 1000.0 / whole.max(1) as f64).round() as u64)
    }

    pub fn text(&self) -> String {
        match self {
            Self::Blank => String::new(),
            Self::Id(id) => id.to_string(),
            Self::Text(name) => name.to_string(),
            Self::Words(words) => words.clone(),
            Self::Syscall(syscall) => syscall.to_string(),
            Self::Count(count) => count.to_string(),
            Self::Bytes(bytes) => units::bytes(*bytes),
            Self::BytesAtLeast(0) => "?".into(),
            Self::BytesAtLeast(bytes) => format!(">{}", units::bytes(*bytes)),
            Self::Ns(ns) => units::duration(*ns),
            Self::AtLeast(ns) => format!(">{}", units::duration(*ns)),
            Self::Share(tenths) => format!("{}.{}", tenths / 10, tenths % 10),
        }
    }

    /// None for a name, an id or a blank.
    pub fn figure(&self) -> Option<u64> {
        match *self {
            Self::Count(n)
            | Self::Bytes(n)
            | Self::BytesAtLeast(n)
            | Self::Ns(n)
            | Self::AtLeast(n)
            | Self::Share(n) => Some(n),
            _ => None,
        }
    }

    /// In the order that a reader wants first: names and ids rising, figures falling.
    fn order(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Id(a), Self::Id(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            (Self::Syscall(a), Self::Syscall(b)) => a.name().cmp(&b.name()),
            _ => other.figure().cmp(&self.figure()),
        }
    }
}

pub struct Column<R> {
    pub title: &'static str,
    /// In a narrow window, the columns with the highest numbers go first.
    rank: u8,
    /// The least and the most that a column of text takes. None for figures.
    text: Option<(usize, usize)>,
    cell: Box<dyn Fn(&R) -> Cell>,
}

impl<R> Column<R> {
    pub fn figure(title: &'static str, rank: u8, cell: impl Fn(&R) -> Cell + 'static) -> Self {
        Self { title, rank, text: None, cell: Box::new(cell) }
    }

    /// It is cut to `width` if room is short.
    pub fn text(
        title: &'static str,
        rank: u8,
        width: usize,
        cell: impl Fn(&R) -> Cell + 'static,
    ) -> Self {
        Self { title, rank, text: Some((width.min(10), width)), cell: Box::new(cell) }
    }
}

pub struct Grid<R> {
    pub columns: Vec<Column<R>>,
    pub rows: Vec<R>,
}

/// A grid's lines. `marked` is where the sorted column's title lies in the heading.
pub struct Layout {
    pub heading: String,
    pub marked: std::ops::Range<usize>,
    pub lines: Vec<String>,
}

impl<R> Grid<R> {
    pub fn position(&self, title: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.title == title)
    }

    /// Rows that tie keep their order.
    pub fn sort(&mut self, title: &str, reversed: bool) {
        let Some(column) = self.position(title).map(|at| &self.columns[at]) else { return };
        let mut keyed: Vec<_> = self.rows.drain(..).map(|row| ((column.cell)(&row), row)).collect();
        keyed.sort_by(|a, b| if reversed { b.0.order(&a.0) } else { a.0.order(&b.0) });
        self.rows.extend(keyed.into_iter().map(|(_, row)| row));
    }

    /// Lays out `count` rows from `first` within `room`. The `sorted` column always stays.
    pub fn layout(&self, first: usize, count: usize, room: usize, sorted: &str) -> Layout {
        let shown = || self.rows.iter().skip(first).take(count);
        let texts =
            |column: &Column<R>| shown().map(|row| (column.cell)(row).text()).collect::<Vec<_>>();
        let texts: Vec<_> = self.columns.iter().map(texts).collect();
        let natural = |at: usize| {
            let Column { title, text, .. } = &self.columns[at];
            // A floor keeps the columns from shifting with every frame.
            let least = title.len().max(text.map_or(4, |text| text.0));
            texts[at].iter().map(|text| text.width()).fold(least, usize::max)
        };
        let mut by_rank: Vec<_> = (0..self.columns.len()).collect();
        by_rank.sort_by_key(|&at| (self.columns[at].title != sorted, self.columns[at].rank));
        let (mut widths, mut left) = (vec![0; by_rank.len()], room.saturating_add(1));
        for &at in &by_rank {
            let width = natural(at).min(self.columns[at].text.map_or(usize::MAX, |text| text.1));
            if width < left {
                (widths[at], left) = (width, left - width - 1);
            }
        }
        by_rank.retain(|&at| widths[at] > 0);
        for &at in &by_rank {
            let more = (natural(at) - widths[at]).min(left);
            (widths[at], left) = (widths[at] + more, left - more);
        }
        let gap = if left >= by_rank.len() { "  " } else { " " };

        let mut layout = Layout {
            heading: String::new(),
            marked: 0..0,
            lines: vec![String::new(); shown().count()],
        };
        for ((column, texts), width) in
            self.columns.iter().zip(&texts).zip(widths).filter(|column| column.1 > 0)
        {
            let start = layout.heading.len();
            let lines = std::iter::once(&mut layout.heading).chain(&mut layout.lines);
            for (line, text) in
                lines.zip(std::iter::once(column.title).chain(texts.iter().map(String::as_str)))
            {
                let text = cut(text, width);
                let padding = " ".repeat(width.saturating_sub(text.width()));
                line.extend(if column.text.is_some() {
                    [&text, &padding, gap]
                } else {
                    [&padding, &text, gap]
                });
            }
            if column.title == sorted {
                layout.marked = start..start + width;
            }
        }
        layout
    }

    /// All of it, as plain text.
    pub fn plain(&self) -> String {
        let layout = self.layout(0, usize::MAX, usize::MAX, "");
        [layout.heading]
            .iter()
            .chain(&layout.lines)
            .flat_map(|line| [line.trim_end(), "\n"])
            .collect()
    }
}

/// Marks a cut with `~`. A path keeps its end, and anything else its start.
pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut left = width.saturating_sub(1);
    let fits =
        |c: &char| left.checked_sub(c.width().unwrap_or(0)).map(|rest| left = rest).is_some();
    if text.contains('/') && !text.contains(' ') {
        let end: Vec<_> = text.chars().rev().take_while(fits).chain(['~']).collect();
        end.into_iter().rev().collect()
    } else {
        text.chars().take_while(fits).chain(['~']).collect()
    }
}
