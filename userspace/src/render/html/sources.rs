//! The source of the functions that a reader is likeliest to open.

use std::borrow::Cow;

use hashbrown::HashSet;
use serde_json::{Value, json};

use super::cells::{escaped_and_cut, object};
use crate::analyze::columns::Col;
use crate::analyze::listing::{Listing, listings};
use crate::analyze::routine::Routine;
use crate::analyze::{Analysis, TableId};

/// The first rows of each table give this many functions.
const TABLES: [(TableId, usize); 4] = [
    (TableId::Findings, 5),
    (TableId::Functions, 40),
    (TableId::MpiSites, 10),
    (TableId::Waits, 10),
];

/// Returns each function's name, file and binary, with its listings.
pub fn of<'a>(analysis: &'a Analysis<'a>) -> Vec<([Option<Cow<'a, str>>; 3], Value)> {
    let (code, mut names) = (&analysis.shown().code, HashSet::new());
    for (id, rows) in TABLES {
        names
            .extend(analysis.table(id).rows().take(rows).filter_map(|row| row.text(Col::Function)));
    }
    let functions = code
        .functions
        .with_ids()
        .filter(|(_, own)| own.file.is_some() && names.contains(&*own.name));
    let wanted = functions.map(|(id, _)| Routine::Named(id)).take(2 * names.len()).collect();
    let listing = |Listing { file, problem, lines }: &Listing| json!({"file": escaped_and_cut(file), "problem": problem, "lines": Value::from_iter(lines.rows().map(object))});
    let mut all = Vec::from_iter(listings(analysis, &wanted));
    all.sort_by_key(|&(routine, _)| routine);
    let entry = |(routine, own): (Routine, Vec<Listing>)| {
        let key = [
            Some(routine.name(code).into()),
            routine.file(code).map(Into::into),
            routine.module(code).map(Into::into),
        ];
        (key, own.iter().map(listing).collect())
    };
    all.into_iter().map(entry).collect()
}
