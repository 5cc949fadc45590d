//! The samples as a person wants to read them: a runtime's internals are folded into the call that
//! has entered it, and the launcher is left out.
//!
//! The result is a profile of its own, for the tables by function, line and data object. Its processes,
//! threads, functions and objects keep their ids.

mod stacks;

use hashbrown::{HashMap, HashSet};

use self::stacks::Folder;
use super::runtime::{Runtime, is_launcher};
use crate::profile::memory::{Memory, ObjectKind};
use crate::profile::stack::Stack;
use crate::profile::{Id, Process, Profile};

pub fn fold(whole: &Profile) -> Profile {
    let mut profile = Profile {
        runs: whole.runs.clone(),
        processes: whole.processes.clone(),
        threads: whole.threads.clone(),
        calls: whole.calls.clone(),
        cpu: whole.cpu.clone(),
        memory: whole.memory.clone(),
        counters: whole.counters.clone(),
        waits: whole.waits.clone(),
        ..Profile::default()
    };
    let job = job_processes(whole);
    let is_of_job = |thread| job.contains(&whole.threads[thread].process);
    profile.cpu.samples.retain(|(sample, _)| is_of_job(sample.thread));
    profile.waits.places.retain(|(wait, _)| is_of_job(wait.thread));
    profile.memory.accesses.retain(|(access, _)| is_of_job(access.thread));
    profile.only = Some(job);

    let mut folder = Folder::new(whole);
    let folded = folder.fold(&whole.stacks);
    let fold = |stack: &mut Option<Id<Stack>>| {
        let own = stack.map(|id| folded[id.index()]).unwrap_or_default();
        *stack = own.stack;
        own.runtime().filter(|&runtime| runtime != Runtime::System)
    };
    for (sample, _) in &mut profile.cpu.samples {
        fold(&mut sample.kernel_stack);
        if fold(&mut sample.stack).is_some() {
            (sample.in_kernel, sample.kernel_stack) = (false, None);
        }
    }
    for (wait, _) in &mut profile.waits.places {
        fold(&mut wait.stack);
    }
    for (touch, _) in &mut profile.memory.first_touches {
        fold(&mut touch.stack);
    }
    name_after_runtimes(&mut profile.memory, &folder);
    for object in profile.memory.objects.iter_mut() {
        if fold(&mut object.allocated_at).is_some() {
            object.name = None;
        }
    }
    let accesses = profile.memory.accesses.iter_mut().map(|(access, _)| &mut access.location);
    for location in accesses.chain(profile.counters.by_location.iter_mut().map(|(at, _)| at)) {
        *location = folder.fold_alone(*location);
    }
    (profile.code, profile.stacks) = folder.finish();
    profile
}

/// A launcher stays if the report has nothing else.
fn job_processes(profile: &Profile) -> HashSet<Id<Process>> {
    let ranks: HashSet<_> = profile.mpi.ranks.iter().map(|rank| rank.process).collect();
    let shown = || profile.processes.with_ids().map(|(id, _)| id).filter(|&id| profile.shows(id));
    let is_job =
        |id: &Id<Process>| ranks.contains(id) || !is_launcher(&profile.processes[*id].name);
    Some(shown().filter(is_job).collect::<HashSet<_>>())
        .filter(|job| !job.is_empty())
        .unwrap_or_else(|| shown().collect())
}

/// Finds the runtimes' own objects among those whose allocation was not seen. A program's buffer may be
/// touched by MPI alone too, so that tells only for a mapped file.
fn name_after_runtimes(memory: &mut Memory, folder: &Folder) {
    let mut users = HashMap::new();
    for (access, _) in &memory.accesses {
        let runtime = folder.parallel_runtime(access.location);
        let (any, is_alone) = users.entry(access.object).or_insert((None, true));
        (*any, *is_alone) = (runtime.or(*any), *is_alone && runtime.is_some());
    }
    for (id, (user, is_alone)) in users {
        let object = &mut memory.objects[id];
        let name = object.name.as_deref().unwrap_or_default().trim_start_matches('[');
        let owner = match object.kind {
            ObjectKind::Shared | ObjectKind::File if is_alone => user,
            ObjectKind::Global if Runtime::has_inner_name(name) => {
                user.or(Runtime::of_binary(name))
            }
            ObjectKind::Global => Runtime::of_binary(name).filter(|&own| own != Runtime::System),
            _ => None,
        };
        if let Some(runtime) = owner.filter(|_| object.allocated_at.is_none()) {
            object.name = Some(runtime.name().into());
        }
    }
}
