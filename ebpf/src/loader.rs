//! Holds a thread that has just loaded code until the collector has probed it.
//!
//! The thread waits inside this program, where the dynamic loader reports to debuggers. It gets no
//! signal and no tracer, so neither it nor its parent can tell, and the wait ends by itself if the
//! collector dies.

use core::ops::ControlFlow;

use aya_ebpf::macros::{map, uprobe};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::ProbeContext;
use sonde_common::config::State;
use sonde_common::event::{HOLD_LIMIT_NS, Hold};
use sonde_common::loss::Loss;
use sonde_common::task::{Pid, Role};

use crate::arch::Registers;
use crate::helpers::{MAX_ROUNDS, current_task, field, give_way, now_ns, repeat};
use crate::state::{self, config, lose, serial};
use crate::tasks;

#[map]
static HOLDS: RingBuf = RingBuf::with_byte_size(256 << 10, 0);

/// Giving way takes a lock that the collector needs for each probe, so it must be rare.
const GIVE_WAY_EVERY_NS: u64 = 200_000;

/// Even at 25 ns a round, this many runs of the longest loop outlast [`HOLD_LIMIT_NS`].
const LOOPS: u32 = (HOLD_LIMIT_NS / 25 / MAX_ROUNDS as u64) as u32 + 1;

#[uprobe(sleepable)]
pub fn loader_reports(context: ProbeContext) {
    let Some(process) = tasks::current().filter(|process| process.role == Role::TARGET) else {
        return;
    };
    let memory = field(current_task(), config!(offsets.task_mm));
    let pages: u64 = field(memory, config!(offsets.mm_exec_vm));
    let before = core::mem::replace(&mut process.code_pages, pages);
    if pages < before {
        process.epoch = serial();
    } else if pages > before && state::get(State::NoHolds) == 0 {
        hold(process.pid, Registers::of(&context).sp());
    }
}

#[inline(always)]
fn hold(pid: Pid, stack: u64) {
    let time_ns = now_ns();
    let released = move || state::get(State::CaughtUp) >= time_ns;
    let is_over =
        move || released() || state::get(State::NoHolds) != 0 || now_ns() - time_ns > HOLD_LIMIT_NS;
    if HOLDS.output::<Hold>(Hold { time_ns, pid, reserved: 0 }, 0).is_ok() {
        let mut gave_way_ns = 0;
        repeat(LOOPS, |_| {
            repeat(MAX_ROUNDS, |_| {
                if is_over() {
                    return ControlFlow::Break(());
                }
                if now_ns() - gave_way_ns > GIVE_WAY_EVERY_NS {
                    give_way(stack);
                    gave_way_ns = now_ns();
                }
                ControlFlow::Continue(())
            });
            ControlFlow::Continue(())
        });
    }
    if !released() {
        state::set(State::NoHolds);
        lose(Loss::Hold);
    }
}
