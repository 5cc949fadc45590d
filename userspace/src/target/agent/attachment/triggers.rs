//! Gets a thread of the process to the entry stub, where it can load the agent.
//!
//! A trigger is an MPI function that has been patched to call the stub.

use std::time::Instant;

use anyhow::{Result, anyhow};
use hashbrown::HashMap;
use sonde_common::mpi::recipe::OperationKind;

use super::request::Request;
use crate::target::agent::patches::Patches;
use crate::target::agent::plan::PlannedFunction;
use crate::target::agent::stub::OpenStub;
use crate::target::agent::worker_thread::Control;

/// Where there is no room for a trigger on every function, these come first.
const MOST_CALLED: [&str; 14] = [
    "Finalize",
    "Barrier",
    "Allreduce",
    "Wait",
    "Waitall",
    "Send",
    "Recv",
    "Isend",
    "Irecv",
    "Bcast",
    "Sendrecv",
    "Test",
    "Iprobe",
    "Testany",
];

/// How far the process has come in its use of the library.
pub struct LibraryUse {
    /// No thread can be running the library's code.
    pub is_idle: bool,
    /// The process has made no call that counts.
    pub is_early: bool,
}

/// Patches the triggers, and returns once a thread has come to the stub. The caller gets `stub` even
/// after a failure, since a thread may be waiting in it.
pub fn wait_for_thread<'a>(
    request: &Request,
    control: &Control,
    patches: &Patches<'a>,
    stub: &mut Option<OpenStub<'a>>,
    library: &mut LibraryUse,
) -> Result<()> {
    let plan = &request.plan;
    let entrance = request.entrance.as_ref().map_err(|error| anyhow!("{error}"))?;
    let mut order: Vec<_> = (0..plan.functions.len()).collect();
    order.sort_by_key(|&index| {
        let function = &plan.functions[index];
        let place = MOST_CALLED.iter().position(|&name| name == function.wanted.name);
        (!is_start_up(function), place.unwrap_or(MOST_CALLED.len()))
    });
    let sites = |&index: &usize| {
        let numbered = plan.functions[index].sites.iter().enumerate();
        numbered.map(move |(number, site)| ((index, number), (site, patches.bias)))
    };
    let (keys, sites): (Vec<_>, Vec<_>) = order.iter().flat_map(sites).unzip();
    let thunks: HashMap<_, _> =
        keys.into_iter().zip(entrance.install(patches.memory, &sites)?).collect();
    let stub = stub.insert(entrance.open(patches.memory)?);
    // It returns whether every start-up function that it has tried is now a trigger.
    let arm = |is_idle: bool| {
        // A process that is held has yet to call Init, so no other trigger is needed.
        let is_started = !is_idle && has_world(patches);
        let is_wanted = |function| {
            if is_idle { is_start_up(function) } else { !(is_started && is_start_up(function)) }
        };
        let mut covers_start_up = true;
        for (index, function) in
            plan.functions.iter().enumerate().filter(|(_, each)| is_wanted(each))
        {
            let is_armed = patches.divert(function, is_idle, |site| thunks[&(index, site)])?;
            covers_start_up &= is_armed || !is_start_up(function);
        }
        anyhow::Ok(covers_start_up)
    };
    library.is_idle = library.is_idle && arm(true)?;
    let (start, mut has_all) = (Instant::now(), false);
    loop {
        if !has_all && (!library.is_idle || stub.has_lapsed.get()) {
            arm(false)?;
            (has_all, library.is_idle) = (true, false);
            library.is_early = request.is_new && !has_world(patches);
        }
        control.let_process_resume();
        if stub.has_thread()? && (has_all || !stub.has_lapsed.get()) {
            return Ok(());
        }
        control.back_off(start)?;
    }
}

pub fn has_world(patches: &Patches) -> bool {
    patches.plan.settings.has_world(patches.memory, patches.bias)
}

/// Returns whether a process calls `function` before all the functions that are counted.
pub fn is_start_up(function: &PlannedFunction) -> bool {
    matches!(function.wanted.hook.recipe.kind, OperationKind::Init | OperationKind::FortranInfo)
}
