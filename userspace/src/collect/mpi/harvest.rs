//! Reads the MPI maps. What can no longer change is moved out of them, so that they stay small.

use std::num::NonZeroU64;
use std::time::SystemTime;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::mpi::frames::StackKey;
use sonde_common::mpi::{self as raw, SiteKey, SiteSums, SnapshotKey};
use sonde_common::task::{Image, Pid};

use super::maps::Maps;
use super::operations::OPERATIONS;
use super::sites::Sites;
use super::timeline::Timeline;
use super::totals::Totals;
use crate::collect::Recording;
use crate::kernel::proc;
use crate::kernel::system::now_ns;
use crate::profile::Id;
use crate::profile::mpi::{InFlight, Rank, Seat, Site, Sums};

/// What launchers tell a rank, for a library that does not tell sonde.
const RANK_VARIABLES: [&str; 5] =
    ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "SLURM_PROCID"];

pub struct Ranks {
    pub sites: Sites,
    pub ranks: Vec<Rank>,
    pub announced: HashMap<Pid, u32>,
    /// Stack walks and their time, for each rank.
    pub walks: Vec<(u64, u64)>,
    maps: Maps,
    running: HashMap<Image, Running>,
    /// The time since 1970, less that of the programs' clock.
    wall_ns: u64,
    next_reading_ns: u64,
}

struct Running {
    /// In `Ranks::ranks`.
    index: usize,
    raw: raw::Rank,
    died_ns: Option<u64>,
    /// By epoch, return address, callers and operation. `None` for the library's own calls.
    resolved: HashMap<(u32, u64, u64, u32), Option<Id<Site>>>,
    /// The sums of threads that have exited.
    settled: Totals,
    /// During a harvest: those and all others.
    totals: Totals,
    /// No report can want older epochs than this any more.
    oldest_epoch: u32,
    timeline: Timeline,
}

impl Running {
    /// With what `MPI_Pcontrol` has reset.
    fn app_ns(&self, now_ns: u64) -> u64 {
        let open_ns = self.died_ns.unwrap_or(now_ns).saturating_sub(self.raw.since_ns);
        self.raw.app_ns + if self.raw.since_ns == 0 { 0 } else { open_ns }
    }

    fn is_done_with(&self, epoch: u32) -> bool {
        self.died_ns.is_some() || epoch < self.oldest_epoch
    }
}

