//! Makes rows and their text fit for the page.

use serde_json::{Map, Value, json};

use crate::analyze::table::{Cell, Row};
use crate::render::words::inert;

/// A template's name can have many thousands.
const MAX_LETTERS: usize = 1000;

/// Turns a row into a JSON object, leaving out its unknown values.
pub fn object(row: Row) -> Map<String, Value> {
    let known = row.cells().filter_map(|(name, cell)| {
        let value = match cell {
            Cell::Null => return None,
            Cell::Text(text) => legible(&text).into(),
            other => json!(other),
        };
        Some((name.to_owned(), value))
    });
    known.collect()
}

/// `text` with its control characters spelled out, and of a bounded length.
pub fn legible(text: &str) -> String {
    match text.char_indices().nth(MAX_LETTERS) {
        Some((end, _)) => inert(&text[..end]) + "…",
        None => inert(text),
    }
}
