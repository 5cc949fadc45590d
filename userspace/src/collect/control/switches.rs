//! Measures what sonde adds to a context switch. Interrupts are off there, so no sample can see it.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::instrumenter::Instrumenter;
use super::live_target::LiveTarget;
use crate::kernel::perf::Subject;
use crate::kernel::system::own_thread;

const ROUNDS: usize = 7;
const SWITCHES: u32 = 200;

/// Has two threads take turns with all that a target's threads have, and then with none of it. That
/// takes sonde's programs off the scheduler's tracepoints for good.
pub fn added_ns(live: &mut LiveTarget, instrumenters: &mut [Box<dyn Instrumenter>]) -> Result<u64> {
    let (ready, equipped) = (std::sync::mpsc::sync_channel(1), std::sync::mpsc::sync_channel(1));
    let traced = thread::Builder::new().spawn(move || {
        ready.0.send(own_thread())?;
        equipped.1.recv()?;
        switch_ns()
    })?;
    let own = ready.1.recv()?;
    instrumenters.iter_mut().try_for_each(|each| each.watch(Subject::Thread(own)))?;
    live.changes.watch(Subject::Thread(own))?;
    let ebpf = live.ebpf().ok();
    let _probes = ebpf.map(|ebpf| ebpf.uprobes.imitate_families(own)).transpose()?;
    equipped.0.send(())?;
    let traced_ns = traced.join().ok().context("a thread has failed")??;
    ebpf.inspect(|ebpf| ebpf.programs.detach_from(&["sched_switch", "sched_wakeup"]));
    let plain = thread::Builder::new().spawn(switch_ns)?;
    Ok(traced_ns.saturating_sub(plain.join().ok().context("a thread has failed")??))
}

/// Gives the time of one switch between this thread and a new one, as the median of a few rounds.
fn switch_ns() -> Result<u64> {
    let mut here = CpuSet::new();
    here.set(sched_getcpu());
    sched_setaffinity(None, &here)?;
    let barrier = Barrier::new(2);
    // The second thread to arrive wakes the first and runs on, so each meeting is one switch.
    let meet = || {
        let start = Instant::now();
        for _ in 0..SWITCHES {
            barrier.wait();
        }
        (start.elapsed() / SWITCHES).as_nanos() as u64
    };
    let mut rounds = thread::scope(|scope| {
        let all = || [(); ROUNDS].map(|()| meet());
        thread::Builder::new().spawn_scoped(scope, all).map(|_| all())
    })?;
    rounds.sort_unstable();
    Ok(rounds[ROUNDS / 2])
}
