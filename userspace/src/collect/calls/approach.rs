//! Chooses the instructions at which a thread of a process is to map the memory for counting calls.

use std::time::Duration;

use anyhow::{Context, Result};
use sonde_common::task::Pid;

use crate::arch::{Registers, ahead};
use crate::collect::control::LiveTarget;
use crate::kernel::proc;
use crate::target::agent::counting::doorway::Trigger;
use crate::target::agent::counting::entry::Approach;
use crate::target::agent::counting::patching::{Wanted, needs_idle_code};
use crate::target::processes::{ModuleAddress, TrackedProcess};

/// There is seldom room for more triggers than this.
const MAX_ENTRIES: usize = 12;

/// Threads that run are looked at up to this often. Their registers are saved at each tick of the scheduler.
const LOOKS: usize = 24;
const PAUSE: Duration = Duration::from_millis(4);

/// A thread of the process is held at `address`.
pub fn held(process: &TrackedProcess, address: u64) -> Result<Approach> {
    let triggers = after(process, address, true).filter(|&(_, has_all)| has_all);
    Ok(Approach::Held(triggers.context("its loader has no place for a patch")?.0))
}

pub fn running(
    live: &LiveTarget,
    pid: Pid,
    process: &TrackedProcess,
    wanted: &[Wanted],
) -> Result<Approach> {
    let functions =
        wanted.iter().flat_map(|own| own.plan.functions().map(move |patches| (own, patches)));
    let entries =
        functions.filter(|(_, patches)| !needs_idle_code(patches)).map(|(own, patches)| Trigger {
            site: patches[0].site.clone(),
            module: own.plan.module.clone(),
            bias: own.bias,
        });
    // Those that another recording has patched while they were idle are no triggers.
    let shares_others = |own: &Wanted| !own.has_probes && own.plan.functions().any(needs_idle_code);
    let few = Some(entries.clone().take(MAX_ENTRIES + 1).collect::<Vec<_>>())
        .filter(|all| all.len() <= MAX_ENTRIES && !wanted.iter().any(shares_others));

    let (mut ahead, mut sleepers) = (Vec::<Trigger>::new(), Vec::new());
    let mut are_all_caught = proc::status(pid).is_some_and(|status| !status.handles_signals);
    let mut running = Vec::new();
    for thread in proc::threads(pid) {
        let address = proc::sleeping_at(thread).map(|(_, address)| address);
        let (triggers, has_all) =
            address.and_then(|address| after(process, address, false)).unwrap_or_default();
        are_all_caught &= has_all;
        ahead.extend(triggers);
        sleepers.extend(address.map(|address| (thread, address)));
        running.extend(address.is_none().then_some(thread));
    }
    let before = ahead.len();
    for look in (0..LOOKS).take_while(|_| !running.is_empty()) {
        let all = live.source.registers(&running)?;
        let own = all.iter().filter(|saved| running.contains(&saved.thread));
        for address in
            own.filter_map(|saved| Registers::of_sample(&saved.registers).get(Registers::IP))
        {
            ahead.extend(after(process, address, false).unwrap_or_default().0);
            // A function that is running is likely to be called again.
            let function = process
                .code_at(address, u64::MAX)
                .and_then(|code| Some((code.module, code.module.function(code.address)?)));
            let is_in_it = |own: &Trigger| {
                function.as_ref().is_some_and(|(module, code)| {
                    own.module == **module && code.contains(&own.site.address)
                })
            };
            ahead.extend(entries.clone().find(is_in_it));
        }
        // Without perf events, nothing tells where a running thread is.
        if few.is_some() || look > 0 && ahead.len() > before || look > LOOKS / 3 && all.is_empty() {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    // The triggers of running threads come first, since there may be no room for all.
    let mut seen = hashbrown::HashSet::new();
    ahead.rotate_left(before);
    ahead.retain(|own| seen.insert(own.site.address.wrapping_add(own.bias)));
    Ok(Approach::Running { entries: few, ahead, sleepers: are_all_caught.then_some(sleepers) })
}

/// Finds the triggers that a thread at `address` comes to next, and tells whether it is sure to pass one.
fn after(process: &TrackedProcess, address: u64, is_held: bool) -> Option<(Vec<Trigger>, bool)> {
    let ModuleAddress { module, address: own } = process.code_at(address, u64::MAX)?;
    // Just anywhere, a goroutine may have no stack to spare, and a restartable sequence must not be left.
    let is_delicate = |name| module.elf().is_some_and(|elf| elf.section_range(name).is_some());
    let is_safe =
        is_held || !module.is_sonde() && ![".gopclntab", "__rseq_cs"].into_iter().any(is_delicate);
    let (sites, has_all) = ahead::sites(module.elf().filter(|_| is_safe)?, own, is_held);
    let trigger = |site| Trigger { site, module: module.clone(), bias: address.wrapping_sub(own) };
    Some((sites.into_iter().map(trigger).collect(), has_all))
}