impl Ranks {
    pub fn new(recording: &Recording) -> Result<Self> {
        let (ranks, announced, walks, running) = Default::default();
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        Ok(Self {
            wall_ns: since_1970.saturating_sub(now_ns()),
            sites: Sites::new(recording.settings.depth),
            maps: Maps::open(&recording.programs)?,
            next_reading_ns: 0,
            ranks,
            announced,
            walks,
            running,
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
        sites.map(|(site, sums)| (&*self.sites.known.list[*site].op, sums))
    }

    /// Adds to the timelines, about twice for each of their buckets.
    pub fn watch(&mut self, recording: &mut Recording) -> Result<()> {
        if now_ns() < self.next_reading_ns {
            return Ok(());
        }
        let (_, now_ns) = self.read_times(recording)?;
        let narrowest = self.running.values().map(|running| running.timeline.width_ns).min();
        self.next_reading_ns = now_ns + narrowest.map_or(50_000_000, |width_ns| width_ns / 2);
        Ok(())
    }

    pub fn harvest(&mut self, recording: &mut Recording) -> Result<()> {
        self.update(recording)?;
        if self.running.is_empty() {
            return Ok(());
        }
        // In this order, each snapshot of an epoch that is dropped is read, and all its sums too.
        self.running
            .values_mut()
            .for_each(|running| running.oldest_epoch = running.raw.first_epoch);
        let dead: HashSet<_> = self.dead().collect();
        let snapshots = self.maps.snapshots.entries()?;
        let sites = self.maps.sites.sparse_entries()?;
        let alive = self.maps.threads.entries(recording)?.into_iter().map(|(id, _)| id).collect();
        self.sum_calls(recording, sites, &alive);
        self.sum_traffic()?;
        self.keep_snapshots(snapshots);
        // Read again, so that app time covers every call that was read.
        let (threads, now_ns) = self.read_times(recording)?;
        // One that died meanwhile has sums that were not read.
        for (_, running) in self.running.iter_mut().filter(|(image, _)| !dead.contains(*image)) {
            running.died_ns = None;
        }
        self.find_in_flight(recording, threads, now_ns);
        self.publish(now_ns);
        self.running.retain(|image, _| !dead.contains(image));
        if dead.is_empty() { Ok(()) } else { self.maps.forget(&dead) }
    }

    fn dead(&self) -> impl Iterator<Item = Image> {
        self.running
            .iter()
            .filter(|(_, running)| running.died_ns.is_some())
            .map(|(&image, _)| image)
    }

    fn update(&mut self, recording: &mut Recording) -> Result<()> {
        for (image, raw) in
            self.maps.ranks.entries(recording)?.into_iter().filter(|(_, raw)| raw.start_ns != 0)
        {
            if raw.start_ns > recording.caught_up_ns {
                recording.refresh();
            }
            let Some(life) = recording.spaces.life(raw.pid, raw.start_ns) else { continue };
            let running = self.running.entry(image).or_insert_with(|| {
                let announced = self.announced.remove(&raw.pid);
                self.ranks.push(Rank { late: raw.late != 0, ..Rank::new(life.process, announced) });
                self.walks.push((0, 0));
                let (died_ns, resolved, settled, totals, oldest_epoch) = Default::default();
                let (index, timeline) =
                    (self.ranks.len() - 1, Timeline::new(self.wall_ns + raw.start_ns));
                Running { index, raw, died_ns, resolved, settled, totals, oldest_epoch, timeline }
            });
            (running.raw, running.died_ns) = (raw, life.died_ns);
            let rank = &mut self.ranks[running.index];
            rank.rank = u32::try_from(raw.world_rank).ok().or(rank.rank);
            rank.world_size = u32::try_from(raw.world_size).ok();
        }
        Ok(())
    }

    /// Gives the threads that are in a call, and the time.
    fn read_times(&mut self, recording: &mut Recording) -> Result<(Vec<(u32, raw::Thread)>, u64)> {
        self.update(recording)?;
        let mut threads = if self.running.is_empty() {
            Vec::new()
        } else {
            self.maps.threads.entries(recording)?
        };
        threads.retain(|(_, thread)| thread.call.slot != 0);
        let (now_ns, mut open) = (now_ns(), HashMap::<Image, Vec<u64>>::new());
        for (_, raw::Thread { call, .. }) in
            threads.iter().filter(|(_, thread)| thread.counted != 0)
        {
            open.entry(call.site.image).or_default().push(call.start_ns);
        }
        for (image, running) in &mut self.running {
            let (end_ns, meter) = (running.died_ns.unwrap_or(now_ns), running.raw.meter);
            let starts = open.get(image).into_iter().flatten();
            let open_ns: u64 = starts.map(|&start_ns| end_ns.saturating_sub(start_ns)).sum();
            let totals = [running.app_ns(now_ns), meter.busy_ns + open_ns, meter.polls];
            running.timeline.add(self.wall_ns + end_ns, totals);
        }
        Ok((threads, now_ns))
    }

    fn sum_calls(
        &mut self,
        recording: &mut Recording,
        entries: Vec<(SiteKey, SiteSums)>,
        alive: &HashSet<u32>,
    ) {
        self.running.values_mut().for_each(|running| running.totals = running.settled.clone());
        for (key, mut raw) in entries {
            let site = self.site(recording, &key, raw.first_ns);
            let Some(running) = self.running.get_mut(&key.image) else { continue };
            let is_final = running.is_done_with(key.epoch) || !alive.contains(&key.thread);
            if is_final {
                // The thread may have gone on between the two reads.
                raw = self.maps.sites.get(key).unwrap_or(raw);
                self.maps.sites.remove(key);
            }
            let Some(site) = site else { continue };
            let mut sums = Sums::from(&raw);
            if self.sites.known.list[site].collective {
                let [low, high] = raw.started_ns.map(u128::from);
                let mean_ns = (high << 64 | low).checked_div(raw.timed.into());
                sums.arrival_ns = mean_ns.and_then(|mean_ns| {
                    NonZeroU64::new((self.wall_ns + raw.first_ns).wrapping_add(mean_ns as u64))
                });
            }
            running.totals.add_calls(key.epoch, site, &sums);
            if is_final {
                running.settled.add_calls(key.epoch, site, &sums);
            }
        }
    }

    fn sum_traffic(&mut self) -> Result<()> {
        for (key, tally) in self.maps.sizes.sparse_entries()? {
            let Some(running) = self.running.get_mut(&key.image) else { continue };
            running.totals.add_size(&key, &tally);
            running.is_done_with(key.epoch).then(|| self.maps.sizes.remove(key));
        }
        for (key, tally) in self.maps.peers.sparse_entries()? {
            let Some(running) = self.running.get_mut(&key.image) else { continue };
            running.totals.add_peer(&key, &tally, self.ranks[running.index].rank);
            running.is_done_with(key.epoch).then(|| self.maps.peers.remove(key));
        }
        for (key, size) in self.maps.seats.entries()? {
            let Some(running) = self.running.get(&key.image) else { continue };
            self.ranks[running.index].seats.push(Seat { group: key.group.0, rank: key.rank, size });
            self.maps.seats.remove(key);
        }
        Ok(())
    }

    fn keep_snapshots(&mut self, mut snapshots: Vec<(SnapshotKey, raw::Snapshot)>) {
        snapshots.sort_by_key(|(key, _)| key.number);
        for (key, raw) in snapshots {
            let Some(running) = self.running.get(&key.image) else { continue };
            // A map is read a part at a time, so a newer entry can show before an older one.
            let kept = &mut self.ranks[running.index].snapshots;
            if kept.len() == key.number as usize {
                kept.push(running.totals.over(raw.first_epoch..=raw.last_epoch, raw.app_ns));
                self.maps.snapshots.remove(key);
            }
        }
    }

    fn find_in_flight(
        &mut self,
        recording: &mut Recording,
        threads: Vec<(u32, raw::Thread)>,
        now_ns: u64,
    ) {
        self.running.values().for_each(|running| self.ranks[running.index].in_flight.clear());
        for (id, raw::Thread { call, .. }) in threads {
            let site = self.site(recording, &call.site, call.start_ns);
            let Some(running) = self.running.get(&call.site.image) else { continue };
            let waited_ns = running.died_ns.unwrap_or(now_ns).saturating_sub(call.start_ns);
            let call = site.map(|site| InFlight {
                site,
                waited_ns,
                began_earlier: false,
                overlapped_ns: 0,
            });
            self.ranks[running.index].in_flight.extend(call);
            if running.died_ns.is_some() {
                self.maps.threads.map.remove(id);
            }
        }
    }

    fn publish(&mut self, now_ns: u64) {
        for running in self.running.values_mut() {
            let (rank, raw, oldest_epoch) =
                (&mut self.ranks[running.index], running.raw, running.oldest_epoch);
            let app_ns = running.app_ns(now_ns).saturating_sub(raw.earlier_app_ns);
            let all = std::mem::take(&mut running.totals).over(raw.first_epoch..=u32::MAX, app_ns);
            (rank.app_ns, rank.sites, rank.traffic) = (all.app_ns, all.sites, all.traffic);
            rank.timeline = running
                .timeline
                .publish(raw.meter.timed_polls_ns as f64 / raw.meter.timed_polls.max(1) as f64);
            rank.seats.sort_unstable();
            rank.seats.dedup();
            self.walks[running.index] = (raw.meter.walks, raw.meter.walking_ns);
            running.settled.forget_before(oldest_epoch);
            running.resolved.retain(|key, _| key.0 >= oldest_epoch);
        }
    }

    fn site(&mut self, recording: &mut Recording, key: &SiteKey, time_ns: u64) -> Option<Id<Site>> {
        let running = self.running.get_mut(&key.image)?;
        let operation = OPERATIONS.get(key.operation as usize)?;
        let life = recording.spaces.life(running.raw.pid, running.raw.start_ns)?;
        *running
            .resolved
            .entry((key.epoch, key.return_address, key.callers, key.operation))
            .or_insert_with(|| {
                let stack = StackKey { digest: key.callers, image: key.image, reserved: 0 };
                let stack = (key.callers != 0).then(|| self.maps.stacks.get(stack)).flatten();
                let addresses =
                    stack.as_ref().map_or(std::slice::from_ref(&key.return_address), |stack| stack);
                let addresses = addresses.iter().take_while(|&&address| address != 0);
                let callers: Vec<_> =
                    addresses.map(|address| life.place(address - 1, time_ns)).collect();
                self.sites.id(operation, &callers, &mut recording.places)
            })
    }
}
