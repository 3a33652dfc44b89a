//! Plain-text tables whose columns fit their contents.

use std::fmt;

use ktrail_trace::ThreadLabel;
use unicode_width::UnicodeWidthStr;

/// The heading of a column of [`container`]s, which is left out if no row has one.
pub const CONTAINER: &str = "<container";

pub fn container(thread: &ThreadLabel) -> String {
    thread.container.as_ref().map(ToString::to_string).unwrap_or_default()
}

pub struct Table {
    to_left: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `<` makes its column align to the left.
    pub fn new<'a>(headings: impl IntoIterator<Item = &'a str>) -> Self {
        let split =
            |heading: &str| (heading.starts_with('<'), heading.trim_start_matches('<').to_owned());
        let (to_left, headings) = headings.into_iter().map(split).unzip();
        Self { to_left, rows: vec![headings] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// None for a column that is left out.
    fn widths(&self) -> Vec<Option<usize>> {
        let width = |column: usize| {
            let mut cells = self.rows.iter().map(|row| &row[column]);
            let is_unused = cells.next().is_some_and(|heading| *heading == CONTAINER[1..])
                && cells.all(String::is_empty);
            let widest = self.rows.iter().map(|row| row[column].width()).max();
            widest.filter(|_| !is_unused)
        };
        (0..self.to_left.len()).map(width).collect()
    }

    /// With dashes under the headings and over the last row.
    pub fn ruled(mut self) -> String {
        let rule: Vec<_> =
            self.widths().into_iter().map(|width| "-".repeat(width.unwrap_or(0))).collect();
        self.rows.insert(self.rows.len() - 1, rule.clone());
        self.rows.insert(1, rule);
        self.to_string()
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), &to_left) in row.iter().zip(&widths).zip(&self.to_left) {
                let Some(width) = width else { continue };
                let padding = " ".repeat(width - cell.width());
                line.extend(if to_left { [cell, &padding, "  "] } else { [&padding, cell, "  "] });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
