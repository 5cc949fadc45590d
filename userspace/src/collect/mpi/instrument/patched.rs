//! Keeps probes out of the functions that another recording has patched.
//!
//! A uprobe puts back the file's byte when it goes, which could break a patch.

use std::sync::Arc;

use hashbrown::HashSet;

use crate::collect::control::LiveTarget;
use crate::collect::mpi::library::Library;
use crate::target::agent::attachment;
use crate::target::agent::plan::Plan;
use crate::target::modules::Module;

/// Gives the addresses of the functions of `module` that a process of the target has patches in. Patches
/// that a killed recording has left are taken out first. The profile gets a note if any remain.
pub fn patched_functions(live: &LiveTarget, module: &Arc<Module>) -> HashSet<u64> {
    let users = live.processes().living().flat_map(|pid| {
        let binaries =
            live.processes().alive(pid).map(|process| process.binaries()).unwrap_or_default();
        binaries
            .into_iter()
            .filter(|(own, _)| own.id == module.id)
            .map(move |(_, bias)| (pid, bias))
    });
    let users: Vec<_> = users.collect();
    let plan = module.elf().filter(|_| !users.is_empty()).and_then(|elf| {
        let library = Library::recognise(elf, &module.path).ok()??;
        Plan::new(module, library.layout(), library.counted()).ok()
    });
    let Some(plan) = plan else { return HashSet::new() };
    let functions =
        users.into_iter().flat_map(|(pid, bias)| attachment::patched_functions(pid, &plan, bias));
    let patched: HashSet<_> = functions.map(|function| function.wanted.code.start).collect();
    if !patched.is_empty() {
        live.diagnostics.note(format!(
            "{} functions of {} are not probed, so their calls are not counted: another recording or tool has patched them",
            patched.len(),
            module.path.display()
        ));
    }
    patched
}
