//! The MPI collector: probes each library that the target maps.

mod bindings;
mod harvest;
pub mod library;
mod maps;
mod operations;
mod polls;
mod roster;
mod sites;
mod steps;
mod stuck;
mod timeline;
mod totals;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::mpi::recipe::Kind;
use sonde_common::mpi::{MAX_LIBRARIES, Probe};
use sonde_common::task::Pid;

use self::bindings::Bindings;
use self::harvest::Ranks;
use self::library::Library;
use self::operations::OPERATIONS;
use self::polls::Bursts;
use self::steps::Steps;
use self::stuck::Stuck;
use super::folding::Folding;
use super::overhead::{Stubs, cost_ns};
use super::{Collector, Recording};
use crate::kernel::stubs::{self, Stub};
use crate::kernel::uprobes::{Link, Point, Scope};
use crate::profile::{Overhead, Profile, mpi};
use crate::symbols::elf::Elf;
use crate::symbols::placement::{Needs, place};
use crate::target::modules::{Module, ModuleId};

/// Those that make every count a lower bound.
const LOSSES: [Loss; 5] =
    [Loss::Process, Loss::MpiThread, Loss::MpiSite, Loss::MpiStack, Loss::MpiAbandoned];

pub struct Mpi {
    /// For each module seen: whether it is probed as an MPI library.
    modules: HashMap<ModuleId, bool>,
    libraries: u8,
    /// The operations whose probe the kernel single-steps.
    stepped: HashSet<String>,
    ranks: Ranks,
    bindings: Bindings,
    steps: Steps,
    stuck: Stuck,
    bursts: Vec<Bursts>,
    links: Vec<Link>,
}

impl Mpi {
    pub(super) fn new(recording: &mut Recording) -> Result<Self> {
        let (modules, stepped, bindings, stuck, bursts, links) = Default::default();
        let (ranks, steps) = (Ranks::new(recording)?, Steps::new(recording)?);
        Ok(Self { modules, libraries: 0, stepped, ranks, bindings, steps, stuck, bursts, links })
    }

    fn examine(&mut self, recording: &mut Recording, module: &Arc<Module>) -> Result<()> {
        let Some(elf) = module.elf() else { return Ok(()) };
        let library = Library::recognise(elf, &module.path)?;
        if self.bindings.examine(module, library.is_some()) {
            recording.set(State::HasBindings, 1)?;
        }
        let Some(library) = library else { return Ok(()) };
        self.probe(recording, module, elf, &library)
            .with_context(|| format!("cannot probe {}", module.path.display()))?;
        self.modules.insert(module.id, true);
        // Its own calls are not the program's, unless both were linked into one file.
        if !elf.is_executable && module.file_name().contains("mpi") {
            self.ranks.sites.internal.insert(module.id);
        }
        Ok(())
    }

    fn probe(
        &mut self,
        recording: &mut Recording,
        module: &Arc<Module>,
        elf: &Elf,
        library: &Library,
    ) -> Result<()> {
        ensure!(
            u32::from(self.libraries) < MAX_LIBRARIES,
            "{MAX_LIBRARIES} libraries are the limit"
        );
        if self.libraries == 0 {
            let recipes = recording.programs.map("MPI_RECIPES")?;
            (0u32..)
                .zip(&*OPERATIONS)
                .try_for_each(|(index, each)| recipes.insert(index, each.recipe))?;
            recording.programs.attach_tracepoint("mpi_thread_exit", "sched_process_exit")?;
        }
        let (number, layout) = (self.libraries, library.layout());
        self.libraries += 1;
        log::debug!("{}: {layout:x?}", module.path.display());
        recording.programs.map("MPI_LIBRARIES")?.insert(u32::from(number), layout)?;

        let (mut entries, mut returns, mut polls) = (Vec::new(), Vec::new(), Vec::new());
        let mut names = HashMap::new();
        for (index, operation) in (0..).zip(&*OPERATIONS) {
            let Some(function) = library.function(&operation.name) else { continue };
            let needs = Needs {
                arguments: operation.recipe.arguments.into(),
                frame_bytes: 0,
                counts_repeats: false,
            };
            let placed = place(&elf.read(function.address, function.size), function.address, needs);
            let Some(file_offset) = elf.code_offset_of(placed.address) else { continue };
            let Some(Probe(cookie)) = Probe::new(index, number, placed.address) else { continue };
            // A linker may fold two functions with the same code into one.
            if names.try_insert(file_offset, &operation.name).is_err() {
                continue;
            }
            if !placed.is_emulated {
                self.stepped.insert(operation.name.clone());
            }
            entries.push(Point { file_offset, cookie });
            let list = if operation.recipe.kind == Kind::Poll { &mut polls } else { &mut returns };
            list.push(Point { file_offset, cookie: 0 });
        }
        // Returns first, so that no call is entered and never left.
        let uprobes = recording.uprobes.clone();
        if !recording.settings.entry_only {
            self.links.push(uprobes.attach("mpi_return", &elf.file, &returns, Scope::File)?);
            self.bursts.push(Bursts::start(
                uprobes.clone(),
                recording.state.clone(),
                module.clone(),
                polls,
            )?);
        }
        let link = uprobes.attach("mpi_enter", &elf.file, &entries, Scope::File)?;
        for name in link.refused.iter().filter_map(|offset| names.get(offset)) {
            recording.note(format!("MPI_{name} is not counted: the kernel refuses to probe it"));
        }
        self.links.push(link);
        Ok(())
    }

