//! Flat tables. A cell is computed when it is asked for, so a table of millions of rows is cheap.

use std::borrow::Cow;
use std::rc::Rc;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    /// Not known. It is never shown as zero.
    Null,
    Flag(bool),
    Whole(u64),
    Real(f64),
    Text(Cow<'a, str>),
}

/// How a person wants to read a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Names, ids and flags.
    Plain,
    Count,
    Nanoseconds,
    Seconds,
    Bytes,
    Percent,
    Ratio,
    Address,
}

pub struct Column<'a> {
    pub name: &'static str,
    pub unit: Unit,
    cell: Box<dyn Fn(usize) -> Cell<'a> + 'a>,
}

impl<'a> Column<'a> {
    pub fn cell(&self, row: usize) -> Cell<'a> {
        (self.cell)(row)
    }
}

pub struct Table<'a> {
    pub rows: usize,
    pub columns: Vec<Column<'a>>,
}

impl<'a> Table<'a> {
    /// A table with a row for each item.
    pub fn of<R: Clone + 'a>(items: impl IntoIterator<Item = R>) -> Builder<'a, R> {
        Builder { items: items.into_iter().collect(), columns: Vec::new() }
    }

    pub fn column(&self, name: &str) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Null where there is no such column.
    pub fn cell(&self, row: usize, column: &str) -> Cell<'a> {
        self.column(column).map_or(Cell::Null, |column| column.cell(row))
    }
}

pub struct Builder<'a, R> {
    items: Rc<[R]>,
    columns: Vec<Column<'a>>,
}

impl<'a, R: Clone + 'a> Builder<'a, R> {
    pub fn with<C: Into<Cell<'a>>>(
        mut self,
        name: &'static str,
        unit: Unit,
        cell: impl Fn(R) -> C + 'a,
    ) -> Self {
        let items = self.items.clone();
        self.columns.push(Column {
            name,
            unit,
            cell: Box::new(move |row| cell(items[row].clone()).into()),
        });
        self
    }

    pub fn plain<C: Into<Cell<'a>>>(self, name: &'static str, cell: impl Fn(R) -> C + 'a) -> Self {
        self.with(name, Unit::Plain, cell)
    }

    pub fn done(self) -> Table<'a> {
        Table { rows: self.items.len(), columns: self.columns }
    }
}

/// `None` of nothing.
pub fn percent(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| 100.0 * part as f64 / whole as f64)
}

/// A sum that a crafted profile cannot overflow.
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
    u64 => Cell::Whole,
    u32 => |value: u32| Cell::Whole(value.into()),
    usize => |value: usize| Cell::Whole(value as u64),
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
