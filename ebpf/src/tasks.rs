//! Follows the process tree, so that the other programs know whose events count.

use aya_ebpf::helpers::bpf_get_current_pid_tgid;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use sonde_common::config::{ROOT_PID_NAMESPACE, State};
use sonde_common::loss::Loss;
use sonde_common::sample::{Exit, ThreadState};
use sonde_common::shared::Shared;
use sonde_common::task::{Image, Pid, Process, Role};

use crate::helpers::{current_task, field, thread_id, typed_field};
use crate::maps::{Entries, growing};
use crate::notices::wake_collector;
use crate::samples;
use crate::state::{self, config, lose, serial};

#[map]
static PROCESSES: HashMap<Pid, Process> = growing();

/// The kernel's `MAX_PID_NS_LEVEL`.
const MAX_NAMESPACE_DEPTH: u32 = 32;

#[inline(always)]
fn process_id(task: u64) -> u32 {
    task_id(field(task, config!(offsets.task_group_leader)))
}

/// Returns a task's id in the collector's PID namespace, or 0 if it has none there.
#[inline(never)]
fn task_id(task: u64) -> u32 {
    let pid = field(task, config!(offsets.task_thread_pid));
    let depth: u32 = field(pid, config!(offsets.pid_level));
    for level in 0..=depth.min(MAX_NAMESPACE_DEPTH) {
        // A `struct upid`: the number, and the namespace that it is valid in.
        let [number, namespace]: [u64; 2] = field(pid, config!(offsets.pid_numbers) + level * 16);
        if field::<u32>(namespace, config!(offsets.namespace_inum)) == config!(pid_namespace) {
            return number as u32;
        }
    }
    0
}

#[inline(always)]
fn current_process_id() -> Pid {
    Pid(if config!(pid_namespace) == ROOT_PID_NAMESPACE {
        (bpf_get_current_pid_tgid() >> 32) as u32
    } else {
        process_id(current_task())
    })
}

#[inline(always)]
pub fn current_thread() -> Pid {
    Pid(if config!(pid_namespace) == ROOT_PID_NAMESPACE {
        thread_id()
    } else {
        task_id(current_task())
    })
}

/// Returns the running process, if its events count.
#[inline(always)]
pub fn current() -> Option<&'static Shared<Process>> {
    PROCESSES.entry(&current_process_id()).filter(|process| counts(process))
}

/// Tells whether a process's events count now.
#[inline(always)]
pub fn counts(process: &Shared<Process>) -> bool {
    match process.role.get() {
        Role::TARGET => state::get(State::Stopped) == 0,
        Role::COLLECTOR => state::get(State::Calibrating) != 0,
        _ => false,
    }
}

/// Returns a task's process and thread id, if its events count. Here and below, the verifier must know
/// the task's type.
#[inline(always)]
pub fn target(task: u64) -> Option<(&'static Shared<Process>, Pid)> {
    Some((enrolled(task).filter(|process| counts(process))?, thread_of(task)))
}

/// Returns a task's process and thread id if it belongs to the target, even before and after the
/// recording.
#[inline(always)]
pub fn member(task: u64) -> Option<(&'static Shared<Process>, Pid)> {
    let process = enrolled(task).filter(|process| process.role.get() == Role::TARGET)?;
    Some((process, thread_of(task)))
}

/// Returns a task's process if sonde follows it, in whatever role.
#[inline(always)]
pub fn enrolled(task: u64) -> Option<&'static Shared<Process>> {
    let is_root = config!(pid_namespace) == ROOT_PID_NAMESPACE;
    let pid =
        if is_root { typed_field(task, config!(offsets.task_tgid)) } else { process_id(task) };
    PROCESSES.entry(&Pid(pid))
}

#[inline(always)]
pub fn thread_of(task: u64) -> Pid {
    let is_root = config!(pid_namespace) == ROOT_PID_NAMESPACE;
    Pid(if is_root { typed_field(task, config!(offsets.task_pid)) } else { task_id(task) })
}

#[raw_tracepoint]
pub fn sched_process_fork(context: RawTracePointContext) {
    let Some(parent) = PROCESSES.entry(&current_process_id()) else { return };
    let task: u64 = context.arg(1);
    let is_thread = field::<u32>(task, config!(offsets.task_pid))
        != field::<u32>(task, config!(offsets.task_tgid));
    if parent.role.get() == Role::COLLECTOR {
        return;
    }
    if is_thread {
        return wake_collector();
    }
    let pid = Pid(process_id(task));
    let (code_pages, forked_from) = (parent.code_pages.get(), parent.image.get());
    let child =
        Process { code_pages, forked_from, ..Process::new(pid, Image(serial()), Role::TARGET) };
    if PROCESSES.insert(pid, child, 0).is_err() {
        lose(Loss::Process);
    }
    wake_collector();
    if config!(debug) != 0 {
        debug!(&context, "process {} forks {}", parent.pid.get().0, pid.0);
    }
}

#[raw_tracepoint]
pub fn sched_process_exec(context: RawTracePointContext) {
    let Some(process) = PROCESSES.entry(&current_process_id()) else { return };
    process.set(Process::new(process.pid.get(), Image(serial()), process.role.get()));
    wake_collector();
    if config!(debug) != 0 {
        debug!(&context, "process {} becomes image {}", process.pid.get().0, process.image.get().0);
    }
}

#[raw_tracepoint]
pub fn sched_process_exit(_: RawTracePointContext) {
    let Some(process) = PROCESSES.entry(&current_process_id()) else { return };
    let signal = field(current_task(), config!(offsets.task_signal));
    if field::<u32>(signal, config!(offsets.signal_live)) == 0 {
        if process.role.get() == Role::COLLECTOR {
            state::set(State::NoHolds);
        }
        if config!(follows_memory) != 0 {
            let peak_resident_pages = field(signal, config!(offsets.signal_peak_rss));
            samples::emit(ThreadState::KERNEL, Exit { peak_resident_pages });
        }
        let _ = PROCESSES.remove(process.pid.get());
        wake_collector();
    }
}
