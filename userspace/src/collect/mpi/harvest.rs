//! Reads the MPI maps. What can no longer change is moved out of them, so that they stay small.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::loss::Loss;
use sonde_common::mpi::recipe::{Kind, Volume};
use sonde_common::mpi::{self as raw, HandleFacts, HandleKey, SiteKey, SiteSums};
use sonde_common::task::{Image, Pid};

use super::operations::OPERATIONS;
use crate::collect::Recording;
use crate::kernel::map::Map;
use crate::kernel::proc;
use crate::kernel::system::now_ns;
use crate::profile::mpi::{self, InFlight, Rank, Site, Sums};
use crate::profile::{Id, Interner};
use crate::target::modules::ModuleId;

/// What launchers tell a rank, for a library that does not tell sonde.
const RANK_VARIABLES: [&str; 5] =
    ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_PROCID"];

const LOSSES: [Loss; 5] =
    [Loss::Process, Loss::MpiThread, Loss::MpiSite, Loss::MpiStack, Loss::MpiAbandoned];

pub struct Ranks {
    /// Modules whose calls are the library's own.
    pub internal: HashSet<ModuleId>,
    ranks_map: Map<Image, raw::Rank>,
    sites_map: Map<SiteKey, SiteSums>,
    threads_map: Map<u32, raw::Thread>,
    handles_map: Map<HandleKey, HandleFacts>,
    sites: Interner<Site>,
    announced: HashMap<Pid, u32>,
    running: HashMap<Image, Running>,
    ranks: Vec<Rank>,
}

struct Running {
    /// In `Ranks::ranks`.
    index: usize,
    raw: raw::Rank,
    died_ns: Option<u64>,
    /// By epoch, return address and operation. `None` for the library's own calls.
    resolved: HashMap<(u32, u64, u32), Option<Id<Site>>>,
    /// The sums of threads that have exited.
    settled: HashMap<Id<Site>, Sums>,
    unsettled: HashMap<Id<Site>, Sums>,
}

impl Ranks {
    pub fn new(recording: &Recording) -> Result<Self> {
        let (internal, sites, announced, running, ranks) = Default::default();
        Ok(Self {
            ranks_map: recording.programs.map("MPI_RANKS")?,
            sites_map: recording.programs.map("MPI_SITES")?,
            threads_map: recording.programs.map("MPI_THREADS")?,
            handles_map: recording.programs.map("MPI_HANDLES")?,
            internal,
            sites,
            announced,
            running,
            ranks,
        })
    }

    /// A process has loaded an MPI library.
    pub fn loaded_by(&mut self, pid: Pid) {
        match proc::numeric_variable(pid, &RANK_VARIABLES) {
            Some(rank) => self.announced.insert(pid, rank),
            None => self.announced.remove(&pid),
        };
    }

    pub fn totals(&self) -> impl Iterator<Item = (&str, &Sums)> {
        let sites = self.ranks.iter().flat_map(|rank| &rank.sites);
        sites.map(|(site, sums)| (&*self.sites.list[*site].op, sums))
    }

    pub fn harvest(&mut self, recording: &mut Recording) -> Result<mpi::Mpi> {
        let ranks = self.ranks_map.entries()?;
        if !ranks.is_empty() {
            let (sites, threads) = (self.sites_map.entries()?, self.threads_map.entries()?);
            // Read again, so that app time covers every call that was read.
            for (image, raw) in self.ranks_map.entries()? {
                self.update(recording, image, raw);
            }
            let now_ns = now_ns();
            self.sum(recording, sites, &threads.iter().map(|&(id, _)| id).collect());
            self.find_in_flight(recording, threads, now_ns);
            self.publish(now_ns)?;
        }
        let message_threshold = recording.settings.message_threshold;
        let incomplete = recording.has_lost(&LOSSES);
        Ok(mpi::Mpi {
            message_threshold,
            incomplete,
            sites: self.sites.list.clone(),
            ranks: self.ranks.clone(),
        })
    }

    fn update(&mut self, recording: &Recording, image: Image, raw: raw::Rank) {
        let Some(life) = recording.spaces.life(raw.pid, raw.start_ns) else { return };
        let running = self.running.entry(image).or_insert_with(|| {
            self.ranks.push(Rank {
                late: raw.late != 0,
                ..Rank::new(life.process, self.announced.remove(&raw.pid))
            });
            let (resolved, settled, unsettled) = Default::default();
            Running {
                index: self.ranks.len() - 1,
                raw,
                died_ns: None,
                resolved,
                settled,
                unsettled,
            }
        });
        if raw.start_ns != running.raw.start_ns {
            running.settled.clear();
        }
        (running.raw, running.died_ns) = (raw, life.died_ns);
        running.unsettled.clear();
        self.ranks[running.index].in_flight.clear();
    }

