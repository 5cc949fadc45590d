//! Tells the other measurements where the agent patches an MPI library.

use std::sync::Arc;

use sonde_common::task::Pid;

use crate::arch::patch::Site;
use crate::collect::mpi::library::Library;
use crate::target::agent::attachment;
use crate::target::agent::plan::Plan;
use crate::target::modules::Module;

/// Gives the addresses of the functions of `module` that have a patch in any of these processes. Each
/// comes with the bias of its copy. Patches that a killed recording has left are taken out first.
pub fn patched_functions(module: &Arc<Module>, users: &[(Pid, u64)]) -> Vec<u64> {
    let Some(plan) = plan(module) else { return Vec::new() };
    let functions =
        users.iter().flat_map(|&(pid, bias)| attachment::patched_functions(pid, &plan, bias));
    functions.map(|function| function.wanted.code.start).collect()
}

pub fn patch_sites(module: &Arc<Module>) -> Vec<Site> {
    plan(module).map(|plan| plan.sites().cloned().collect()).unwrap_or_default()
}

fn plan(module: &Arc<Module>) -> Option<Plan> {
    let library = Library::recognise(module.elf()?)?;
    Plan::new(module, library.layout(), library.counted()).ok()
}
