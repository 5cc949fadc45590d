//! Gives a process entry probes for what the agent cannot count there.

use anyhow::{Context, Result, anyhow, ensure};
use sonde_common::task::Pid;

use super::copies::Copy;
use super::functions::{Binary, Functions, Part};
use super::probes::Probes;
use crate::collect::control::LiveTarget;
use crate::kernel::proc;
use crate::profile::calls::Shortfall;
use crate::target::agent::counting::patching::{Wanted, inspect, needs_idle_code};

pub struct Services<'a> {
    pub live: &'a mut LiveTarget,
    pub functions: &'a mut Functions,
    pub probes: &'a mut Probes,
}

/// Gives a running process probes for the functions that it cannot have patched. The result is `None` if nothing
/// is left to patch.
pub fn prepare(
    Services { live, functions, probes }: &mut Services,
    pid: Pid,
    copy: &Copy,
    is_idle: bool,
) -> Result<Option<Wanted>> {
    let Copy { binary, bias, .. } = copy;
    let key = |part| (binary.module.id, part);
    if probes.are_in(pid, key(Part::Patchable)) {
        return Ok(None);
    }
    let plan = binary.plan.clone().map_err(|reason| anyhow!(reason))?;
    if !is_idle {
        let found = inspect(pid, &plan, *bias, usize::MAX)?;
        // A loader has the probes that hold its process.
        let is_holder = live.early_holds.contains_key(&binary.module.id);
        ensure!(!found.has_breakpoint || is_holder, "a function has a probe or a breakpoint");
        if !found.has_idle_patches && live.ebpf().is_err() {
            functions.fall_short(binary.part(Part::Rest), Shortfall::Unpatchable);
        } else if !found.has_idle_patches {
            let outcome = probes.give(live, functions, (binary, Part::Rest), Some(pid));
            live.diagnostics.tolerate(outcome);
        }
    }
    let has_probes = probes.are_in(pid, key(Part::Rest));
    if !has_probes {
        functions.fall_short(binary.unplanned(), Shortfall::Unpatchable);
    }
    let is_left = plan.functions().any(|patches| !has_probes || !needs_idle_code(patches));
    Ok(is_left.then_some(Wanted { plan, bias: *bias, is_idle, has_probes }))
}

pub fn fall_back(
    Services { live, functions, probes }: &mut Services,
    pid: Pid,
    binary: &Binary,
    reason: &str,
) {
    let Some(name) = proc::name(pid).filter(|_| !proc::is_exiting(pid)) else { return };
    if let Err(error) = live.ebpf() {
        live.diagnostics
            .note(format!("the calls in {name} are not counted: {reason}, and {error}"));
        return functions.fall_short(binary.numbers.clone(), Shortfall::Unprobed);
    }
    live.diagnostics.note(format!("the calls in {name} are counted by entry probes: {reason}"));
    for part in [Part::Patchable, Part::Rest] {
        let outcome = probes.give(live, functions, (binary, part), Some(pid));
        live.diagnostics
            .tolerate(outcome.with_context(|| format!("cannot count the calls in {name}")));
    }
}
