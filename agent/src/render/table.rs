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

    fn widths(&self) -> Vec<usize> {
        let width =
            |column: usize| self.rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        (0..self.to_left.len()).map(width).collect()
    }

    /// With dashes under the headings and over the last row.
    pub fn ruled(mut self) -> String {
        let rule: Vec<_> = self.widths().into_iter().map(|width| "-".repeat(width)).collect();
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
                let padding = " ".repeat(width - cell.width());
                line.extend(if to_left { [cell, &padding, "  "] } else { [&padding, cell, "  "] });
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
