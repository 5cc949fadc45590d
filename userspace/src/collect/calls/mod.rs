//! The call counter: probes the functions that `--calls` names.

mod edges;
mod guard;
pub mod pattern;
mod select;
mod tail;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hashbrown::{HashMap, HashSet};
use sonde_common::calls::{Probe, Repeat};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::task::Pid;

use self::edges::Edges;
use self::guard::Guard;
use self::pattern::Pattern;
use super::mpi::patched::patched_functions;
use super::overhead::{Stubs, cost_ns};
use super::{Collector, Recording};
use crate::arch::stubs::{self, Stub};
use crate::kernel::uprobes::{Detaching, Link, Point};
use crate::profile::calls::{Callee, Calls as Counts, Shortfall};
use crate::profile::code::Location;
use crate::profile::{Id, Overhead, Profile};
use crate::symbols::names::readable;
use crate::target::modules::{Module, ModuleId};
use crate::target::spaces::Place;

/// Defining a tracefs event takes time in the square of its probes.
const FUNCTIONS_A_LINK: usize = 2048;

pub struct Calls {
    /// Each with whether it has matched.
    patterns: Vec<(Pattern, bool)>,
    modules: HashMap<ModuleId, Arc<Module>>,
    functions: Vec<Probed>,
    batches: Vec<Batch>,
    generation: u16,
    /// The batches whose links still have probes that the guard has removed.
    stale: BTreeSet<usize>,
    /// The link that has just been replaced.
    retiring: Option<Detaching>,
    edges: Edges,
    guard: Guard,
    guarded_at: Instant,
}

struct Probed {
    module: Arc<Module>,
    address: u64,
    bytes: u64,
    location: Id<Location>,
    alias: Option<String>,
    /// Empty once they are removed.
    points: Vec<Point>,
    is_emulated: bool,
    shortfall: Option<Shortfall>,
}

/// Functions of one binary that share a link.
struct Batch {
    functions: Range<usize>,
    generation: u16,
    link: Link,
}

impl Calls {
    pub(super) fn new(recording: &Recording) -> Result<Self> {
        let patterns =
            recording.settings.calls.iter().map(|text| Ok((Pattern::parse(text)?, false)));
        Ok(Self {
            patterns: patterns.collect::<Result<_>>()?,
            modules: HashMap::new(),
            functions: Vec::new(),
            batches: Vec::new(),
            generation: 0,
            stale: BTreeSet::new(),
            retiring: None,
            edges: Edges::new(recording)?,
            guard: Guard::default(),
            guarded_at: Instant::now(),
        })
    }

    fn probe(&mut self, recording: &mut Recording, module: &Arc<Module>) -> Result<()> {
        let mut patterns: Vec<_> =
            self.patterns.iter_mut().filter(|(each, _)| each.applies_to(module)).collect();
        let Some(elf) = module.elf().filter(|_| !patterns.is_empty()) else { return Ok(()) };
        let (first, selected) = (self.functions.len(), select::select(module, &mut patterns));
        let limit = recording.settings.max_functions;
        ensure!(
            first + selected.len() <= limit as usize,
            "--calls matches more than {limit} functions; narrow it, or raise --max-functions"
        );
        let patched = patched_functions(recording, module);
        for function in
            selected.into_iter().filter(|function| !patched.contains(&function.code.start))
        {
            let (address, number) = (function.code.start, self.functions.len() as u32);
            let Some((points, is_emulated)) = select::points(elf, &function.code, number) else {
                continue;
            };
            self.functions.push(Probed {
                module: module.clone(),
                address,
                bytes: function.code.end - address,
                location: recording.places.id(Some(&Place { module, address })),
                alias: function.alias.as_deref().map(readable),
                points,
                is_emulated,
                shortfall: None,
            });
        }
        let end = self.functions.len();
        let attached = (first..end).step_by(FUNCTIONS_A_LINK).try_for_each(|start| {
            let batch = self.attach(recording, start..end.min(start + FUNCTIONS_A_LINK))?;
            self.batches.push(batch);
            Ok(())
        });
        // The thread that loaded the binary may have stopped waiting meanwhile.
        if !recording.was_in_time_for(elf) {
            for function in &mut self.functions[first..] {
                function.shortfall.get_or_insert(Shortfall::Late);
            }
        }
        attached
    }

    fn attach(&mut self, recording: &mut Recording, numbers: Range<usize>) -> Result<Batch> {
        ensure!(self.generation < Probe::MAX_GENERATION, "too many binaries have been probed");
        self.generation += 1;
        let (generation, functions) = (self.generation, &mut self.functions[numbers.clone()]);
        let stamped = |point: &Point| Point {
            cookie: Probe(point.cookie).in_generation(generation).0,
            ..*point
        };
        // Functions overlap in hand-written code, and an instruction takes one probe.
        let mut offsets = HashSet::new();
        let points = functions.iter().flat_map(|function| &function.points);
        let points: Vec<_> =
            points.filter(|point| offsets.insert(point.file_offset)).map(stamped).collect();
        let module = functions.first().context("there is nothing to probe")?.module.clone();
        let elf = module.elf().context("the binary cannot be read")?;
        let link = recording.attach_to_target("call_enter", elf, &points)?;
        for function in functions {
            if function.points.iter().any(|point| link.refused.contains(&point.file_offset)) {
                function.shortfall = Some(Shortfall::Refused);
                function.points.clear();
            }
        }
        Ok(Batch { functions: numbers, generation, link })
    }

