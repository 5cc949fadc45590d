//! What a recording found: plain data that needs neither the binaries nor the machine.
//!
//! A stored profile opens in every later release. So a field is never renamed or given another
//! meaning, and a new one has a default.

pub mod cache;
pub mod calls;
pub mod code;
pub mod communicators;
pub mod costs;
pub mod counters;
pub mod cpu;
mod id;
mod interner;
pub mod job;
pub mod limits;
mod loss;
pub mod memory;
pub mod merge;
pub mod mpi;
mod narrow;
mod overhead;
pub mod stack;
pub mod worlds;

use serde::{Deserialize, Serialize};

pub use self::id::{Id, List};
pub use self::interner::Interner;
pub use self::loss::{Loss, LossCause};
pub use self::overhead::{Overhead, OverheadSource};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Profile {
    /// One for each host.
    #[serde(deserialize_with = "limits::runs")]
    pub runs: List<Run>,
    pub processes: List<Process>,
    /// Those that were sampled.
    pub threads: List<Thread>,
    pub losses: Vec<Loss>,
    /// What could not be measured, and why.
    pub notes: Vec<String>,
    pub code: code::Code,
    pub stacks: List<stack::Stack>,
    pub mpi: mpi::Mpi,
    pub calls: calls::Calls,
    pub cpu: cpu::Cpu,
    pub memory: memory::Memory,
    pub counters: counters::Counters,
    /// Only `sonde cache` fills it, and stores nothing.
    #[serde(skip)]
    pub cache: cache::Cache,
    /// The processes that a report has been narrowed to.
    #[serde(skip)]
    pub only: Option<hashbrown::HashSet<Id<Process>>>,
    /// How the worlds were numbered before a report left ranks or timelines out.
    #[serde(skip)]
    pub world_numbers: Option<worlds::WorldNumbers>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    pub host: String,
    pub kernel: String,
    /// The command, or what was attached to.
    pub command: Vec<String>,
    /// Since 1970.
    pub started_s: u64,
    pub duration_ns: u64,
    /// Written while the recording was still going on.
    pub partial: bool,
    pub overhead: Vec<Overhead>,
    /// How many processes have no row of their own.
    pub summed_processes: u64,
    /// Drawn at random for each recording.
    pub nonce: u64,
    /// These two are there if a launcher started sonde.
    pub job: Option<job::Job>,
    pub ranks: Vec<u32>,
}

impl Run {
    /// The same in every copy and snapshot of one recording.
    pub fn identity(&self) -> (String, u64, u64) {
        (self.host.clone(), self.started_s, self.nonce)
    }

    /// A recording without a launcher is a job of its own.
    pub fn job_id(&self) -> String {
        let own = || format!("{}-{}-{:x}", self.host, self.started_s, self.nonce);
        self.job.as_ref().map_or_else(own, |job| job.id.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub run: Id<Run>,
    pub pid: u32,
    /// After its last exec.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: Id<Process>,
    pub tid: u32,
    /// At its last sample.
    pub name: String,
}

impl Profile {
    pub fn host_of(&self, process: Id<Process>) -> &str {
        &self.runs[self.processes[process].run].host
    }

    /// Whether every id names something, so that indexing cannot fail.
    pub fn is_whole(&self) -> bool {
        self.processes.iter().all(|process| self.runs.has(process.run))
            && self.code.is_whole()
            && self.threads.iter().all(|thread| self.processes.has(thread.process))
            && self.mpi.is_whole(self)
            && self.calls.is_whole(&self.code)
            && self.stacks.is_whole(&self.code)
            && self.cpu.is_whole(self)
            && self.memory.is_whole(self)
            && self.counters.is_whole(self)
    }
}
