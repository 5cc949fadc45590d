//! The MPI maps.

use anyhow::Result;
use bytemuck::Pod;
use hashbrown::HashSet;
use sonde_common::mpi::frames::{Callers, StackKey, Step, StepKey};
use sonde_common::mpi::traffic::{Comm, HandleKey, Message, PeerKey, Seat, SizeKey, Tally};
use sonde_common::mpi::{Rank, SiteKey, SiteSums, Snapshot, SnapshotKey, Thread};
use sonde_common::task::Image;

use super::roster::Roster;
use crate::kernel::map::Map;
use crate::kernel::programs::Programs;

pub struct Maps {
    pub ranks: Roster<Image, Rank>,
    pub threads: Roster<u32, Thread>,
    pub sites: Map<SiteKey, SiteSums>,
    pub stacks: Map<StackKey, Callers>,
    pub sizes: Map<SizeKey, Tally>,
    pub peers: Map<PeerKey, Tally>,
    pub seats: Map<Seat, u32>,
    pub snapshots: Map<SnapshotKey, Snapshot>,
    comms: Map<HandleKey, Comm>,
    requests: Map<HandleKey, Message>,
    steps: Map<StepKey, Step>,
}

impl Maps {
    pub fn open(programs: &Programs) -> Result<Self> {
        Ok(Self {
            ranks: Roster::new(programs.map("MPI_RANKS")?),
            threads: Roster::new(programs.map("MPI_THREADS")?),
            sites: programs.map("MPI_SITES")?,
            stacks: programs.map("MPI_STACKS")?,
            sizes: programs.map("MPI_SIZES")?,
            peers: programs.map("MPI_PEERS")?,
            seats: programs.map("MPI_SEATS")?,
            snapshots: programs.map("MPI_SNAPSHOTS")?,
            comms: programs.map("MPI_COMMS")?,
            requests: programs.map("MPI_REQUESTS")?,
            steps: programs.map("MPI_STEPS")?,
        })
    }

    /// Removes what a harvest leaves of ranks that have ended.
    pub fn forget(&self, ended: &HashSet<Image>) -> Result<()> {
        fn sweep<K: Pod, V: Pod>(
            map: &Map<K, V>,
            ended: &HashSet<Image>,
            image: fn(&K) -> Image,
        ) -> Result<()> {
            let keys = map.entries()?.into_iter().map(|(key, _)| key);
            keys.filter(|key| ended.contains(&image(key))).for_each(|key| map.remove(key));
            Ok(())
        }
        ended.iter().for_each(|&image| self.ranks.map.remove(image));
        sweep(&self.comms, ended, |key| key.image)?;
        sweep(&self.requests, ended, |key| key.image)?;
        sweep(&self.steps, ended, |key| key.image)?;
        sweep(&self.stacks, ended, |key| key.image)
    }
}
