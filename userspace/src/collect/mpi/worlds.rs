//! Tells which ranks share an `MPI_COMM_WORLD`, by what their launcher has told them.

use hashbrown::HashMap;
use sonde_common::digest::digest;
use sonde_common::task::Pid;

use crate::kernel::proc::Environment;
use crate::target::launch::Launch;

/// These variables give a rank's number where sonde cannot get it from the library.
const RANK_VARIABLES: [&str; 7] = [
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMI_ID",
    "PMIX_RANK",
    "FLUX_TASK_RANK",
    "SLURM_PROCID",
    "PALS_RANKID",
];
const SIZE_VARIABLES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_NTASKS"];

#[derive(Default)]
pub struct Worlds {
    announced: HashMap<Pid, Announced>,
    /// This counts the ranks that there have been of each launcher's mark, world size and number.
    seen: HashMap<(u64, Option<u32>, Option<u32>), u64>,
}

/// What a launcher has told a process through its environment.
#[derive(Default)]
pub struct Announced {
    mark: Option<u64>,
    rank: Option<u32>,
    size: Option<u32>,
    world: Option<u64>,
}

/// A process's place in a world.
#[derive(Clone, Copy)]
pub struct Membership {
    /// See [`Rank::world`](crate::profile::mpi::Rank::world).
    pub world: u64,
    pub rank: Option<u32>,
    pub size: Option<u32>,
}

impl Announced {
    /// An environment can be read only while its process lives.
    pub fn to(pid: Pid) -> Self {
        let environment = Environment::of(pid);
        let mark = Launch::world_mark(pid, &environment)
            .map(|mark| mark.bytes().map(u64::from).fold(0, digest));
        let (rank, size) =
            (environment.number(&RANK_VARIABLES), environment.number(&SIZE_VARIABLES));
        Self { mark, rank, size, world: None }
    }
}

impl Worlds {
    pub fn announce(&mut self, pid: Pid, announced: Announced) {
        self.announced.insert(pid, announced);
    }

    pub fn inherit(&mut self, child: Pid, parent: Pid) {
        let inherited =
            self.announced.get(&parent).map(|parent| Announced { world: None, ..*parent });
        self.announced.insert(child, inherited.unwrap_or_default());
    }

    /// `rank` and `size` are what the library says, if it does.
    pub fn membership(&mut self, pid: Pid, rank: Option<u32>, size: Option<u32>) -> Membership {
        let announced = self.announced.entry(pid).or_default();
        let (rank, size) = (rank.or(announced.rank), size.or(announced.size));
        let world = *announced.world.get_or_insert_with(|| {
            // A program that no launcher has started is a world of its own.
            let alone = || if size == Some(1) { fastrand::u64(..) } else { 0 };
            let mark = announced.mark.unwrap_or_else(alone);
            // A launcher may start a script that runs one program after another.
            let earlier = self.seen.entry((mark, size, rank)).or_default();
            *earlier += 1;
            let turn = if rank.is_some() { *earlier } else { 1 };
            digest(digest(mark, size.unwrap_or(0).into()), turn)
        });
        Membership { world, rank, size }
    }

    pub fn retain(&mut self, stays: impl Fn(Pid) -> bool) {
        self.announced.retain(|&pid, _| stays(pid));
    }
}
