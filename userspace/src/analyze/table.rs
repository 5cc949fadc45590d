//! Flat tables. A cell is computed when it is asked for, so a table of millions of rows is cheap.

use std::borrow::Cow;
use std::rc::Rc;

use serde::Serialize;

use super::columns::{Col, ColumnKey};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    /// The value is not known. It is never shown as zero.
    Null,
    Flag(bool),
    Integer(u64),
    Real(f64),
    Text(Cow<'a, str>),
}

impl Cell<'_> {
    /// Reads an integer or a real number as a float.
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(value) => Some(value as f64),
            Self::Real(value) => Some(value),
            _ => None,
        }
    }
}

pub struct Column<'a> {
    key: ColumnKey,
    cell: Box<dyn Fn(usize) -> Cell<'a> + 'a>,
}

impl<'a> Column<'a> {
    pub fn col(&self) -> Col {
        self.key.col
    }

    pub fn name(&self) -> &'static str {
        self.key.name()
    }

    pub fn cell(&self, row: usize) -> Cell<'a> {
        (self.cell)(row)
    }
}

pub struct Table<'a> {
    pub row_count: usize,
    pub columns: Vec<Column<'a>>,
}

impl<'a> Table<'a> {
    /// Starts a table that has a row for each item.
    pub fn of<R: Clone + 'a>(items: impl IntoIterator<Item = R>) -> TableBuilder<'a, R> {
        TableBuilder { items: items.into_iter().collect(), columns: Vec::new() }
    }

    pub fn column(&self, key: impl Into<ColumnKey>) -> Option<&Column<'a>> {
        let key = key.into();
        self.columns.iter().find(|column| column.key == key)
    }

    /// Keeps the rows that `is_wanted` accepts.
    pub fn only(self, is_wanted: impl Fn(Row<'_, 'a>) -> bool) -> Self {
        let kept: Rc<[usize]> =
            self.rows().filter(|&row| is_wanted(row)).map(|row| row.index).collect();
        let narrow = |Column { key, cell }: Column<'a>| {
            let kept = kept.clone();
            Column { key, cell: Box::new(move |row| cell(kept[row])) }
        };
        Self { row_count: kept.len(), columns: self.columns.into_iter().map(narrow).collect() }
    }

    pub fn row(&self, index: usize) -> Row<'_, 'a> {
        Row { table: self, index }
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_, 'a>> + Clone {
        (0..self.row_count).map(|index| self.row(index))
    }
}

/// One row of a table. Each typed reader returns `None` for a null, or a cell of another type.
#[derive(Clone, Copy)]
pub struct Row<'t, 'a> {
    table: &'t Table<'a>,
    pub index: usize,
}

impl<'a> Row<'_, 'a> {
    /// A column that the table lacks reads as null, so that one renderer can serve many tables.
    pub fn cell(self, key: impl Into<ColumnKey>) -> Cell<'a> {
        self.table.column(key).map_or(Cell::Null, |column| column.cell(self.index))
    }

    /// Returns the name and the cell of each column, in the table's order.
    pub fn cells(self) -> impl Iterator<Item = (&'static str, Cell<'a>)> {
        self.table.columns.iter().map(move |column| (column.name(), column.cell(self.index)))
    }

    pub fn integer(self, key: impl Into<ColumnKey>) -> Option<u64> {
        if let Cell::Integer(value) = self.cell(key) { Some(value) } else { None }
    }

    pub fn real(self, key: impl Into<ColumnKey>) -> Option<f64> {
        if let Cell::Real(value) = self.cell(key) { Some(value) } else { None }
    }

    pub fn text(self, key: impl Into<ColumnKey>) -> Option<Cow<'a, str>> {
        if let Cell::Text(value) = self.cell(key) { Some(value) } else { None }
    }

    pub fn flag(self, key: impl Into<ColumnKey>) -> Option<bool> {
        if let Cell::Flag(value) = self.cell(key) { Some(value) } else { None }
    }

    /// Tells whether a flag is known to be true.
    pub fn is(self, key: impl Into<ColumnKey>) -> bool {
        self.flag(key) == Some(true)
    }
}

pub struct TableBuilder<'a, R> {
    items: Rc<[R]>,
    columns: Vec<Column<'a>>,
}

impl<'a, R: Clone + 'a> TableBuilder<'a, R> {
    /// Appends a column whose cells `cell` computes from the rows' items.
    pub fn column<C: Into<Cell<'a>>>(
        mut self,
        key: impl Into<ColumnKey>,
        cell: impl Fn(R) -> C + 'a,
    ) -> Self {
        let items = self.items.clone();
        let cell = Box::new(move |row: usize| cell(items[row].clone()).into());
        self.columns.push(Column { key: key.into(), cell });
        self
    }

    pub fn build(self) -> Table<'a> {
        Table { row_count: self.items.len(), columns: self.columns }
    }
}

/// Returns `part` as a percentage of `whole`, or `None` if `whole` is zero.
pub fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

/// Adds up with saturation, so that a crafted profile cannot cause an overflow.
pub fn total(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().fold(0, u64::saturating_add)
}

macro_rules! cells_from {
    ($($type:ty => $make:expr,)*) => {
        $(impl<'a> From<$type> for Cell<'a> {
            fn from(value: $type) -> Self {
                $make(value)
            }
        })*
    };
}

cells_from! {
    bool => Cell::Flag,
    u64 => Cell::Integer,
    u32 => |value: u32| Cell::Integer(value.into()),
    usize => |value: usize| Cell::Integer(value as u64),
    f64 => |value: f64| if value.is_finite() { Cell::Real(value) } else { Cell::Null },
    &'a str => |value| Cell::Text(Cow::Borrowed(value)),
    &'a String => |value: &'a String| Cell::Text(Cow::Borrowed(value)),
    String => |value| Cell::Text(Cow::Owned(value)),
}

impl<'a, T: Into<Cell<'a>>> From<Option<T>> for Cell<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
