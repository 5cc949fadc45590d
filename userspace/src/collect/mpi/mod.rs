//! The MPI collector: counts the calls to each library that the target maps.

mod agents;
mod bindings;
mod bursts;
mod counting;
mod fallback;
mod harvest;
pub mod library;
mod operations;
pub mod patched;
mod probes;
mod running;
mod sighting;
mod sites;
mod sources;
mod steps;
mod stuck;
mod timeline;
mod totals;
mod waiting;
mod worlds;

use std::sync::Arc;

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use hashbrown::{HashMap, HashSet};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::mpi::Meter;
use sonde_common::task::Pid;

use self::bindings::Bindings;
use self::counting::{Counting, Origin};
use self::harvest::Ranks;
use self::library::Library;
use self::stuck::Stuck;
use super::folding::Folding;
use super::{Collector, Recording};
use crate::kernel::proc;
use crate::kernel::system::now_ns;
use crate::kernel::uprobes::Link;
use crate::profile::mpi::Probes;
use crate::profile::{Overhead, Profile, mpi};
use crate::target::agent::permission::Permission;
use crate::target::modules::{Module, ModuleId};
use crate::target::spaces::News;

/// Those that make every count a lower bound.
const LOSSES: [Loss; 5] =
    [Loss::Process, Loss::MpiThread, Loss::MpiSite, Loss::MpiStack, Loss::MpiAbandoned];

pub struct Mpi {
    seen: HashSet<ModuleId>,
    counting: Counting,
    ranks: Ranks,
    bindings: Bindings,
    stuck: Stuck,
}

impl Mpi {
    pub(super) fn new(recording: &mut Recording, permission: Permission) -> Result<Self> {
        let (seen, bindings, stuck) = Default::default();
        let (counting, ranks) = (Counting::new(recording, permission)?, Ranks::new(recording)?);
        Ok(Self { seen, counting, ranks, bindings, stuck })
    }

    fn examine(&mut self, recording: &mut Recording, module: &Arc<Module>) -> Result<()> {
        let Some(elf) = module.elf() else { return Ok(()) };
        let library = Library::recognise(elf, &module.path)?;
        if self.bindings.examine(module, library.is_some()) {
            recording.set(State::HasBindings, 1)?;
        }
        let Some(library) = library else { return Ok(()) };
        self.counting
            .add_library(recording, &mut self.ranks.sources, module, &library)
            .with_context(|| format!("cannot probe {}", module.path.display()))?;
        // Its own calls are not the program's, unless both were linked into one file.
        if !elf.is_executable && module.file_name().contains("mpi") {
            self.ranks.sites.internal.insert(module.id);
        }
        Ok(())
    }

    fn attend(&mut self, recording: &mut Recording) -> Result<()> {
        self.counting.attend(recording, &mut self.ranks.sources, &self.bindings)
    }

    fn drain_samples(&mut self, recording: &mut Recording) {
        if let Some(fallback) = &mut self.counting.fallback {
            fallback.drain(recording, &mut self.ranks, &self.bindings);
        }
    }

    fn overhead(&mut self, recording: &Recording) -> Result<Vec<Overhead>> {
        let (mut all, mut agents) = (Meter::zeroed(), Meter::zeroed());
        let (mut entries, mut returns, mut stepped) = (0, 0, 0);
        for (rank, meter) in self.ranks.ranks.iter().zip(&self.ranks.meters) {
            all.add(meter);
            if rank.probes == Probes::Agent {
                agents.add(meter);
                continue;
            }
            // The counts of a rank with bursts have been scaled up, but its meter has not.
            let hits = meter.calls + meter.polls;
            let (mut calls, mut stepped_calls) = (0, 0);
            for (site, sums) in &rank.sites {
                let is_stepped =
                    self.counting.probes.stepped.contains(&*self.ranks.sites.known.list[*site].op);
                (calls, stepped_calls) =
                    (calls + sums.calls, stepped_calls + if is_stepped { sums.calls } else { 0 });
                returns += sums.timed.count;
            }
            entries += hits;
            stepped += (stepped_calls as f64 / calls.max(1) as f64 * hits as f64).round() as u64;
        }
        let mean = |time_ns: u64, count| time_ns.checked_div(count).unwrap_or(0);
        let counts = self.ranks.sources.agent_counts();
        let mut rows = crate::collect::overhead::rows([
            (
                crate::profile::OverheadSource::MpiAgent,
                agents.calls.saturating_add(agents.polls),
                mean(agents.measured_ns, agents.measured),
            ),
            (
                crate::profile::OverheadSource::MpiCallers,
                all.walks,
                mean(all.walking_ns, all.walks),
            ),
            (
                crate::profile::OverheadSource::Waiting,
                counts.waits,
                mean(counts.waited_ns, counts.waits),
            ),
        ]);
        if entries > 0 {
            let costs = self.counting.probes.costs(recording)?;
            rows.extend(crate::collect::overhead::rows([
                (crate::profile::OverheadSource::MpiEntry, entries, costs.entry_ns),
                (crate::profile::OverheadSource::MpiReturn, returns, costs.return_ns),
                (crate::profile::OverheadSource::MpiStepped, stepped, costs.stepping_ns),
            ]));
        }
        Ok(rows)
    }
}

