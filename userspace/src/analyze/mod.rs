//! A profile in, named flat tables out. docs/formats.md lists their columns.

pub mod amount;
mod cache;
mod calls;
mod counters;
mod cpu;
mod findings;
mod memory;
mod mpi;
mod routine;
mod run;
mod spot;
pub mod table;
mod tree;

use std::cell::OnceCell;

use self::table::Table;
use crate::profile::Profile;

/// A profile, and the sums that several of its tables share.
pub struct Analysis<'p> {
    pub profile: &'p Profile,
    mpi: OnceCell<mpi::Sites<'p>>,
}

type Build = for<'a> fn(&'a Analysis<'a>) -> Table<'a>;

const TABLES: &[(&str, Build)] = &[
    ("findings", findings::table),
    ("runs", run::runs),
    ("processes", run::processes),
    ("losses", run::losses),
    ("notes", run::notes),
    ("overhead", run::overhead),
    ("mpi_ranks", mpi::tables::ranks),
    ("mpi_ops", mpi::tables::ops),
    ("mpi_sites", mpi::tables::sites),
    ("mpi_site_ranks", mpi::tables::site_ranks),
    ("mpi_site_frames", mpi::tables::site_frames),
    ("mpi_in_flight", mpi::tables::in_flight),
    ("mpi_sizes", mpi::traffic::sizes),
    ("mpi_peers", mpi::traffic::peers),
    ("mpi_efficiency", mpi::balance::efficiency),
    ("mpi_waits", mpi::balance::waits),
    ("mpi_timeline", mpi::balance::timeline),
    ("call_edges", calls::edges),
    ("call_sites", calls::sites),
    ("functions", calls::functions),
    ("call_tree", tree::call_tree),
    ("lines", cpu::lines),
    ("cpu_summary", cpu::summary),
    ("cpu_processes", cpu::processes),
    ("cpu_threads", cpu::threads),
    ("memory_summary", memory::summary),
    ("memory_nodes", memory::nodes),
    ("memory_cpus", memory::cpus),
    ("memory_apps", memory::apps),
    ("memory_traffic", memory::traffic),
    ("memory_levels", memory::levels),
    ("memory_functions", memory::functions),
    ("memory_lines", memory::lines),
    ("memory_threads", memory::threads),
    ("memory_ranks", memory::ranks),
    ("memory_objects", memory::objects::objects),
    ("memory_object_functions", memory::objects::functions),
    ("memory_pages", memory::objects::pages),
    ("memory_sharing", memory::objects::sharing),
    ("counters", counters::totals),
    ("counter_processes", counters::processes),
    ("counter_threads", counters::threads),
    ("counter_ranks", counters::ranks),
    ("counter_cpus", counters::cpus),
    ("counter_functions", counters::functions),
    ("statistics", counters::statistics),
    ("process_statistics", counters::process_statistics),
    ("cost_basis", counters::basis),
    ("cache_points", cache::points),
    ("cache_levels", cache::levels),
    ("cache_nodes", cache::nodes),
];

pub fn table_names() -> impl Iterator<Item = &'static str> {
    TABLES.iter().map(|&(name, _)| name)
}

impl<'p> Analysis<'p> {
    pub fn new(profile: &'p Profile) -> Self {
        Self { profile, mpi: OnceCell::new() }
    }

    /// Empty if there is none of that name.
    pub fn table(&'p self, name: &str) -> Table<'p> {
        let found = TABLES.iter().find(|&&(own, _)| own == name);
        found.map_or(Table { rows: 0, columns: Vec::new() }, |(_, build)| build(self))
    }

    fn mpi(&self) -> &mpi::Sites<'p> {
        self.mpi.get_or_init(|| mpi::Sites::of(self.profile))
    }
}
