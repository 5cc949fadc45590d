//! Probes the functions that `--calls` names, and takes out the probes that cost too much.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};
use sonde_common::calls::{Probe, Repeat};
use sonde_common::config::State;

use super::edges::ProbedFunction;
use super::guard::Guard;
use super::pattern::Pattern;
use super::select;
use crate::arch::stubs::{self, Stub};
use crate::collect::POLL_EVERY;
use crate::collect::control::calibration::{Stubs, cost_ns};
use crate::collect::control::{Instrumenter, LiveTarget, ModuleOrigin};
use crate::collect::settings::CallSettings;
use crate::collect::{memory, mpi};
use crate::kernel::system::present_cpus;
use crate::kernel::uprobes::{Detaching, Link, Point};
use crate::profile::OverheadSource;
use crate::profile::calls::Shortfall;
use crate::symbols::names::readable;
use crate::target::modules::{Module, ModuleId};

/// Defining a tracefs event takes time in the square of its probes.
const FUNCTIONS_A_LINK: usize = 2048;

pub struct CallProbes {
    /// Each pattern comes with whether it has matched anything.
    patterns: Vec<(Pattern, bool)>,
    max_functions: usize,
    modules: HashMap<ModuleId, Arc<Module>>,
    functions: Vec<Probed>,
    collector: mpsc::Sender<ProbedFunction>,
    batches: Vec<Batch>,
    generation: u16,
    /// The links of these batches still have probes that the guard has given up.
    stale: BTreeSet<usize>,
    /// This link has just been replaced, and is on its way out.
    retiring: Option<Detaching>,
    guard: Option<Guard>,
    guarded_at: Instant,
    cpus: usize,
    own_links: Vec<Link>,
}

struct Probed {
    function: ProbedFunction,
    /// This is empty once the function is no longer counted.
    points: Vec<Point>,
}

/// Functions of one binary that share a link.
struct Batch {
    functions: Range<usize>,
    generation: u16,
    link: Link,
}

impl CallProbes {
    pub fn new(settings: CallSettings, collector: mpsc::Sender<ProbedFunction>) -> Self {
        let (modules, functions, batches, stale, own_links) = Default::default();
        Self {
            patterns: settings.patterns.into_iter().map(|pattern| (pattern, false)).collect(),
            max_functions: settings.max_functions as usize,
            modules,
            functions,
            collector,
            batches,
            generation: 0,
            stale,
            retiring: None,
            guard: settings.is_guarded.then(Guard::default),
            guarded_at: Instant::now(),
            cpus: present_cpus().map_or(1, |cpus| cpus.len()),
            own_links,
        }
    }

    fn probe(
        &mut self,
        live: &mut LiveTarget,
        module: &Arc<Module>,
        origin: ModuleOrigin,
    ) -> Result<()> {
        let mut patterns: Vec<_> =
            self.patterns.iter_mut().filter(|(each, _)| each.applies_to(module)).collect();
        let Some(elf) = module.elf().filter(|_| !patterns.is_empty()) else { return Ok(()) };
        let (first, selected) = (self.functions.len(), select::select(module, &mut patterns));
        let limit = self.max_functions;
        ensure!(
            first + selected.len() <= limit,
            "--calls matches more than {limit} functions; narrow it, or raise --max-functions"
        );
        let patched =
            live.patched_functions(module, &[mpi::patched_functions, memory::patched_functions]);
        for chosen in selected.into_iter().filter(|chosen| !patched.contains(&chosen.code.start)) {
            let (address, number) = (chosen.code.start, self.functions.len() as u32);
            let Some((points, is_emulated)) = select::points(elf, &chosen.code, number) else {
                continue;
            };
            let function = ProbedFunction {
                number,
                module: module.clone(),
                address,
                bytes: chosen.code.end - address,
                alias: chosen.alias.as_deref().map(readable),
                is_emulated,
                shortfall: None,
            };
            self.functions.push(Probed { function, points });
        }
        let (end, mut outcome) = (self.functions.len(), Ok(()));
        for start in (first..end).step_by(FUNCTIONS_A_LINK) {
            match self.attach(live, start..end.min(start + FUNCTIONS_A_LINK)) {
                Ok(batch) => self.batches.push(batch),
                Err(error) => {
                    self.give_up(start..end, Shortfall::Unprobed);
                    outcome = Err(error);
                    break;
                }
            }
        }
        // The thread that loaded the binary may have stopped waiting meanwhile.
        if !live.was_in_time_for(elf, origin) {
            for Probed { function, .. } in &mut self.functions[first..] {
                function.shortfall.get_or_insert(Shortfall::Late);
            }
        }
        self.announce(first..end);
        outcome
    }

    fn announce(&self, numbers: Range<usize>) {
        for Probed { function, .. } in &self.functions[numbers] {
            let _ = self.collector.send(function.clone());
        }
    }

    fn give_up(&mut self, numbers: Range<usize>, reason: Shortfall) {
        for probed in self.functions[numbers].iter_mut().filter(|each| !each.points.is_empty()) {
            probed.function.shortfall = Some(reason);
            probed.points.clear();
        }
    }

