//! Reads each CPU's counters when a thread of the target comes or goes, and credits the thread.

use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::{HashMap, PerCpuArray, PerfEventArray};
use aya_ebpf::programs::RawTracePointContext;
use bytemuck::Zeroable;
use sonde_common::counters::{CounterTotals, Key, MAX_EVENTS, Reading};
use sonde_common::loss::Loss;
use sonde_common::task::Pid;

use crate::helpers::{cpu, current_task, now_ns, read_count, read_count_and_times};
use crate::maps::{Entries, OwnEntries, growing};
use crate::state::{OrLose, config};
use crate::tasks;

/// Defines a map for each event, since aya gives such a map no more than one slot for each CPU.
macro_rules! events {
    ($($index:literal $name:ident)*) => {
        $(
            #[map]
            static $name: PerfEventArray<u32> = PerfEventArray::new(0);
        )*

        #[inline(always)]
        fn read(event: usize, cpu: u32) -> Option<Reading> {
            const { assert!([$($index),*].len() == MAX_EVENTS) };
            match event {
                $($index => read_counter(&$name, cpu),)*
                _ => None,
            }
        }
    };
}

events! {
    0 EVENT_0 1 EVENT_1 2 EVENT_2 3 EVENT_3 4 EVENT_4 5 EVENT_5
    6 EVENT_6 7 EVENT_7 8 EVENT_8 9 EVENT_9 10 EVENT_10 11 EVENT_11
    12 EVENT_12 13 EVENT_13 14 EVENT_14 15 EVENT_15 16 EVENT_16 17 EVENT_17
    18 EVENT_18 19 EVENT_19 20 EVENT_20 21 EVENT_21 22 EVENT_22 23 EVENT_23
}

#[inline(always)]
fn read_counter(events: &PerfEventArray<u32>, cpu: u32) -> Option<Reading> {
    if config!(counts_only) == 0 {
        return read_count_and_times(events, cpu);
    }
    let (value, time_ns) = (read_count(events, cpu)?, now_ns());
    Some(Reading { value, enabled_ns: time_ns, running_ns: time_ns })
}

#[map]
static COUNTER_SUMS: HashMap<Key, CounterTotals> = growing();

/// One thread's turn on a CPU. What the counters have counted `since` those readings is the
/// `owner`'s.
#[repr(C)]
struct Turn {
    owner: Key,
    /// How long the owner waited for the CPU.
    queued_ns: u64,
    since: [Reading; MAX_EVENTS],
}

#[map]
static COUNTER_TURNS: PerCpuArray<Turn> = PerCpuArray::with_max_entries(1, 0);

/// The time at which each thread lost its CPU to another of the target's, while it could have gone
/// on.
#[map]
static DISPLACED: HashMap<Pid, u64> = growing();

#[raw_tracepoint]
pub fn sched_switch(context: RawTracePointContext) {
    // SAFETY: this is the program's only reference to the turn.
    let (start_ns, Some(turn)) = (now_ns(), unsafe { turn() }) else { return };
    let (leaving, queued_ns) = (turn.owner.thread, core::mem::take(&mut turn.queued_ns));
    // SAFETY: a program hands over only once.
    let sums = unsafe { hand_over(turn, context.arg(2)) };
    let coming = turn.owner.thread;
    if coming.0 != 0 {
        if let Some(since_ns) = DISPLACED.entry(&coming) {
            turn.queued_ns = start_ns.saturating_sub(since_ns.get());
            let _ = DISPLACED.remove(coming);
        }
        // The arguments say whether the leaving thread was preempted, and give its state, of which
        // 0 is running.
        let could_go_on = context.arg::<u8>(0) != 0 || context.arg::<u32>(3) == 0;
        if leaving.0 != 0 && could_go_on {
            let _ = DISPLACED.insert(leaving, start_ns, 0);
        }
    }
    if let Some(sums) = sums {
        sums.queued_ns += queued_ns;
        sums.turns += 1;
        sums.reading_ns += now_ns() - start_ns;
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

/// Gives a clock sample what the running thread has counted on this CPU since its last.
#[inline(always)]
pub fn since_last_sample(counts: &mut [u64; MAX_EVENTS]) {
    *counts = [0; MAX_EVENTS];
    if config!(events) == 0 {
        return;
    }
    // SAFETY: a clock sample's program takes no other reference to the turn.
    let Some(turn) = (unsafe { turn() }) else { return };
    // SAFETY: a program hands over only once.
    let Some(sums) = (unsafe { hand_over(turn, current_task()) }) else { return };
    for (event, count) in counts.iter_mut().enumerate() {
        let value = sums.readings[event].value;
        *count = value.wrapping_sub(core::mem::replace(&mut sums.sampled[event], value));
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
    if let Some(sums) = sums.as_mut().filter(|sums| sums.first_ns == 0) {
        sums.first_ns = now_ns();
    }
    for event in 0..(config!(events) as usize).min(MAX_EVENTS) {
        let Some(now) = read(event, cpu) else {
            continue;
        };
        let since = core::mem::replace(&mut turn.since[event], now);
        if let Some(sums) = &mut sums {
            let sum = &mut sums.readings[event];
            sum.value += now.value.saturating_sub(since.value);
            sum.enabled_ns += now.enabled_ns.saturating_sub(since.enabled_ns);
            sum.running_ns += now.running_ns.saturating_sub(since.running_ns);
        }
    }
    sums
}
