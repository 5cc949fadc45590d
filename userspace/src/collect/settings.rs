//! The options of a recording.

use std::ffi::OsString;

use clap::builder::RangedI64ValueParser;
use serde::{Deserialize, Serialize};
use sonde_common::calls::Probe;
use sonde_common::mpi::Options;
use sonde_common::mpi::frames::MAX_DEPTH;
use sonde_common::mpi::tables::Table;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Family {
    /// MPI calls by rank and callsite
    Mpi,
    /// CPU time by function, line, thread and process
    Cpu,
    /// Memory accesses by data object, NUMA node and CPU
    Memory,
    /// Hardware and software events, and what they cost
    Counters,
    /// None of these
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum MemorySource {
    /// The hardware if it works here, or else the timer
    Auto,
    /// Decode the instruction at each clock sample; works everywhere
    Timer,
    /// Intel's PEBS or AMD's IBS
    Hardware,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Probes {
    /// The agent where it can be, and otherwise entry probes
    Auto,
    /// Load nothing into the target; slower, and its return probes can crash some programs
    Kernel,
}

/// What to measure, and the limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Settings {
    /// What to measure, separated by commas
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        ignore_case = true,
        default_value = "mpi,cpu,memory,counters"
    )]
    pub collect: Vec<Family>,
    /// Count the calls of these functions: GLOB in executables, LIB:GLOB in a library; repeatable
    #[arg(long, value_name = "GLOB")]
    pub calls: Vec<String>,
    /// Go on counting the calls of functions so hot that it slows the target badly
    #[arg(long)]
    pub no_guard: bool,
    /// Samples for each second of CPU time
    #[arg(short = 'F', long, value_name = "HZ", default_value_t = 199, value_parser = up_to(20_000))]
    pub frequency: u32,
    /// The events to count, by perf's names, in place of the default set; repeatable
    #[arg(short, long, value_name = "LIST")]
    pub event: Vec<String>,
    /// Where memory samples come from
    #[arg(long, value_name = "SOURCE", ignore_case = true, default_value = "auto")]
    pub memory_source: MemorySource,
    /// Tell all heap blocks apart, not only the large ones; costs microseconds for each
    #[arg(long)]
    pub track_allocations: bool,
    /// What counts MPI calls
    #[arg(long, value_name = "KIND", ignore_case = true, default_value = "auto")]
    pub probes: Probes,
    /// Like --probes kernel, but with no return probes; MPI calls then have no times
    #[arg(long, conflicts_with = "track_allocations")]
    pub entry_only: bool,
    /// How many callers make an MPI site, from 0 to 8
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=MAX_DEPTH as i64))]
    pub depth: u32,
    /// Count no MPI calls until the program calls MPI_Pcontrol(1)
    #[arg(long)]
    pub start_disabled: bool,
    /// Count the MPI messages of at least this size as large
    #[arg(long, value_name = "BYTES", default_value_t = 65536)]
    pub message_threshold: u64,
    /// Look for separate debug files here too; repeatable
    #[arg(long, value_name = "DIR")]
    pub debug_dir: Vec<OsString>,
    /// The most processes, and the most threads, alive at once
    #[arg(long, value_name = "N", default_value_t = 65536, value_parser = limit(), help_heading = "Limits")]
    pub max_tasks: u32,
    /// How many ended processes, and threads, keep a row of their own; the idlest are summed by name
    /// [default: 65536, and 1000 for -a and --cgroup]
    #[arg(long, value_name = "N", value_parser = limit(), help_heading = "Limits")]
    pub max_ended: Option<u32>,
    /// The most MPI sites, counted once for each thread that calls them; likewise for peers
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = limit(), help_heading = "Limits")]
    pub max_sites: u32,
    /// The most functions that --calls may match
    #[arg(long, value_name = "N", default_value_t = 1 << 17, value_parser = up_to(Probe::MAX_FUNCTIONS), help_heading = "Limits")]
    pub max_functions: u32,
    /// The most call edges, counted once for each living process
    #[arg(long, value_name = "N", default_value_t = 1 << 20, value_parser = limit(), help_heading = "Limits")]
    pub max_edges: u32,
    /// The most distinct stacks, with their outer parts
    #[arg(long, value_name = "N", default_value_t = 1 << 21, value_parser = limit(), help_heading = "Limits")]
    pub max_stacks: u32,
    /// How much of a thread's stack a sample takes
    #[arg(long, value_name = "KIB", default_value_t = 64, value_parser = up_to(1024), help_heading = "Limits")]
    pub stack_size: u32,
    /// Room for samples on their way to the collector [default: 2 for each CPU, from 8 to 256]
    #[arg(long, value_name = "MIB", value_parser = up_to(2048), help_heading = "Limits")]
    pub buffer_size: Option<u32>,
    /// Log what the collector and its eBPF programs do
    #[arg(long)]
    pub debug: bool,
}

impl Settings {
    /// Whether the agent counts MPI calls wherever it can.
    pub fn uses_agent(&self) -> bool {
        self.collect.contains(&Family::Mpi) && self.probes == Probes::Auto && !self.entry_only
    }

    /// What the MPI accounting needs to know, where it sees returns or where it does not.
    pub fn mpi_options(&self, sees_returns: bool) -> Options {
        Options {
            message_threshold: self.message_threshold,
            depth: self.depth,
            start_disabled: self.start_disabled.into(),
            entry_only: (!sees_returns).into(),
        }
    }

    /// How many entries one of the MPI tables may have: on the host for eBPF, and in each process for
    /// the agent.
    pub fn capacity(&self, table: Table) -> u32 {
        let part_of_sites = |fewer: u32| self.max_sites.div_ceil(fewer).max(1024);
        match table {
            Table::Sites | Table::Peers => self.max_sites,
            Table::Ranks => self.max_tasks,
            Table::Sizes | Table::Requests => part_of_sites(4),
            Table::Comms | Table::Memberships | Table::Snapshots => part_of_sites(16),
            Table::UnwindRules | Table::Stacks => part_of_sites(if self.depth > 1 { 1 } else { 4 }),
        }
    }

    pub fn takes_samples(&self) -> bool {
        self.collect
            .iter()
            .any(|family| matches!(family, Family::Cpu | Family::Memory | Family::Counters))
    }

    /// Whether binaries must be probed before their code runs.
    pub fn has_probes(&self) -> bool {
        !self.calls.is_empty()
            || self.collect.iter().any(|family| matches!(family, Family::Mpi | Family::Memory))
    }
}

fn limit() -> RangedI64ValueParser<u32> {
    up_to(1 << 26)
}

fn up_to(most: u32) -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(most))
}
