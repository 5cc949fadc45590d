//! Hands the start of a call to the accounting, once for each recording.

use core::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Zeroable;
use sonde_common::agent::SLOTS;
use sonde_common::loss::Loss;
use sonde_common::mpi::accounting::{self, Host, callers};
use sonde_common::mpi::recipe::OperationKind;
use sonde_common::mpi::{Call, SiteKey};

use crate::arch::{self, Caller, PAGE_BYTES};
use crate::frame::{Frame, Running};
use crate::host::{Agent, generation, open_slots};
use crate::{setup, system};

/// A call this far down the stack from a running one is inside it. Any further, and it is taken to
/// be on the stack of another user-level thread.
const MAX_NESTING_BYTES: u64 = 128 << 10;

/// Deals with the usual call, and says whether the wrapper must see it return. It calls no function,
/// so it need save few registers. `None` if the call needs [`in_general`], and then nothing has changed.
#[inline(always)]
pub fn usually(frame: &mut Frame, caller: Caller) -> Option<bool> {
    let Some((root, header)) = setup::root() else { return Some(false) };
    let open = open_slots(header);
    let slot = open.is_power_of_two().then(|| open.trailing_zeros() as usize)?;
    let generation = generation(header, slot);
    if generation == 0 {
        return Some(false);
    }
    let (agent, kind) = (Agent::known(root, slot)?, frame.function.recipe.kind);
    let (thread, head) = (agent.thread(), agent.slot());
    let is_usual = thread.shared.activity.call.frame == 0
        && accounting::is_counted(&head.process, kind)
        && head.process.unloads == head.remaps
        && head.needs_callers == 0
        && thread.until_measured != 0;
    let call = is_usual.then(|| call(agent, frame, caller, 0, 1))?;
    if kind == OperationKind::Poll {
        let sums = agent.find_near(&call.site).filter(|sums| sums.calls + 1 < sums.next_timed)?;
        accounting::count_another_poll(sums, &mut thread.shared.activity.meter);
    } else {
        let call = Call { start_ns: thread.anchor.time_ns(&head.clock, arch::ticks())?, ..call };
        (frame.slots, frame.thread_pointer) = (0, arch::thread_pointer());
        publish(agent, &call);
        frame.keep(slot, Running { call, agent, generation, entered_ns: 0 });
    }
    thread.until_measured -= 1;
    Some(kind != OperationKind::Poll)
}

/// Whether any recording must see the call return.
#[inline(always)]
pub fn in_general(frame: &mut Frame, caller: Caller) -> bool {
    let Some((root, header)) = setup::root() else { return false };
    (frame.slots, frame.thread_pointer) = (0, arch::thread_pointer());
    for slot in 0..SLOTS {
        let generation = generation(header, slot);
        if generation != 0
            && let Some(running) =
                Agent::of(root, slot).and_then(|agent| begin(agent, frame, caller, generation))
        {
            frame.keep(slot, running);
        }
    }
    frame.slots != 0
}

#[inline(always)]
fn call(agent: Agent, frame: &Frame, caller: Caller, callers: u64, counted: u64) -> Call {
    // In whole words, since a processor is slow to read as one what it has just written in parts.
    let (process, pair) =
        (&agent.slot().process, |low: u32, high: u32| u64::from(low) | u64::from(high) << 32);
    let operation = pair(agent.thread().shared.activity.id, frame.function.operation);
    let site = bytemuck::cast([
        caller.return_address,
        callers,
        pair(process.image.0, process.epoch),
        operation,
    ]);
    Call { frame: caller.frame, start_ns: 0, site, bias: 0, counted }
}

/// Lets the collector see that the thread is in the call.
#[inline(always)]
fn publish(agent: Agent, call: &Call) {
    let shown = &mut agent.thread().shared.activity.call;
    (shown.site, shown.counted, shown.start_ns) = (call.site, call.counted, call.start_ns);
    // The collector takes a frame to mean that the rest is there.
    compiler_fence(Ordering::Release);
    shown.frame = call.frame;
}

