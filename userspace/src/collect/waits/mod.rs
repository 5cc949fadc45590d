//! The collector of waits. The scheduler's programs time each thread, and credit its waits to the
//! stacks that they have sampled. Others sum the I/O of each file.

mod collector;
mod files;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use anyhow::Result;
use sonde_common::waits::ThreadTimes;

use self::collector::WaitCollector;
use self::files::FileCollector;
use super::aggregate::Collector;
use super::diagnostics::Diagnostics;
use super::sources::ebpf::Ebpf;
use crate::kernel::system::present_cpus;

const ADOPTER: &str = "adopt_threads";

/// `adopts` says that [`adopt_threads`] will be called.
pub(super) fn start(
    ebpf: &Ebpf,
    adopts: bool,
    max_files: u32,
    diagnostics: &Arc<Diagnostics>,
) -> Result<[Box<dyn Collector>; 2]> {
    let programs = &ebpf.programs;
    programs.attach_tracepoint("thread_started", "sched_wakeup_new")?;
    programs.attach_tracepoint("thread_woken", "sched_wakeup")?;
    programs.attach_tracepoint("threads_switched", "sched_switch")?;
    programs.attach_tracepoint("file_caller_ended", "sched_process_exit")?;
    programs.attach_tracepoint("file_call_left", "sys_exit")?;
    programs.attach_tracepoint("file_call_entered", "sys_enter")?;
    if adopts {
        programs.load_iterator(ADOPTER)?;
    }
    let table = |name| programs.map::<u64, ThreadTimes>(name).map(Box::new);
    let (living, ended) = (table("THREAD_TIMES")?, table("ENDED_THREADS")?);
    let files = Box::new(programs.map("FILE_TOTALS")?);
    Ok([
        Box::new(WaitCollector::new(living, ended, present_cpus()?, diagnostics)),
        Box::new(FileCollector::new(files, max_files, diagnostics)),
    ])
}

/// Starts the times of the threads that were there before the recording.
pub(super) fn adopt_threads(ebpf: &Ebpf) -> Result<()> {
    ebpf.programs.each_task::<u8>(ADOPTER).map(drop)
}
