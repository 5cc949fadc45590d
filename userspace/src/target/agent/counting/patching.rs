//! Puts the patches of one binary into a process, and looks at those that it has.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sonde_common::task::Pid;

use super::doorway::Doorway;
use super::plan::{Patch, Plan};
use super::process::BATCH;
use super::table::Area;
use crate::arch::patch::JUMP_BYTES;
use crate::kernel::memory::Memory;
use crate::target::agent::chain::{self, Chain};

/// A copy of a binary in a process.
#[derive(Clone)]
pub struct Wanted {
    pub plan: Arc<Plan>,
    pub bias: u64,
    /// No thread can have run its code.
    pub is_idle: bool,
    /// The functions that cannot be patched while threads run have probes in this process.
    pub has_probes: bool,
}

/// Gives the numbers of the functions that it could not patch, and of the others.
pub(super) fn patch(
    memory: &Memory,
    doorway: &Doorway,
    wanted: &Wanted,
    area: &Area,
    is_new: bool,
) -> Result<[Vec<u32>; 2]> {
    let is_probed = |patches: &&[Patch]| wanted.has_probes && needs_idle_code(patches);
    let functions: Vec<_> = area.plan.functions().filter(|own| !is_probed(own)).collect();
    let mut numbers = [Vec::new(), Vec::new()];
    let link = |patch: &Patch| patch.link.moved_by(area.start.wrapping_sub(area.bias));
    for batch in functions.chunks(BATCH) {
        let _lock = chain::lock(memory)?;
        doorway.poll()?;
        if is_new
            && wanted.is_idle
            && !doorway.has_lapsed.get()
            && patch_together(memory, area, batch)?
        {
            numbers[1].extend(batch.iter().map(|patches| patches[0].function));
            continue;
        }
        for patches in batch {
            // The entry comes last, so a function that fails has no count at all.
            let mut is_patched = true;
            for patch in patches.iter().rev() {
                let chain = Chain::read(memory, &patch.site, area.bias)?.filter(|_| is_patched);
                let is_idle = wanted.is_idle && !doorway.has_lapsed.get();
                let append = |mut chain: Chain| {
                    chain.is_idle = is_idle;
                    chain.append(link(patch), is_new)
                };
                is_patched = chain.map_or(Ok(false), append)?;
            }
            numbers[usize::from(is_patched)].push(patches[0].function);
        }
    }
    ensure!(!doorway.has_lapsed.get(), "sonde has been kept from running");
    Ok(numbers)
}

/// Patches idle functions all at once, which takes far fewer system calls. It returns false, and does nothing,
/// unless they lie close together in code that nobody has changed.
fn patch_together(memory: &Memory, area: &Area, functions: &[&[Patch]]) -> Result<bool> {
    const MAX_BYTES_EACH: u64 = 2048;
    let patches = || functions.iter().copied().flatten();
    let start = patches().map(|own| own.site.address.min(own.site.jump_address)).min().unwrap_or(0);
    let end = patches()
        .map(|own| own.site.end().max(own.site.jump_address + JUMP_BYTES))
        .max()
        .unwrap_or(0);
    let Some(elf) =
        area.plan.module.elf().filter(|_| end - start <= MAX_BYTES_EACH * functions.len() as u64)
    else {
        return Ok(false);
    };
    let (original, address) = (elf.read(start, end - start), start.wrapping_add(area.bias));
    let Some(mut code) =
        memory.bytes(address, (end - start) as usize).ok().filter(|found| *found == original)
    else {
        return Ok(false);
    };
    for Patch { site, link, .. } in patches() {
        // A site that lends room may have two links.
        if !site.lent().is_empty() {
            return Ok(false);
        }
        let Some(jump) = site.jump_to(link.start.wrapping_add(area.start).wrapping_sub(area.bias))
        else {
            return Ok(false);
        };
        for (place, bytes) in
            [(site.jump_address, &jump[..]), (site.written().start, &site.patch(&jump))]
        {
            code[(place - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        }
    }
    // It is one write, so a collector that is killed leaves no patch without the others that it needs.
    memory
        .write(address, &code)
        .context("the kernel does not let sonde change its code")
        .map(|()| true)
}

pub fn needs_idle_code(patches: &[Patch]) -> bool {
    patches.iter().any(|patch| patch.site.needs_idle_code)
}

/// What a running process has at the sites of a plan.
#[derive(Default)]
pub struct Inspection {
    /// A site that could be patched has a probe or a breakpoint.
    pub has_breakpoint: bool,
    /// Another recording has patched functions that need idle code, so they can be shared and must not be probed.
    pub has_idle_patches: bool,
    /// This recording's or another's patches are in.
    pub has_patches: bool,
}

/// Looks at up to `limit` of the plan's sites.
pub fn inspect(pid: Pid, plan: &Plan, bias: u64, limit: usize) -> Result<Inspection> {
    let (memory, mut found) =
        (Memory::open(pid).context("sonde may not open its memory")?, Inspection::default());
    for Patch { site, .. } in plan.patches.iter().take(limit) {
        if let Some(chain) = Chain::read(&memory, site, bias)? {
            found.has_breakpoint |= chain.has_breakpoint && !site.needs_idle_code;
            found.has_patches |= !chain.is_empty();
            found.has_idle_patches |= site.needs_idle_code && !chain.is_empty();
        }
    }
    Ok(found)
}