    fn remove(&mut self, numbers: &[u32]) {
        for number in numbers.iter().map(|&number| number as usize) {
            if let Some(function) =
                self.functions.get_mut(number).filter(|function| !function.points.is_empty())
            {
                function.shortfall = Some(Shortfall::TooHot);
                function.points.clear();
                self.stale.extend(
                    self.batches.iter().position(|batch| batch.functions.contains(&number)),
                );
            }
        }
    }

    /// One link at a time. The other functions of its batch miss no call meanwhile.
    fn replace_stale_links(&mut self, recording: &mut Recording) -> Result<()> {
        if self.retiring.take_if(|old| old.is_done()).is_some() {
            recording.set(State::RetiringLink, 0)?;
            let marks = recording.programs.map::<u32, u64>("CALL_MARKS")?;
            marks.entries()?.into_iter().for_each(|(thread, _)| marks.remove(thread));
        }
        if self.retiring.is_none()
            && let Some(index) = self.stale.pop_first()
        {
            recording.set(State::RetiringLink, self.batches[index].generation.into())?;
            let new = self.attach(recording, self.batches[index].functions.clone())?;
            let old = std::mem::replace(&mut self.batches[index], new);
            self.retiring = Some(Detaching::start(vec![old.link]));
        }
        Ok(())
    }

    fn overhead(&self, recording: &Recording, links: &mut Vec<Link>) -> Result<Vec<Overhead>> {
        let hits = |is_emulated| {
            let own =
                self.edges.hits.iter().filter(|&(&number, _)| {
                    self.functions[number as usize].is_emulated == is_emulated
                });
            own.map(|(_, hits)| hits).sum()
        };
        if self.edges.hits.is_empty() {
            return Ok(Vec::new());
        }
        let kinds: [(_, Stub, u64); 2] = [
            (crate::profile::OverheadSource::CallProbes, stubs::emulated_call, hits(true)),
            (crate::profile::OverheadSource::SteppedCallProbes, stubs::stepped_call, hits(false)),
        ];
        let Probe(cookie) = Probe::new(0, 0, true, Repeat::Never).in_generation(1);
        let probes = kinds.each_ref().map(|&(_, stub, _)| (stub, cookie));
        links.push(Stubs::locate()?.probe(&recording.uprobes, "call_enter", &probes)?);
        let hit = kinds.into_iter().filter(|&(.., hits)| hits > 0);
        Ok(hit
            .map(|(source, stub, hits)| Overhead { source, hits, each_ns: cost_ns(stub) })
            .collect())
    }
}

impl Collector for Calls {
    fn mapped(
        &mut self,
        recording: &mut Recording,
        _: Option<Pid>,
        module: &Arc<Module>,
    ) -> Result<()> {
        if self.modules.try_insert(module.id, module.clone()).is_err() {
            return Ok(());
        }
        self.probe(recording, module)
            .with_context(|| format!("cannot count the calls in {}", module.path.display()))
    }

    fn poll(&mut self, recording: &mut Recording) -> Result<()> {
        let window = self.guarded_at.elapsed();
        if recording.settings.no_guard || window < super::POLL_EVERY / 2 {
            return Ok(());
        }
        let mut hits = recording.programs.map("CALL_HEAT")?.sparse_entries()?;
        let is_kept = |function: &Probed| !function.points.is_empty();
        hits.retain(|&(number, _): &(u32, _)| {
            self.functions.get(number as usize).is_some_and(is_kept)
        });
        self.guarded_at = Instant::now();
        let cpus = recording.spaces.threads().take(recording.cpus).count().max(1);
        let is_stepped = |number| {
            self.functions.get(number as usize).is_some_and(|function| !function.is_emulated)
        };
        let hot = self.guard.too_hot(hits, window, cpus, is_stepped);
        self.remove(&hot);
        self.replace_stale_links(recording)
    }

    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        let callee = |function: &Probed| Callee {
            entry: function.location,
            alias: function.alias.clone(),
            shortfall: function.shortfall,
            bytes: Some(function.bytes),
        };
        profile.calls = Counts {
            edges: self.edges.harvest(recording, &self.functions)?,
            callees: self.functions.iter().map(callee).collect(),
            incomplete: recording.has_lost(&[Loss::Process, Loss::CallEdge, Loss::CallStack]),
        };
        Ok(())
    }

    fn finish(
        &mut self,
        recording: &mut Recording,
        links: &mut Vec<Link>,
    ) -> Result<Vec<Overhead>> {
        for (pattern, _) in self.patterns.iter().filter(|(_, has_matched)| !has_matched) {
            recording.note(pattern.explain(self.modules.values().map(|module| &**module)));
        }
        self.retiring = None;
        links.extend(self.batches.drain(..).map(|batch| batch.link));
        self.overhead(recording, links)
    }
}
