//! A profile in, named flat tables out. docs/formats.md lists their columns.

pub mod amount;
mod cache;
mod calls;
mod counters;
mod cpu;
pub mod diff;
mod findings;
mod memory;
mod mpi;
pub mod paths;
mod routine;
mod run;
mod spot;
pub mod table;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::OnceCell;
use std::cmp::Reverse;

use hashbrown::HashMap;

use self::table::{Table, total};
use crate::profile::{Id, Process, Profile};

/// A profile, and the sums that several of its tables share.
pub struct Analysis<'p> {
    pub profile: &'p Profile,
    /// If there is a number, the MPI tables have only that world.
    pub only_world: Option<usize>,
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
        Self { profile, only_world: None, mpi: OnceCell::new() }
    }

    pub fn of_world(profile: &'p Profile, number: usize) -> Self {
        Self { only_world: Some(number), ..Self::new(profile) }
    }

    pub fn has_several_worlds(&self) -> bool {
        self.mpi().world_count > 1
    }

    /// How many ranks called MPI from several threads.
    pub fn threaded_ranks(&self) -> usize {
        self.mpi().ranks.iter().filter(|own| own.rank.threaded).count()
    }

    /// The numbers of the MPI worlds, from the one with the most app time.
    pub fn worlds_by_time(&self) -> Vec<usize> {
        let worlds = self.mpi().ranks_by_world();
        let mut worlds: Vec<_> = worlds
            .map(|ranks| (Reverse(total(ranks.iter().map(|own| own.rank.app_ns))), ranks[0].world))
            .collect();
        worlds.sort_unstable();
        worlds.into_iter().map(|(_, number)| number).collect()
    }

    /// The world and the rank of each process whose rank is known.
    pub fn ranks_by_process(&self) -> HashMap<Id<Process>, (usize, u32)> {
        let ranks = self.mpi().ranks.iter();
        ranks.filter_map(|own| Some((own.rank.process, (own.world, own.rank.rank?)))).collect()
    }

    /// Empty if there is none of that name.
    pub fn table(&'p self, name: &str) -> Table<'p> {
        let found = TABLES.iter().find(|&&(own, _)| own == name);
        found.map_or(Table { rows: 0, columns: Vec::new() }, |(_, build)| build(self))
    }

    fn mpi(&self) -> &mpi::Sites<'p> {
        self.mpi.get_or_init(|| mpi::Sites::of(self.profile, self.only_world))
    }
}