    fn attach(&mut self, live: &mut LiveTarget, numbers: Range<usize>) -> Result<Batch> {
        ensure!(self.generation < Probe::MAX_GENERATION, "too many binaries have been probed");
        self.generation += 1;
        let (generation, batch) = (self.generation, &mut self.functions[numbers.clone()]);
        let stamped = |point: &Point| Point {
            cookie: Probe(point.cookie).in_generation(generation).0,
            ..*point
        };
        // Functions overlap in hand-written code, and an instruction takes one probe.
        let mut offsets = HashSet::new();
        let points = batch.iter().flat_map(|probed| &probed.points);
        let points: Vec<_> =
            points.filter(|point| offsets.insert(point.file_offset)).map(stamped).collect();
        let module = batch.first().context("there is nothing to probe")?.function.module.clone();
        let elf = module.elf().context("the binary cannot be read")?;
        let link = live.attach("call_enter", elf, &points)?;
        for Probed { function, points } in batch {
            if points.iter().any(|point| link.refused.contains(&point.file_offset)) {
                function.shortfall = Some(Shortfall::Refused);
                points.clear();
            }
        }
        Ok(Batch { functions: numbers, generation, link })
    }

    /// Replaces one link at a time. The other functions of its batch miss no call meanwhile.
    fn replace_stale_links(&mut self, live: &mut LiveTarget) -> Result<()> {
        if self.retiring.take_if(|old| old.is_done()).is_some() {
            live.ebpf.set(State::RetiringLink, 0)?;
            let marks = live.ebpf.programs.map::<u32, u64>("CALL_MARKS")?;
            marks.entries()?.into_iter().for_each(|(thread, _)| marks.remove(thread));
        }
        let Some(index) = self.stale.first().copied().filter(|_| self.retiring.is_none()) else {
            return Ok(());
        };
        live.ebpf.set(State::RetiringLink, self.batches[index].generation.into())?;
        self.stale.remove(&index);
        let numbers = self.batches[index].functions.clone();
        let (old, outcome) = match self.attach(live, numbers.clone()) {
            Ok(new) => (std::mem::replace(&mut self.batches[index], new).link, Ok(())),
            // The hot probes would go on slowing the job, so the link goes even without a successor.
            Err(error) => {
                self.give_up(numbers.clone(), Shortfall::Unprobed);
                (std::mem::take(&mut self.batches[index].link), Err(error))
            }
        };
        self.retiring = Some(Detaching::start(vec![old]));
        self.announce(numbers);
        outcome
            .context("cannot go on counting the calls of the functions beside one that is too hot")
    }
}

impl Instrumenter for CallProbes {
    fn mapped(
        &mut self,
        live: &mut LiveTarget,
        module: &Arc<Module>,
        origin: ModuleOrigin,
    ) -> Result<()> {
        if self.modules.try_insert(module.id, module.clone()).is_err() {
            return Ok(());
        }
        self.probe(live, module, origin)
            .with_context(|| format!("cannot count the calls in {}", module.path.display()))
    }

    fn poll(&mut self, live: &mut LiveTarget) -> Result<()> {
        let window = self.guarded_at.elapsed();
        let Some(guard) = self.guard.as_mut().filter(|_| window >= POLL_EVERY / 2) else {
            return Ok(());
        };
        let counted = |number: u32| {
            self.functions.get(number as usize).filter(|each| !each.points.is_empty())
        };
        let mut hits = live.ebpf.programs.map("CALL_HEAT")?.sparse_entries()?;
        hits.retain(|&(number, _)| counted(number).is_some());
        self.guarded_at = Instant::now();
        let cpus = live.processes().living_threads().take(self.cpus).count().max(1);
        let is_stepped = |number| counted(number).is_some_and(|each| !each.function.is_emulated);
        for number in guard.too_hot(hits, window, cpus, is_stepped) {
            let number = number as usize;
            self.give_up(number..number + 1, Shortfall::TooHot);
            self.announce(number..number + 1);
            self.stale
                .extend(self.batches.iter().position(|batch| batch.functions.contains(&number)));
        }
        self.replace_stale_links(live)
    }

    fn stop(&mut self, live: &LiveTarget) {
        for (pattern, _) in self.patterns.iter().filter(|(_, has_matched)| !has_matched) {
            live.diagnostics.note(pattern.explain(self.modules.values().map(|module| &**module)));
        }
    }

    fn measure(&mut self, live: &LiveTarget, source: &OverheadSource) -> Option<Result<u64>> {
        let stub: Stub = match source {
            OverheadSource::CallProbes => stubs::emulated_call,
            OverheadSource::SteppedCallProbes => stubs::stepped_call,
            _ => return None,
        };
        self.retiring = None;
        let Probe(cookie) = Probe::new(0, 0, true, Repeat::Never).in_generation(1);
        let link = Stubs::probe(&live.ebpf.uprobes, "call_enter", &[(stub, cookie)]);
        Some(link.map(|link| {
            self.own_links.push(link);
            cost_ns(stub)
        }))
    }

    fn take_links(&mut self) -> Vec<Link> {
        self.retiring = None;
        self.batches.drain(..).map(|batch| batch.link).chain(self.own_links.drain(..)).collect()
    }
}