impl Collector for Mpi {
    fn mapped(
        &mut self,
        recording: &mut Recording,
        pid: Option<Pid>,
        module: &Arc<Module>,
    ) -> Result<()> {
        if self.seen.insert(module.id) {
            self.examine(recording, module)?;
        }
        let Some(pid) = pid else { return Ok(()) };
        if self.bindings.are_in(module) {
            self.counting.agents.has_bindings(pid);
        }
        if self.counting.is_library(module) {
            self.ranks.worlds.loaded_by(pid);
            self.counting.loaded_by(
                pid,
                module.id,
                if recording.is_held { Origin::Mapped } else { Origin::Adopted },
            );
            if !recording.is_held {
                self.stuck.add(pid, now_ns());
            }
        }
        Ok(())
    }

    fn notice(&mut self, _: &mut Recording, news: &News) {
        match *news {
            News::Forked { child, parent } if self.counting.forked(child, parent) => {
                self.ranks.worlds.inherit(child, parent);
            }
            News::Hidden(pid) => self.counting.hidden(pid),
            News::Remapped(pid) => self.counting.agents.remapped(pid),
            News::Exec(pid) | News::Died(pid) => self.counting.leave(pid, &mut self.ranks.sources),
            _ => {}
        }
    }

    fn catch_up(&mut self, recording: &mut Recording) {
        if let Err(error) = self.attend(recording) {
            recording.note(format!("{error:#}"));
        }
    }

    fn is_urgent(&self, context: &mut std::task::Context) -> bool {
        self.counting.is_urgent(context)
    }

    fn poll(&mut self, recording: &mut Recording) -> Result<()> {
        if !self.counting.has_libraries() {
            return Ok(());
        }
        self.attend(recording)?;
        self.stuck.poll(recording, &mut self.ranks, &self.bindings);
        if !recording.settings.entry_only {
            self.ranks.watch(recording)?;
        }
        self.drain_samples(recording);
        Ok(())
    }

    fn stop(&mut self) {
        self.counting.agents.close();
        self.ranks.sources.settle(|image, pid| self.counting.agents.is_alive(image, pid));
    }

    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        self.attend(recording)?;
        self.drain_samples(recording);
        let (agents, fallback) = (&self.counting.agents, &self.counting.fallback);
        let pids: HashMap<_, _> =
            self.ranks.sources.agents.iter().map(|(&image, tables)| (image, tables.pid)).collect();
        self.ranks.harvest(
            recording,
            |image| agents.is_alive(image, pids[&image]),
            |running, rank| fallback.iter().for_each(|fallback| fallback.complete(running, rank)),
        )?;
        let ranks = self.ranks.ranks.iter().filter(|rank| rank.sampled);
        let pids: Vec<_> =
            ranks.map(|rank| Pid(recording.spaces.processes[rank.process].pid)).collect();
        for note in fallback.iter().flat_map(|fallback| fallback.notes(pids.iter().copied())) {
            recording.note(note);
        }
        recording.set_agent_losses(self.ranks.sources.agent_counts().losses);
        profile.mpi = mpi::Mpi {
            message_threshold: recording.settings.message_threshold,
            untimed: recording.settings.entry_only,
            incomplete: recording.has_lost(&LOSSES),
            ranks: self.stuck.harvest(recording, &mut self.ranks, &self.bindings),
            sites: self.ranks.sites.known.list.clone(),
        };
        let running: HashSet<_> =
            self.ranks.running.values().map(|running| running.raw.pid).collect();
        let stays = |pid| running.contains(&pid) || recording.spaces.life(pid, u64::MAX).is_some();
        self.ranks.worlds.retain(stays);
        self.counting.fallback.iter_mut().for_each(|fallback| fallback.retain(stays));
        Ok(())
    }

    fn fold(&mut self, folding: &Folding) {
        let ids = self.ranks.ranks.iter_mut().map(|rank| &mut rank.process);
        ids.chain(self.stuck.processes_mut()).for_each(|id| *id = folding.process(*id));
    }

    fn finish(
        &mut self,
        recording: &mut Recording,
        links: &mut Vec<Link>,
    ) -> Result<Vec<Overhead>> {
        for name in self.stuck.unreadable(&self.ranks).into_iter().filter_map(proc::name) {
            recording.note(format!(
                "{name} has an MPI library and has made no call, but may be in one that began earlier: sonde could not walk all its stacks"
            ));
        }
        let overhead = self.overhead(recording);
        self.counting.cancel(links);
        overhead
    }
}
