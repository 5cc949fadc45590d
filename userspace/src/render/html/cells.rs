//! Makes rows and their text fit for the page.

use serde_json::{Map, Value, json};

use crate::analyze::table::{Cell, Row};
use crate::render::words::inert;

/// Names are cut at this length, since that of a C++ template can have many thousands of letters.
const MAX_LETTERS: usize = 1000;

/// Turns a row into a JSON object, leaving out its unknown values.
pub fn object(row: Row) -> Map<String, Value> {
    let known = row.cells().filter_map(|(name, cell)| {
        let value = match cell {
            Cell::Null => return None,
            Cell::Text(text) => escaped_and_cut(&text).into(),
            other => json!(other),
        };
        Some((name.to_owned(), value))
    });
    known.collect()
}

/// Spells out the control characters in `text`, and cuts it to a bounded length.
pub fn escaped_and_cut(text: &str) -> String {
    match text.char_indices().nth(MAX_LETTERS) {
        Some((end, _)) => inert(&text[..end]) + "…",
        None => inert(text),
    }
}
