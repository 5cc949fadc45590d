//! Lets a thread wait for the collector, inside a sleepable program.
//!
//! The thread gets no signal and no tracer, so neither it nor its parent can tell, and the wait ends
//! by itself if the collector dies.

use core::ops::ControlFlow;

use sonde_common::config::State;
use sonde_common::holds::HOLD_LIMIT_NS;

use crate::helpers::{MAX_ROUNDS, current_task, field, now_ns, repeat, yield_cpu};
use crate::state::{self, config};

/// Yielding takes a lock that the collector needs for each probe, so it must be rare.
const YIELD_EVERY_NS: u64 = 200_000;

/// Even at 25 ns a round, this many runs of the longest loop outlast [`HOLD_LIMIT_NS`].
const LOOPS: u32 = (HOLD_LIMIT_NS / 25 / MAX_ROUNDS as u64) as u32 + 1;

/// Spins until `is_ready`, and returns false if it gave up. After one wait to the limit, no thread
/// waits again. `stack` is the thread's stack pointer.
#[inline(always)]
pub fn until(stack: u64, is_ready: impl Fn() -> bool + Copy) -> bool {
    if !can_be_preempted() {
        return is_ready();
    }
    let start_ns = now_ns();
    let is_over = move || {
        let is_in_vain = state::get(State::NoHolds) | state::get(State::Stalled) != 0;
        is_ready() || is_in_vain || now_ns() - start_ns > HOLD_LIMIT_NS
    };
    let mut yielded_ns = 0;
    repeat(LOOPS, |_| {
        repeat(MAX_ROUNDS, |_| {
            if is_over() {
                return ControlFlow::Break(());
            }
            if now_ns() - yielded_ns > YIELD_EVERY_NS {
                yield_cpu(stack);
                yielded_ns = now_ns();
            }
            ControlFlow::Continue(())
        });
        if is_over() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let waited_ns = now_ns() - start_ns;
    state::count(State::Waits);
    state::add(State::WaitedNs, waited_ns);
    if waited_ns > HOLD_LIMIT_NS {
        state::set(State::NoHolds);
    }
    is_ready()
}

/// Returns whether the collector can run while this thread spins. A real-time thread would keep its
/// CPU from a collector of a lower priority. So the collector is told to raise its own, which it
/// can unless the thread has the highest.
#[inline(always)]
fn can_be_preempted() -> bool {
    // The kernel counts down from 99, which is no real-time priority, to -1 for a deadline task.
    let priority = 99 - i64::from(field::<i32>(current_task(), config!(offsets.task_prio)));
    state::raise(State::WaiterPriority, priority.max(0) as u64);
    priority < 99
}
