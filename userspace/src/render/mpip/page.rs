//! Section titles and columns of fixed width.

use std::io::{self, Write};

use fish_printf::sprintf;

use crate::analyze::table::Cell;
use crate::render::words::inert;

const RULE_WIDTH: usize = 75;

/// A "top twenty" section has at most this many rows.
pub const TOP: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A name is aligned to the left. All other styles are aligned to the right.
    Name,
    Integer,
    /// The number has this many significant digits, or this many decimals in fixed-point notation.
    Digits(usize),
    Decimals(usize),
}

/// A column of a section: the number of spaces before it, its title, its least width, and its
/// style.
#[derive(Clone, Copy)]
pub struct Column(pub usize, pub &'static str, pub usize, pub Style);

pub struct Page<'a> {
    out: &'a mut dyn Write,
    fixed_point: bool,
    columns: Vec<Column>,
}

/// Makes an array of cells from values of different types.
macro_rules! cells {
    ($($value:expr),* $(,)?) => { [$($crate::analyze::table::Cell::from($value)),*] };
}
pub(super) use cells;

impl<'a> Page<'a> {
    pub fn new(out: &'a mut dyn Write, fixed_point: bool) -> Self {
        Self { out, fixed_point, columns: Vec::new() }
    }

    pub fn line(&mut self, text: &str) -> io::Result<()> {
        writeln!(self.out, "{}", inert(text))
    }

    pub fn section(&mut self, title: &str) -> io::Result<()> {
        let (rule, title) = ("-".repeat(RULE_WIDTH), format!("@--- {title} "));
        writeln!(self.out, "{rule}\n{title:-<RULE_WIDTH$}\n{rule}")
    }

    /// Starts a section whose rows have these columns.
    pub fn table(&mut self, title: &str, columns: &[Column]) -> io::Result<()> {
        self.section(title)?;
        self.columns = columns.to_vec();
        self.row(&columns.iter().map(|column| column.1.into()).collect::<Vec<_>>())
    }

    /// Writes a row. It ends with the cells or with the columns, whichever are fewer.
    pub fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        for (&Column(gap, _, width, style), cell) in self.columns.iter().zip(cells) {
            let text = text(cell, style, self.fixed_point);
            match style {
                Style::Name => write!(self.out, "{:gap$}{text:<width$}", "")?,
                _ => write!(self.out, "{:gap$}{text:>width$}", "")?,
            }
        }
        writeln!(self.out)
    }
}

/// Writes one cell. An unknown value still parses as its column's type, and is never zero.
fn text(cell: &Cell, style: Style, fixed_point: bool) -> String {
    let number = match (cell, style) {
        (Cell::Text(text), _) => return inert(text),
        (Cell::Integer(whole), Style::Name | Style::Integer) => return whole.to_string(),
        (&Cell::Integer(whole), _) => whole as f64,
        (&Cell::Real(real), _) => real,
        (_, Style::Name) => return "[unknown]".into(),
        (_, Style::Integer) => return "-1".into(),
        _ => return "nan".into(),
    };
    match style {
        Style::Digits(digits) if !fixed_point => sprintf!("%.*g", digits, number),
        Style::Digits(decimals) | Style::Decimals(decimals) => format!("{number:.decimals$}"),
        Style::Name | Style::Integer => format!("{number:.0}"),
    }
}

#[cfg(test)]
mod tests {
    use super::Style::*;
    use super::*;

    #[test]
    fn numbers_are_written_as_c_writes_them() {
        let general = |number: f64| text(&number.into(), Digits(3), false);
        assert_eq!(
            [0.0, 0.00003, 0.000262, 1.6, 100.0, 999.5, 8000.0, 1_616_000.0].map(general),
            ["0", "3e-05", "0.000262", "1.6", "100", "1e+03", "8e+03", "1.62e+06"]
        );
        assert_eq!(text(&Cell::Integer(8000), Digits(4), true), "8000.0000");
    }

    #[test]
    fn unknowns_are_not_zero_and_names_stay_on_their_line() -> io::Result<()> {
        let mut out = Vec::new();
        let mut page = Page::new(&mut out, false);
        page.columns =
            vec![Column(0, "", 6, Name), Column(1, "", 3, Integer), Column(2, "", 4, Digits(3))];
        page.row(&cells!["a\nb", None::<u64>, f64::NAN])?;
        assert_eq!(String::from_utf8_lossy(&out), "a\\nb    -1   nan\n");
        Ok(())
    }
}
