//! Takes a library's patches out once no living collector uses them.

use anyhow::{Result, ensure};
use sonde_common::task::Pid;

use crate::kernel::memory::{self, Memory};
use crate::target::agent::loading::Agent;
use crate::target::agent::locks;
use crate::target::agent::patches::Patches;
use crate::target::agent::plan::{Plan, PlannedFunction};
use crate::target::agent::slot::SharedFile;

/// Puts the original code back, unless another recording counts in the process. The caller must
/// have the library's lock.
pub fn restore_if_unused(pid: Pid, memory: &Memory, plan: &Plan, bias: u64) -> Result<()> {
    // The patches of another version's agent are not recognised below, so they stay.
    let agent = Agent::find(pid, memory).unwrap_or(None);
    let shared = agent.as_ref().filter(|agent| agent.header().is_some()).map(Agent::shared_file);
    if let Some(Ok(file)) = shared
        && SharedFile::new(file)?.is_in_use()
    {
        return Ok(());
    }
    ensure!(memory::writes_are_atomic(), "this machine cannot patch running code safely");
    Patches { memory, plan, bias, area: agent.and_then(|agent| agent.area(plan, bias)) }
        .restore(pid)
}

/// Takes out the patches that no living collector uses, and returns the functions that still differ
/// from the file by more than a breakpoint. Those must not be probed.
pub fn patched_functions(pid: Pid, plan: &Plan, bias: u64) -> Vec<&PlannedFunction> {
    let Ok(memory) = Memory::open_to_write(pid) else { return Vec::new() };
    let patched = || {
        let patches = Patches { memory: &memory, plan, bias, area: None };
        plan.functions.iter().filter(|function| patches.is_changed(function)).collect::<Vec<_>>()
    };
    if patched().is_empty() {
        return Vec::new();
    }
    if let Some(_lock) = memory.try_lock(locks::library(plan, bias)) {
        let _ = restore_if_unused(pid, &memory, plan, bias);
    }
    patched()
}
