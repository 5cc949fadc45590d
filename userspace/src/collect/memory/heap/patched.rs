//! Tells the other measurements where the agent patches an allocator.

use std::sync::Arc;

use sonde_common::task::Pid;

use crate::arch::patch::Site;
use crate::kernel::memory::Memory;
use crate::target::agent::heap::{allocator, entry};
use crate::target::modules::Module;

/// Gives the addresses of the functions of `module` that have a patch in any of these processes. Each
/// comes with the bias of its copy.
pub fn patched_functions(module: &Arc<Module>, users: &[(Pid, u64)]) -> Vec<u64> {
    let Some(Ok(plan)) = allocator::plan(module) else { return Vec::new() };
    let patched = |&(pid, bias): &(Pid, u64)| {
        let memory = Memory::open(pid).ok()?;
        let patches = entry::found_patches(&memory, &plan, bias);
        let changed = plan.functions.iter().filter(|function| patches.is_changed(function));
        Some(changed.map(|function| function.wanted.code.start).collect::<Vec<_>>())
    };
    users.iter().filter_map(patched).flatten().collect()
}

pub fn patch_sites(module: &Arc<Module>) -> Vec<Site> {
    allocator::plan(module)
        .and_then(Result::ok)
        .map(|plan| plan.sites().cloned().collect())
        .unwrap_or_default()
}
