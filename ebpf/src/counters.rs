//! Reads each CPU's counters when a thread of the target comes or goes, and credits the thread.

use aya_ebpf::macros::{btf_tracepoint, map};
use aya_ebpf::maps::{HashMap, PerCpuArray, PerfEventArray};
use aya_ebpf::programs::BtfTracePointContext;
use bytemuck::Zeroable;
use sonde_common::counters::{CounterTotals, Key, MAX_EVENTS, Reading, counter_slot};
use sonde_common::loss::Loss;
use sonde_common::sample::{EventKind, ThreadState};
use sonde_common::task::Pid;

use crate::helpers::{cpu, current_task, now_ns, read_count, read_count_and_times};
use crate::maps::{Entries, OwnEntries, growing};
use crate::scheduler::TASK_DEAD;
use crate::state::{OrLose, config};
use crate::{events, tasks};

#[map]
static COUNTERS: PerfEventArray<u32> = PerfEventArray::new(0);

#[map]
static COUNTER_SUMS: HashMap<Key, CounterTotals> = growing();

/// One thread's turn on a CPU. What the counters have counted `since` those readings is the
/// `owner`'s.
#[repr(C)]
struct Turn {
    owner: Key,
    /// How long the owner waited for the CPU.
    queued_ns: u64,
    since_ns: u64,
    since: [Reading; MAX_EVENTS],
}

#[map]
static COUNTER_TURNS: PerCpuArray<Turn> = PerCpuArray::with_max_entries(1, 0);

/// The time at which each thread lost its CPU to another of the target's, while it could have gone
/// on. It is 0 once the thread has run again.
#[map]
static DISPLACED: HashMap<Pid, u64> = growing();

#[btf_tracepoint(function = "sched_switch")]
pub fn turn_ended(context: BtfTracePointContext) {
    // SAFETY: this is the program's only reference to the turn.
    let Some(turn) = (unsafe { turn() }) else { return };
    let (leaving, queued_ns) = (turn.owner.thread, core::mem::take(&mut turn.queued_ns));
    // SAFETY: a program hands over only once.
    let sums = unsafe { hand_over(turn, context.arg(2)) };
    let (coming, task_state) = (turn.owner.thread, context.arg::<u32>(3));
    if coming.0 != 0 {
        if let Some(since_ns) = DISPLACED.entry(&coming).filter(|since_ns| since_ns.get() != 0) {
            turn.queued_ns = turn.since_ns.saturating_sub(since_ns.get());
            since_ns.set(0);
        }
        // The first argument says whether the leaving thread was preempted. The state 0 is running.
        if leaving.0 != 0
            && (context.arg::<u8>(0) != 0 || task_state == 0)
            && let Some(since_ns) = DISPLACED.entry_or(&leaving, &0)
        {
            since_ns.set(turn.since_ns);
        }
    }
    if task_state & TASK_DEAD != 0 {
        let _ = DISPLACED.remove(tasks::current_thread());
    }
    if let Some(sums) = sums {
        sums.queued_ns += queued_ns;
        sums.turns += 1;
        if config!(samples_switches) != 0 {
            events::count(EventKind::SWITCH, ThreadState::KERNEL);
        }
    }
}

/// # Safety
///
/// The program must have no other reference to this CPU's turn.
#[inline(always)]
unsafe fn turn() -> Option<&'static mut Turn> {
    // SAFETY: the entry is this CPU's. Interrupts are off at a switch, and neither a switch nor
    // another perf event's program can come in the middle of a perf event's.
    COUNTER_TURNS.get_ptr_mut(0).map(|turn| unsafe { &mut *turn })
}

/// Credits the running thread with its turn so far, since it may keep its CPU for ever.
#[inline(always)]
pub fn settle_turn() {
    // SAFETY: the caller is a perf event's program, which takes no other reference to the turn.
    if let Some(turn) = unsafe { turn() }.filter(|_| config!(counts_turns) != 0) {
        // SAFETY: a program hands over only once.
        unsafe { hand_over(turn, current_task()) };
    }
}

/// Starts the running thread's turn, unless that has been done. Some kernels run no program at a
/// switch from certain tasks, and the thread would have no counts until its next clock sample.
#[inline(always)]
pub fn ensure_turn() {
    // SAFETY: the caller is a perf event's program, which takes no other reference to the turn.
    let turn = unsafe { turn() };
    if let Some(turn) = turn.filter(|turn| turn.owner.thread != tasks::current_thread()) {
        // SAFETY: a program hands over only once.
        unsafe { hand_over(turn, current_task()) };
    }
}

/// Ends the turn of the thread that was on this CPU, starts that of `task`, and returns the sums of
/// the former.
///
/// # Safety
///
/// The program must have no other reference into `COUNTER_SUMS`.
#[inline(always)]
unsafe fn hand_over(turn: &mut Turn, task: u64) -> Option<&'static mut CounterTotals> {
    let cpu = cpu();
    let next = tasks::target(task).map(|(process, thread)| Key {
        image: process.image.get(),
        pid: process.pid.get(),
        thread,
        cpu,
    });
    let ended = core::mem::replace(&mut turn.owner, next.unwrap_or(Key::zeroed()));
    let mut sums = None;
    if ended.pid.0 != 0 {
        // SAFETY: the key names this CPU, and the caller has no other reference to the entry.
        sums = unsafe { COUNTER_SUMS.own_entry_or_zeroes(&ended) }.or_lose(Loss::Counters);
    } else if turn.owner.pid.0 == 0 {
        return None;
    }
    let time_ns = now_ns();
    let since_ns = core::mem::replace(&mut turn.since_ns, time_ns);
    if let Some(sums) = &mut sums {
        sums.ran_ns += time_ns - since_ns;
        if sums.first_ns == 0 {
            sums.first_ns = time_ns;
        }
    }
    for counter in 0..(config!(counters) as usize).min(MAX_EVENTS) {
        let Some(now) = read(counter, cpu, time_ns) else { continue };
        let since = core::mem::replace(&mut turn.since[counter], now);
        if let Some(sums) = &mut sums {
            let sum = &mut sums.readings[counter];
            sum.value += now.value.saturating_sub(since.value);
            sum.enabled_ns += now.enabled_ns.saturating_sub(since.enabled_ns);
            sum.running_ns += now.running_ns.saturating_sub(since.running_ns);
        }
    }
    sums
}

#[inline(always)]
fn read(counter: usize, cpu: u32, time_ns: u64) -> Option<Reading> {
    let slot = counter_slot(cpu, counter);
    if counter >= config!(untimed_counters) as usize {
        return read_count_and_times(&COUNTERS, slot);
    }
    Some(Reading { value: read_count(&COUNTERS, slot)?, enabled_ns: time_ns, running_ns: time_ns })
}
