//! Which columns of a table the terminal shows, and under which headings.

mod machine;
mod time;

use super::field::Field;
use crate::analyze::TableId;

pub struct View {
    pub table: TableId,
    pub title: &'static str,
    /// Each field comes with its heading.
    pub fields: &'static [(Field, &'static str)],
}

/// The report shows its tables in this order.
pub fn views() -> impl Iterator<Item = &'static View> {
    time::VIEWS.iter().chain(machine::VIEWS)
}