    fn sum(
        &mut self,
        recording: &mut Recording,
        entries: Vec<(SiteKey, SiteSums)>,
        alive: &HashSet<u32>,
    ) {
        for (key, mut sums) in entries {
            let site = self.site(recording, &key, sums.first_ns);
            let Some(running) = self.running.get_mut(&key.image) else { continue };
            let is_final = running.died_ns.is_some() || !alive.contains(&key.thread);
            if is_final {
                // The thread may have gone on between the two reads.
                sums = self.sites_map.get(key).unwrap_or(sums);
                self.sites_map.remove(key);
            }
            // `MPI_Pcontrol` resets a rank by moving its start.
            if let Some(site) = site.filter(|_| sums.first_ns >= running.raw.start_ns) {
                let totals = if is_final { &mut running.settled } else { &mut running.unsettled };
                totals.entry(site).or_default().add(&Sums::from(&sums));
            }
        }
    }

    fn find_in_flight(
        &mut self,
        recording: &mut Recording,
        threads: Vec<(u32, raw::Thread)>,
        now_ns: u64,
    ) {
        for (id, raw::Thread { call, .. }) in
            threads.into_iter().filter(|(_, thread)| thread.call.slot != 0)
        {
            let site = self.site(recording, &call.site, call.start_ns);
            let Some(running) = self.running.get(&call.site.image) else { continue };
            let waited_ns = running.died_ns.unwrap_or(now_ns).saturating_sub(call.start_ns);
            self.ranks[running.index].in_flight.extend(site.map(|site| InFlight {
                site,
                waited_ns,
                began_earlier: false,
            }));
            if running.died_ns.is_some() {
                self.threads_map.remove(id);
            }
        }
    }

    fn publish(&mut self, now_ns: u64) -> Result<()> {
        for running in self.running.values_mut() {
            let (rank, raw) = (&mut self.ranks[running.index], &running.raw);
            let open_ns = running.died_ns.unwrap_or(now_ns).saturating_sub(raw.since_ns);
            rank.app_ns = raw.app_ns + if raw.since_ns == 0 { 0 } else { open_ns };
            rank.rank = u32::try_from(raw.world_rank).ok().or(rank.rank);
            rank.world_size = u32::try_from(raw.world_size).ok();
            for (site, sums) in &running.settled {
                running.unsettled.entry(*site).or_default().add(sums);
            }
            rank.sites = running.unsettled.drain().collect();
            rank.sites.sort_by_key(|&(site, _)| site);
        }
        let ended = self.running.extract_if(|_, running| running.died_ns.is_some());
        let ended: HashSet<_> = ended.map(|(image, _)| image).collect();
        if !ended.is_empty() {
            ended.iter().for_each(|&image| self.ranks_map.remove(image));
            let handles = self.handles_map.entries()?.into_iter().map(|(key, _)| key);
            handles
                .filter(|key| ended.contains(&key.image))
                .for_each(|key| self.handles_map.remove(key));
        }
        Ok(())
    }

    fn site(&mut self, recording: &mut Recording, key: &SiteKey, time_ns: u64) -> Option<Id<Site>> {
        let running = self.running.get_mut(&key.image)?;
        let operation = OPERATIONS.get(key.operation as usize)?;
        let life = recording.spaces.life(running.raw.pid, running.raw.start_ns)?;
        *running.resolved.entry((key.epoch, key.return_address, key.operation)).or_insert_with(
            || {
                let caller = life.place(key.return_address.wrapping_sub(1), time_ns);
                // Progress threads and calls that are not probed have no outer call to hide these.
                let module = caller.as_ref().map(|caller| caller.module);
                if module.is_some_and(|at| {
                    self.internal.contains(&at.id) || at.file_name().starts_with("mca_")
                }) {
                    return None;
                }
                Some(self.sites.id(Site {
                    op: operation.name.clone(),
                    volume: match operation.recipe.volume {
                        Volume::None => None,
                        Volume::Sent => Some(mpi::Volume::Sent),
                        Volume::Io => Some(mpi::Volume::Io),
                        Volume::Rma => Some(mpi::Volume::Rma),
                    },
                    stack: vec![recording.places.id(caller.as_ref())],
                    polls: operation.recipe.kind == Kind::Poll,
                    collective: false,
                }))
            },
        )
    }
}
