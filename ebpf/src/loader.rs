//! Holds a thread that has just loaded code until the collector has probed it.
//!
//! The probe is where the dynamic loader reports to debuggers, and for counting calls at some earlier places too.

use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use sonde_common::config::State;
use sonde_common::holds::EARLY;
use sonde_common::loss::Loss;
use sonde_common::task::Role;

use crate::arch::Registers;
use crate::helpers::{current_task, field, now_ns, thread_id};
use crate::maps::{fetch_add_u32, swap};
use crate::state::{self, config, cookie, lose, serial};
use crate::{notices, tasks, wait};

#[uprobe(sleepable)]
pub fn loader_reports(context: ProbeContext) {
    let Some(process) = tasks::current().filter(|process| process.role.get() == Role::TARGET)
    else {
        return;
    };
    let memory = field(current_task(), config!(offsets.task_mm));
    let pages: u64 = field(memory, config!(offsets.mm_exec_vm));
    let kind = cookie(&context).unwrap_or(0);
    let before = if kind == EARLY { pages } else { swap(&process.code_pages, pages) };
    if pages < before {
        process.epoch.set(serial());
        fetch_add_u32(&process.unloads, 1);
    }
    let may_hold = state::get(State::NoHolds) | state::get(State::SkipsHolds) == 0;
    if (pages > before || kind != 0) && may_hold {
        // The thread is noted before the time is taken, so the collector sees it before it ends this
        // wait.
        let registers = Registers::of(&context);
        process.held_at.set(registers.ip());
        swap(&process.held_thread, if pages > before { thread_id().into() } else { 0 });
        swap(&process.held_ns, now_ns());
        hold(registers.sp());
        swap(&process.held_thread, 0);
        swap(&process.held_ns, 0);
    }
}

#[inline(always)]
fn hold(stack: u64) {
    let time_ns = now_ns();
    let released = move || state::get(State::CaughtUp) >= time_ns;
    notices::wake_collector();
    if !wait::until(stack, released) {
        state::set(State::NoHolds);
        lose(if state::get(State::Stalled) == 0 { Loss::Hold } else { Loss::Stall });
    }
}
