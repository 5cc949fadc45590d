//! The time of each thread as the scheduler saw it, and where the threads waited.

use serde::{Deserialize, Serialize};

use super::stack::Stack;
use super::{Id, Process, Profile, Thread};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    pub threads: Vec<(Id<Thread>, ThreadTotals)>,
    /// These cover all the time that the threads were off their CPUs, in nanoseconds.
    pub places: Vec<(Wait, u64)>,
    pub files: Vec<(UsedFile, FileTotals)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UsedFile {
    pub process: Id<Process>,
    pub path: String,
}

/// The system calls on a file that have returned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileTotals {
    pub reads: u64,
    pub writes: u64,
    pub syncs: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
    pub time_ns: u64,
}

impl FileTotals {
    pub fn add(&mut self, other: &Self) {
        for (sum, more) in [
            (&mut self.reads, other.reads),
            (&mut self.writes, other.writes),
            (&mut self.syncs, other.syncs),
            (&mut self.read_bytes, other.read_bytes),
            (&mut self.written_bytes, other.written_bytes),
            (&mut self.time_ns, other.time_ns),
        ] {
            *sum = sum.saturating_add(more);
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadTotals {
    pub running_ns: u64,
    /// The thread has left a CPU this often.
    pub turns: u64,
    /// For these parts of the thread's runnable time, its CPU was with another program, with another
    /// thread of the target, and with sonde.
    pub behind_others_ns: u64,
    pub behind_target_ns: u64,
    pub behind_sonde_ns: u64,
    /// The thread was last allowed to run on these CPUs, which are in order.
    pub allowed_cpus: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Wait {
    pub thread: Id<Thread>,
    /// This is `None` for the waits that no sample stands for.
    pub stack: Option<Id<Stack>>,
    pub kind: WaitKind,
    pub within: Activity,
    /// The stack lacks its outer callers.
    pub truncated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    Io,
    Lock,
    Sleep,
    Runnable,
}

/// What a thread's stack shows it to be doing.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// It is none of the others.
    #[default]
    Program,
    Sonde,
    Mpi,
    /// The thread is in an OpenMP runtime's own code, where it waits or is handed work.
    Openmp,
    /// The thread is on a CPU, in a system call for a file, a pipe or a socket.
    Io,
    /// The thread waits for a child or another thread to end.
    Join,
}

impl Activity {
    pub fn is_program(&self) -> bool {
        *self == Self::Program
    }
}

impl WaitKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Io => "io",
            Self::Lock => "lock",
            Self::Sleep => "sleep",
            Self::Runnable => "runnable",
        }
    }
}

impl ThreadTotals {
    pub fn add(&mut self, other: &Self) {
        for (sum, more_ns) in [
            (&mut self.running_ns, other.running_ns),
            (&mut self.turns, other.turns),
            (&mut self.behind_others_ns, other.behind_others_ns),
            (&mut self.behind_target_ns, other.behind_target_ns),
            (&mut self.behind_sonde_ns, other.behind_sonde_ns),
        ] {
            *sum = sum.saturating_add(more_ns);
        }
        self.allowed_cpus.extend(&other.allowed_cpus);
        self.allowed_cpus.sort_unstable();
        self.allowed_cpus.dedup();
    }
}

impl Waits {
    pub(super) fn ids_are_valid(&self, profile: &Profile) -> bool {
        self.threads.iter().all(|&(thread, _)| profile.threads.has(thread))
            && self.files.iter().all(|(file, _)| profile.processes.has(file.process))
            && self.places.iter().all(|(wait, _)| {
                profile.threads.has(wait.thread) && profile.stacks.has_or_none(wait.stack)
            })
    }
}