/// `None` if this recording is done with the call.
#[inline(always)]
fn begin(agent: Agent, frame: &Frame, caller: Caller, generation: u32) -> Option<Running> {
    let (callers, counted) = prepare(agent, frame, caller)?;
    let thread = agent.thread();
    let entered_ns = if thread.until_measured == 0 { agent.now_ns() } else { 0 };
    thread.until_measured = thread.until_measured.saturating_sub(1);
    let mut call = call(agent, frame, caller, callers, counted);
    if frame.function.recipe.kind == OperationKind::Poll {
        let meter = &mut thread.shared.activity.meter;
        let sums = (counted != 0).then(|| accounting::count_poll(agent, &call, meter))??;
        if entered_ns != 0 {
            let time_ns = agent.now_ns().saturating_sub(entered_ns);
            agent.measured(time_ns.saturating_sub(agent.slot().clock.reading_ns));
        }
        call.start_ns = (sums.calls >= sums.next_timed).then(|| agent.now_ns())?;
    } else {
        call.start_ns = agent.now_ns();
        publish(agent, &call);
    }
    Some(Running { call, agent, generation, entered_ns })
}

/// Gives the digest of the callers, and 1 if the call is counted.
fn prepare(agent: Agent, frame: &Frame, caller: Caller) -> Option<(u64, u64)> {
    let (slot, kind) = (agent.slot(), frame.function.recipe.kind);
    if agent.thread().shared.activity.call.frame != 0 && is_inside_running_call(agent, caller) {
        return None;
    }
    if kind == OperationKind::FortranInfo {
        slot.own_fortran_sizes = 1;
        agent.note_change();
        return None;
    }
    let process = &mut slot.process;
    if process.unloads != slot.remaps {
        (process.unloads, process.epoch) = (slot.remaps, agent.new_epoch());
    }
    let callers = if slot.needs_callers != 0 { find_callers(agent, caller) } else { 0 };
    let is_counted = accounting::is_counted(process, kind) || {
        let site = SiteKey { image: process.image, ..SiteKey::zeroed() };
        let call = Call { site, bias: frame.library().bias, ..Call::zeroed() };
        accounting::arrive(&frame.view(agent, &call), process)
    };
    Some((callers, is_counted.into()))
}

/// Whether the thread's last call is still running, further up the same stack. If not, it was left
/// by a long jump or by a switch to another user-level thread, and is lost unless it returns later.
#[inline(never)]
fn is_inside_running_call(agent: Agent, caller: Caller) -> bool {
    let outer = &mut agent.thread().shared.activity.call;
    let marks = Caller { frame: outer.frame, return_address: outer.site.return_address }.marks();
    let is_intact = |(address, word): (u64, u64)| {
        // The stack of a user-level thread may have been unmapped since.
        let is_readable =
            address / PAGE_BYTES == caller.frame / PAGE_BYTES || system::is_readable(address);
        // SAFETY: the address has just been found readable.
        is_readable && unsafe { (address as *const u64).read_unaligned() } == word
    };
    let depth = marks[0].0.wrapping_sub(caller.frame);
    if depth < MAX_NESTING_BYTES && marks.into_iter().all(is_intact) {
        return true;
    }
    agent.lose_some(Loss::MpiAbandoned, outer.counted as i64);
    outer.frame = 0;
    false
}

#[inline(never)]
fn find_callers(agent: Agent, caller: Caller) -> u64 {
    const TIMED_EVERY: u64 = 64;
    let thread = agent.thread();
    let meter = &mut thread.shared.activity.meter;
    meter.walks += 1;
    let start = (meter.walks % TIMED_EVERY == 0).then(|| (agent.now_ns(), thread.shared.asked));
    thread.walk.registers.iter_mut().zip(caller.registers()).for_each(|(to, from)| *to = from);
    let digest =
        callers::find(agent, &agent.slot().process, &mut thread.walk, caller.return_address);
    // A wait for the collector is counted apart.
    if let Some((start_ns, _)) = start.filter(|&(_, asked)| asked == agent.thread().shared.asked) {
        meter.walking_ns += agent.now_ns().saturating_sub(start_ns) * TIMED_EVERY;
    }
    digest
}
