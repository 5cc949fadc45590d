//! The job's wall time, as one sentence.

use crate::analyze::columns::Col;
use crate::analyze::table::{Row, Table};
use crate::render::words;

/// Ranks whose shares of a part are within this many points count as even.
const EVEN_POINTS: f64 = 5.0;

/// Takes the table `wall_summary`. A part that rounds to 0% is left out.
pub fn sentence(table: &Table) -> Option<String> {
    let threads = table.rows().next()?.integer(Col::Threads)?;
    let part = |row: Row| {
        let percent = row.real(Col::Percent).filter(|&percent| percent >= 0.5)?;
        let name = row.text(Col::Part)?;
        let spread = row.real(Col::MinPercent).zip(row.real(Col::MaxPercent));
        let spread = spread.filter(|(least, most)| most - least > EVEN_POINTS);
        let spread = spread.map(|(least, most)| format!(" ({least:.0}-{most:.0}% by rank)"));
        Some(format!("{percent:.0}% {}{}", in_words(&name), spread.unwrap_or_default()))
    };
    Some(format!(
        "Wall time of {} working thread{}: {}.",
        words::count(threads),
        if threads == 1 { "" } else { "s" },
        table.rows().filter_map(part).collect::<Vec<_>>().join(", ")
    ))
}

fn in_words(part: &str) -> &str {
    let names = [
        ("mpi", "MPI"),
        ("openmp", "waiting in OpenMP"),
        ("io", "I/O"),
        ("lock", "locks"),
        ("runnable", "waiting for a CPU"),
    ];
    names.into_iter().find(|&(name, _)| name == part).map_or(part, |(_, words)| words)
}
