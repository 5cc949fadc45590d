//! The patches of one library in one process. sonde writes only over the bytes that it expects.

use anyhow::{Context, Result, ensure};
use sonde_common::task::Pid;

use super::plan::{Hook, MpiHook, Plan, PlannedFunction};
use super::quiescence;
use crate::arch::patch::{JUMP_BYTES, Site};
use crate::arch::trampoline::{self, Assembly};
use crate::arch::{BREAKPOINT, MAX_INSTRUCTION_BYTES};
use crate::kernel::memory::Memory;

pub struct Patches<'a, H: Hook = MpiHook> {
    pub memory: &'a Memory,
    pub plan: &'a Plan<H>,
    /// The library's load bias: its run-time minus its link-time addresses.
    pub bias: u64,
    /// The run-time address of the trampolines, if the process has room for them.
    pub area: Option<u64>,
}

/// How a function differs from its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CodeChanges {
    /// The index of the site that has a patch of sonde's.
    pub patched_site: Option<usize>,
    /// A uprobe or a debugger has put a breakpoint in the function.
    pub has_breakpoint: bool,
    /// Another tool has changed the function in some other way.
    pub is_foreign: bool,
}

impl<H: Hook> Patches<'_, H> {
    fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        self.memory
            .bytes(address.wrapping_add(self.bias), length)
            .context("its code cannot be read")
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let written = self.memory.write_code(address.wrapping_add(self.bias), bytes);
        written.context("the kernel does not let sonde change its code")
    }

    pub fn changes(&self, function: &PlannedFunction<H>) -> Result<CodeChanges> {
        let entry = function.wanted.code.start;
        let found = self.read(entry, function.head.len())?;
        if found == function.head {
            return Ok(CodeChanges::default());
        }
        let is_patched = |&index: &usize| {
            let site = &function.sites[index];
            let start = &found[(site.address - entry) as usize..];
            site.short_jump().is_none_or(|jump| start.starts_with(&jump))
                && self.has_own_jump(function, index)
        };
        let mut changes = CodeChanges {
            patched_site: (0..function.sites.len()).find(is_patched),
            ..CodeChanges::default()
        };
        let patch =
            changes.patched_site.map(|index| written(&function.sites[index])).unwrap_or_default();
        for (address, (&own, &original)) in (entry..).zip(found.iter().zip(&function.head)) {
            let is_padding = || {
                self.plan.padding.iter().any(|(start, _)| address.wrapping_sub(*start) < JUMP_BYTES)
            };
            if own != original && !patch.contains(&address) && !is_padding() {
                changes.has_breakpoint |= own == BREAKPOINT;
                changes.is_foreign |= own != BREAKPOINT;
            }
        }
        Ok(changes)
    }

    /// Tells whether a function differs from its file by more than a breakpoint.
    pub fn is_changed(&self, function: &PlannedFunction<H>) -> bool {
        self.changes(function).is_ok_and(|found| found.is_foreign || found.patched_site.is_some())
    }

    /// A uprobe puts back the file's byte when it goes, so a function is patched or probed, never both.
    /// The error has `prefix` before the function's name.
    pub fn refuse_foreign_changes(&self, prefix: &str) -> Result<()> {
        for function in &self.plan.functions {
            let (changes, name) = (self.changes(function)?, function.wanted.name);
            ensure!(!changes.is_foreign, "another tool has patched {prefix}{name}");
            ensure!(!changes.has_breakpoint, "{prefix}{name} has a probe or a breakpoint");
        }
        Ok(())
    }

    /// Returns whether the site's long jump is there, and leads to its trampoline or to a trigger's
    /// thunk.
    fn has_own_jump(&self, function: &PlannedFunction<H>, index: usize) -> bool {
        let site = &function.sites[index];
        let is_thunk = |target: u64| {
            let code = self.read(target, MAX_INSTRUCTION_BYTES as usize).ok()?;
            let slot = trampoline::stub_slot(&code, target)?;
            let mut thunk = Assembly::at(target);
            thunk.call_stub(site, slot)?;
            Some(self.read(target, thunk.bytes.len()).ok()? == thunk.bytes)
        };
        let jump = self.read(site.jump_address, JUMP_BYTES as usize).unwrap_or_default();
        trampoline::jump_target(&jump, site.jump_address).is_some_and(|target| {
            Some(target) == self.trampoline(function, index) || is_thunk(target) == Some(true)
        })
    }

    /// Returns the link-time address of the trampoline for one of a function's sites.
    pub fn trampoline(&self, function: &PlannedFunction<H>, index: usize) -> Option<u64> {
        Some(self.area?.wrapping_add(function.trampolines[index]).wrapping_sub(self.bias))
    }

    /// Patches a function to lead to the link-time address that `target` gives for the index of a
    /// site. It returns false if the function has no site that is safe now, or no target.
    pub fn divert(
        &self,
        function: &PlannedFunction<H>,
        is_idle: bool,
        target: impl FnOnce(usize) -> Result<Option<u64>>,
    ) -> Result<bool> {
        let changes = self.changes(function)?;
        let is_safe = |site: &Site| is_idle || !site.needs_idle_code;
        let index = changes.patched_site.or_else(|| function.sites.iter().position(is_safe));
        let Some(index) = index.filter(|_| !changes.has_breakpoint && !changes.is_foreign) else {
            return Ok(false);
        };
        let site = &function.sites[index];
        let Some(jump) = target(index)?.and_then(|target| trampoline::jump(site, target)) else {
            return Ok(false);
        };
        let found = self.read(site.jump_address, jump.len())?;
        if site.short_jump().is_some() {
            let is_original = self.plan.padding.contains(&(site.jump_address, found.clone()));
            ensure!(
                is_original || self.has_own_jump(function, index),
                "another tool has patched its code"
            );
        }
        if found != jump {
            self.write(site.jump_address, &jump)?;
        }
        if let (Some(short_jump), None) = (site.short_jump(), changes.patched_site) {
            self.write(site.address, &short_jump)?;
        }
        Ok(true)
    }

    /// Puts the original code back. A jump in padding stays if a thread may be about to take it.
    pub fn restore(&self, pid: Pid) -> Result<()> {
        let mut jumps = Vec::new();
        for function in &self.plan.functions {
            if let Some(index) = self.changes(function)?.patched_site {
                let (site, patch) = (&function.sites[index], written(&function.sites[index]));
                let original = &site.code
                    [(patch.start - site.entry) as usize..(patch.end - site.entry) as usize];
                self.write(patch.start, original)?;
            }
            let in_padding = (0..function.sites.len())
                .filter(|&index| function.sites[index].short_jump().is_some());
            let in_padding = in_padding.filter(|&index| self.has_own_jump(function, index));
            jumps.extend(in_padding.map(|index| function.sites[index].jump_address));
        }
        let addresses: Vec<_> =
            jumps.iter().map(|address| address.wrapping_add(self.bias)).collect();
        if !jumps.is_empty() && quiescence::wait(pid, self.memory, &addresses) {
            for (address, original) in
                self.plan.padding.iter().filter(|(address, _)| jumps.contains(address))
            {
                self.write(*address, original)?;
            }
        }
        Ok(())
    }
}

/// Returns the addresses in the function's own code that a patch changes.
fn written(site: &Site) -> std::ops::Range<u64> {
    match site.short_jump() {
        Some(jump) => site.address..site.address + jump.len() as u64,
        None => site.jump_address..site.jump_address + JUMP_BYTES,
    }
}
