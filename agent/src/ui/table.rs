//! Plain-text tables whose columns fit their contents.

use std::fmt;

use unicode_width::UnicodeWidthStr;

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
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut widths = vec![0; self.to_left.len()];
        for row in &self.rows {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, width), &to_left) in row.iter().zip(&widths).zip(&self.to_left) {
                let padding = " ".repeat(width - cell.width());
                line.extend(if to_left { [cell, &padding, "  "] } else { [&padding, cell, "  "] });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
