//! What one process has for one recording's counting, from its exec to its end.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use sonde_common::task::Pid;

use super::home::Home;
use super::plan::Patch;
use super::table::{Area, Code, Table, View, lock};
use crate::kernel::memory::{self, Memory};
use crate::target::agent::chain::{self, Chain};
use crate::target::modules::ModuleId;

/// This many functions are patched or restored under one lock.
pub(super) const BATCH: usize = 1024;

/// A process's workers and the control thread share this.
#[derive(Clone, Default)]
pub struct Counting {
    pub(super) home: Option<Home>,
    areas: Vec<Area>,
    /// Each of these binaries, with that bias, has had all its patches since that time.
    pub(super) patched: Vec<(ModuleId, u64, u64)>,
    pub(super) view: Arc<View>,
    /// A parent or a child has the same view.
    shares_view: bool,
}

impl Counting {
    pub fn table(&self) -> Option<&Arc<Table>> {
        self.home.as_ref().map(|home| &home.table)
    }

    /// Gives what a child has that was forked at this time.
    pub fn fork(&mut self, time_ns: u64) -> Self {
        self.shares_view = true;
        let mut child = self.clone();
        child.patched.retain(|&(.., since_ns)| since_ns < time_ns);
        child
    }

    pub fn has_patched(&self, module: ModuleId, bias: u64) -> bool {
        self.patched.iter().any(|own| (own.0, own.1) == (module, bias))
    }

    /// The binary has been loaded anew.
    pub fn forget(&mut self, module: ModuleId, bias: u64) {
        self.patched.retain(|own| (own.0, own.1) != (module, bias));
    }

    /// Notes code that the process has mapped. It returns false if its callers cannot be told from earlier ones.
    pub fn map(&mut self, pid: Pid, code: Code) -> bool {
        let mut known = lock(&self.view);
        let overlaps =
            |old: &Code| old.range.start < code.range.end && code.range.start < old.range.end;
        let place = |own: &Code| (own.module.id, own.range.start.wrapping_sub(own.file_offset));
        // A program that moves its code to huge pages maps anonymous memory over it.
        let is_moved = |old: &Code| code.module.elf().is_none() && old.module.elf().is_some();
        let covers =
            |old: &Code| old.range.start <= code.range.start && code.range.end <= old.range.end;
        if known.iter().any(|old| {
            overlaps(old) && (is_moved(old) || covers(old) && place(old) == place(&code))
        }) {
            return true;
        }
        // Nothing holds a process that maps anonymous code, and nothing tells one such piece from another.
        let is_ambiguous = self.shares_view || known.iter().any(overlaps);
        if code.module.elf().is_none() || !is_ambiguous {
            known.retain(|old| !overlaps(old));
            known.push(code);
            return true;
        }
        let others = known.iter().filter(|old| !overlaps(old)).cloned();
        let view = Arc::new(Mutex::new(others.chain([code.clone()]).collect()));
        drop(known);
        (self.view, self.shares_view) = (view, false);
        let home =
            self.home.as_ref().and_then(|home| Some((home, Memory::open_to_write(pid).ok()?)));
        home.is_none_or(|(home, memory)| home.set_view(&memory, &self.view))
    }

    /// Says what is in memory that the kernel calls anonymous.
    pub fn label(&mut self, code: Code) {
        let mut known = lock(&self.view);
        known.retain(|old| old.range.start >= code.range.end || code.range.start >= old.range.end);
        known.push(code);
    }

    pub(super) fn add_area(&mut self, area: &Area) {
        self.areas.retain(|old| old.start != area.start);
        self.areas.push(area.clone());
    }

    /// Takes the patches out of a process that lives on.
    pub fn leave(&self, pid: Pid) -> Result<()> {
        let memory = Memory::open_to_write(pid)?;
        if !self.home.as_ref().is_some_and(|home| home.is_in(&memory))
            || !memory::writes_are_atomic()
        {
            return Ok(());
        }
        let restore = |Area { plan, bias, start }: &Area| {
            let unlink = |patches: &[Patch]| {
                let _lock = chain::lock(&memory)?;
                patches.iter().try_for_each(|Patch { site, link, .. }| {
                    let link = link.moved_by(start.wrapping_sub(*bias));
                    Chain::read(&memory, site, *bias)?
                        .map_or(Ok(()), |mut chain| chain.remove(|own| *own == link))
                })
            };
            plan.patches.chunks(BATCH).try_for_each(unlink)?;
            chain::clear_gaps(pid, &memory, *bias, plan.patches.iter().map(|patch| &patch.site))?;
            // A site that has lent room can go only now.
            plan.patches.chunks(1).filter(|own| !own[0].site.lent().is_empty()).try_for_each(unlink)
        };
        // A binary may have been unloaded.
        self.areas.iter().map(restore).fold(Ok(()), Result::and)
    }
}