    fn overhead(&self, recording: &Recording, links: &mut Vec<Link>) -> Result<Vec<Overhead>> {
        let (mut entries, mut returns, mut stepped) = (0, 0, 0);
        for (op, sums) in self.ranks.totals() {
            entries += sums.calls;
            returns += sums.timed.count;
            stepped += if self.stepped.contains(op) { sums.calls } else { 0 };
        }
        if entries == 0 {
            return Ok(Vec::new());
        }
        let cookie =
            |name| OPERATIONS.iter().position(|each| each.name == name).unwrap_or(0) as u64;
        let (own, uprobes) = (Stubs::locate()?, &recording.uprobes);
        let [plain, slow, timed]: [Stub; 3] = [stubs::emulated, stubs::stepped, stubs::returning];
        links.push(own.probe(uprobes, "mpi_return", &[(timed, 0)])?);
        let probes = [(plain, cookie("Test")), (slow, cookie("Test")), (timed, cookie("Wait"))];
        links.push(own.probe(uprobes, "mpi_enter", &probes)?);
        let entry_ns = cost_ns(plain);
        let (walks, walking_ns) =
            self.ranks.walks.iter().fold((0, 0), |sum, rank| (sum.0 + rank.0, sum.1 + rank.1));
        let costs = [
            ("finding the callers of MPI calls", walks, walking_ns.checked_div(walks).unwrap_or(0)),
            ("MPI entry probes", entries, entry_ns),
            ("MPI return probes", returns, cost_ns(timed).saturating_sub(entry_ns)),
            ("MPI probes that are single-stepped", stepped, cost_ns(slow).saturating_sub(entry_ns)),
        ];
        Ok(Overhead::rows(costs))
    }
}

impl Collector for Mpi {
    fn mapped(
        &mut self,
        recording: &mut Recording,
        pid: Option<Pid>,
        module: &Arc<Module>,
    ) -> Result<()> {
        if self.modules.try_insert(module.id, false).is_ok() {
            self.examine(recording, module)?;
        }
        if let (Some(pid), Some(true)) = (pid, self.modules.get(&module.id)) {
            self.ranks.loaded_by(pid);
            self.stuck.unexamined.extend((!recording.is_held).then_some(pid));
        }
        Ok(())
    }

    fn is_urgent(&self, context: &mut std::task::Context) -> bool {
        self.steps.are_wanted(context)
    }

    fn poll(&mut self, recording: &mut Recording) -> Result<()> {
        if self.libraries == 0 {
            return Ok(());
        }
        self.steps.answer(recording, &self.bindings)?;
        self.stuck.examine_newcomers(recording, &mut self.ranks.sites, &self.bindings);
        if recording.settings.entry_only { Ok(()) } else { self.ranks.watch(recording) }
    }

    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        self.steps.answer(recording, &self.bindings)?;
        self.ranks.harvest(recording)?;
        profile.mpi = mpi::Mpi {
            message_threshold: recording.settings.message_threshold,
            untimed: recording.settings.entry_only,
            incomplete: recording.has_lost(&LOSSES),
            ranks: self.stuck.harvest(recording, &mut self.ranks, &self.bindings),
            sites: self.ranks.sites.known.list.clone(),
        };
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
        links.append(&mut self.links);
        links.extend(self.bursts.drain(..).filter_map(Bursts::stop));
        self.overhead(recording, links)
    }
}
