//! Reads cells, and makes their text fit for the page.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use crate::analyze::table::{Cell, Table};
use crate::render::words::inert;

/// A template's name can have many thousands.
const MAX_LETTERS: usize = 1000;

#[derive(Clone, Copy)]
pub struct Row<'t, 'a>(&'t Table<'a>, usize);

pub fn rows<'t, 'a>(table: &'t Table<'a>) -> impl Iterator<Item = Row<'t, 'a>> + Clone {
    (0..table.rows).map(move |row| Row(table, row))
}

impl<'a> Row<'_, 'a> {
    pub fn whole(self, column: &str) -> Option<u64> {
        if let Cell::Whole(value) = self.0.cell(self.1, column) { Some(value) } else { None }
    }

    pub fn real(self, column: &str) -> Option<f64> {
        if let Cell::Real(value) = self.0.cell(self.1, column) { Some(value) } else { None }
    }

    pub fn flag(self, column: &str) -> Option<bool> {
        if let Cell::Flag(value) = self.0.cell(self.1, column) { Some(value) } else { None }
    }

    pub fn text(self, column: &str) -> Option<Cow<'a, str>> {
        if let Cell::Text(value) = self.0.cell(self.1, column) { Some(value) } else { None }
    }

    /// Without its unknown values.
    pub fn object(self) -> Map<String, Value> {
        let known = self.0.columns.iter().filter_map(|column| {
            let value = match column.cell(self.1) {
                Cell::Null => return None,
                Cell::Text(text) => legible(&text).into(),
                other => json!(other),
            };
            Some((column.name.to_owned(), value))
        });
        known.collect()
    }
}

/// `text` with its control characters spelled out, and of a bounded length.
pub fn legible(text: &str) -> String {
    match text.char_indices().nth(MAX_LETTERS) {
        Some((end, _)) => inert(&text[..end]) + "…",
        None => inert(text),
    }
}
