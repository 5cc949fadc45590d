//! Samples events where they happen, so that each is credited to its own function.
//!
//! The programs run at every event or overflow, and take fewer of them the more there are. A record
//! stands for all of its kind on that CPU since the last.

use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::PerCpuArray;
use aya_ebpf::programs::PerfEventContext;
use sonde_common::sample::{EventKind, Events, ThreadState};

use crate::helpers::{now_ns, random};
use crate::samples::{emit_if_room, state_of};
use crate::stack::Reach;
use crate::state::link_cookie;
use crate::{counters, tasks};

/// On average each CPU may sample one kind this often, in bursts of up to this many.
const SAMPLE_EVERY_NS: u64 = 2_000_000;
const BURST: u64 = 32;

const MAX_PERIOD_BITS: u32 = 16;

#[repr(C)]
struct Pace {
    /// The CPU has used its allowance up to this time.
    sampled_until_ns: u64,
    /// This many events have come since the last sample, and the next is due after that many.
    count: u32,
    due: u32,
    /// This is the logarithm of the mean of `due`.
    period_bits: u32,
}

#[map]
static EVENT_PACES: PerCpuArray<Pace> = PerCpuArray::with_max_entries(EventKind::COUNT, 0);

macro_rules! programs {
    ($($program:ident $kind:ident)*) => {$(
        #[perf_event]
        pub fn $program(context: PerfEventContext) -> u32 {
            if tasks::current().is_some() {
                counters::ensure_turn();
                count(EventKind::$kind, state_of(&context));
            }
            0
        }
    )*};
}

programs! {
    fault_event FAULT
    minor_fault_event MINOR_FAULT
    major_fault_event MAJOR_FAULT
}

/// Runs when one of a CPU's counters overflows, which may be in an NMI. The cookie is the counter's
/// index.
#[perf_event]
pub fn overflow_event(context: PerfEventContext) -> u32 {
    if tasks::current().is_some() {
        count(EventKind::overflow(link_cookie(&context) as u32), state_of(&context));
    }
    0
}

/// Counts an event of the running thread, which must be the target's.
#[inline(always)]
pub fn count(kind: EventKind, state: ThreadState) -> Option<()> {
    // SAFETY: the entry is this CPU's and this kind's, and no caller can be preempted.
    let pace = unsafe { &mut *EVENT_PACES.get_ptr_mut(kind.0)? };
    pace.count += 1;
    if pace.count < pace.due {
        return None;
    }
    // A thread always switches in the C library, so only its callers say where the program was.
    let reach = if kind == EventKind::SWITCH { Reach::Near } else { Reach::Nothing };
    emit_if_room(state, reach, Events { kind, count: pace.count })?;

    let time_ns = now_ns();
    let earliest_ns = time_ns.saturating_sub(BURST * SAMPLE_EVERY_NS);
    if pace.sampled_until_ns > time_ns {
        pace.period_bits = (pace.period_bits + 1).min(MAX_PERIOD_BITS);
        pace.sampled_until_ns = time_ns - BURST / 4 * SAMPLE_EVERY_NS;
    } else if pace.sampled_until_ns < earliest_ns {
        pace.period_bits = pace.period_bits.saturating_sub(1);
        pace.sampled_until_ns = earliest_ns;
    }
    pace.sampled_until_ns += SAMPLE_EVERY_NS;
    // The gaps vary, so that they cannot keep step with a pattern in the program.
    (pace.count, pace.due) = (0, random() & ((2 << pace.period_bits.min(MAX_PERIOD_BITS)) - 1));
    Some(())
}
