//! Hands the end of a call to the accounting, once for each recording.

use core::sync::atomic::{Ordering, compiler_fence};

use sonde_common::agent::SLOTS;
use sonde_common::loss::Loss;
use sonde_common::mpi::accounting::{self, Host};
use sonde_common::mpi::recipe::OperationKind;
use sonde_common::mpi::{Call, SiteSums};

use crate::frame::{Frame, Running};
use crate::host::{Agent, generation};
use crate::memo::Inputs;
use crate::{arch, setup};

/// Timing a poll takes longer than many a poll does. Those that are this far apart are all timed.
const RARE_POLL_NS: u64 = 2000;

/// Deals with the usual call, which has succeeded and repeats an earlier one. It calls no function,
/// so it need save few registers. `None` if the call needs [`in_general`], and then nothing has changed.
#[inline(always)]
pub fn usually(frame: &Frame, ticks: u64) -> Option<()> {
    let (header, slot) = (setup::root()?.1, frame.slots.trailing_zeros() as usize);
    let Running { call, agent, generation: own, entered_ns } = frame.running(slot)?;
    let is_usual = frame.slots.is_power_of_two()
        && frame.thread_pointer == arch::thread_pointer()
        && generation(header, slot) == *own
        && *entered_ns == 0
        && agent.thread().shared.activity.call.frame == call.frame;
    let (thread, clock) = is_usual.then(|| (agent.thread(), &agent.slot().clock))?;
    let end_ns = thread.anchor.time_ns(clock, ticks)?.saturating_sub(clock.reading_ns);
    let repeat = thread.memos.find(&Inputs::of(*agent, frame, call))?;
    announce_counting(*agent, true);
    let activity = &mut agent.thread().shared.activity;
    activity.call.frame = 0;
    accounting::repeat(*agent, call, &mut activity.meter, end_ns, repeat);
    announce_counting(*agent, false);
    Some(())
}

#[inline(always)]
pub fn in_general(frame: &Frame, has_succeeded: bool, ticks: u64) {
    let Some((root, header)) = setup::root() else { return };
    for slot in (0..SLOTS).rev() {
        let Some(&(mut running)) = frame.running(slot) else { continue };
        if generation(header, slot) != running.generation {
            continue;
        }
        if frame.thread_pointer != arch::thread_pointer() {
            let Some(agent) = Agent::of(root, slot) else { continue };
            move_to_thread(&mut running, agent);
        }
        end(frame, &running, has_succeeded, ticks);
    }
}

/// Keeps the collector from taking its last reading while the figures have only part of a call.
#[inline(always)]
fn announce_counting(agent: Agent, is_counting: bool) {
    compiler_fence(Ordering::SeqCst);
    // SAFETY: it is a field of the thread's record.
    unsafe { (&raw mut agent.thread().shared.is_counting).write_volatile(is_counting.into()) };
    compiler_fence(Ordering::SeqCst);
}

/// A user-level thread has taken its call from one thread to another.
#[cold]
fn move_to_thread(running: &mut Running, agent: Agent) {
    let old = &mut running.agent.thread().shared.activity.call;
    if old.frame != 0 && old.frame == running.call.frame {
        old.frame = 0;
        agent.lose_some(Loss::MpiAbandoned, running.call.counted as i64);
    }
    (running.agent, running.call.site.thread) = (agent, agent.thread().shared.activity.id);
}

#[inline(always)]
fn end(frame: &Frame, running: &Running, has_succeeded: bool, ticks: u64) {
    let (agent, call, clock) = (running.agent, &running.call, &running.agent.slot().clock);
    let now_ns = agent.thread().anchor.time_ns(clock, ticks).unwrap_or_else(|| agent.now_ns());
    let end_ns = now_ns.saturating_sub(clock.reading_ns);
    if frame.function.recipe.kind == OperationKind::Poll {
        return end_poll(agent, call, end_ns);
    }
    announce_counting(agent, true);
    let activity = &mut agent.thread().shared.activity;
    if activity.call.frame == call.frame {
        activity.call.frame = 0;
    } else {
        agent.lose_some(Loss::MpiAbandoned, -(call.counted as i64));
    }
    let inputs = Inputs::of(agent, frame, call);
    match agent.thread().memos.find(&inputs).filter(|_| has_succeeded) {
        Some(repeat) => accounting::repeat(agent, call, &mut activity.meter, end_ns, repeat),
        None => account(agent, frame, call, has_succeeded.then_some(&inputs), end_ns),
    }
    announce_counting(agent, false);
    if running.entered_ns != 0 {
        let before_ns = call.start_ns.saturating_sub(running.entered_ns);
        agent.measured(before_ns + agent.now_ns().saturating_sub(now_ns));
    }
}

/// A call that has failed has no `inputs`.
#[inline(never)]
fn account(agent: Agent, frame: &Frame, call: &Call, inputs: Option<&Inputs>, end_ns: u64) {
    let (thread, process, kind) =
        (agent.thread(), &mut agent.slot().process, frame.function.recipe.kind);
    let call = Call { bias: frame.library().bias, ..*call };
    let is_transfer = matches!(
        kind,
        OperationKind::Plain
            | OperationKind::Persistent
            | OperationKind::Start
            | OperationKind::Startall
    );
    thread.trace.start();
    thread.trusts_library = is_transfer.into();
    let (view, meter) = (frame.view(agent, &call), &mut thread.shared.activity.meter);
    let bytes = accounting::end(&view, process, meter, end_ns, inputs.is_some());
    // The accounting has changed the thread through other references.
    let thread = agent.thread();
    thread.trusts_library = 0;
    // In place, a call's bytes come from arguments that are not among its inputs.
    let is_in_place = view.argument(view.recipe.buffer_at) == view.layout.in_place;
    if !is_transfer {
        agent.note_change();
    } else if let Some(inputs) = inputs.filter(|_| {
        kind == OperationKind::Plain && !is_in_place && call.site.epoch == process.epoch
    }) {
        thread.memos.keep(inputs, bytes, &thread.trace);
    }
}

#[inline(never)]
fn end_poll(agent: Agent, call: &Call, end_ns: u64) {
    let Some(sums): Option<&mut SiteSums> = agent.find(&call.site) else { return };
    let weight = sums.calls.saturating_sub(sums.weight);
    let is_rare = sums.calls < 64 || end_ns.saturating_sub(sums.last_ns) > weight * RARE_POLL_NS;
    // The gaps vary, so that they cannot keep step with a pattern in the program.
    sums.next_timed = sums.calls + if is_rare { 1 } else { 48 + end_ns % 31 };
    accounting::time_poll(sums, call, &mut agent.thread().shared.activity.meter, end_ns, weight);
}

/// Ends the calling thread's call, which an exception or a cancellation is leaving.
pub fn unwind() {
    let Some((root, header)) = setup::root() else { return };
    let open = (0..SLOTS).filter(|&slot| generation(header, slot) != 0);
    for agent in open.filter_map(|slot| Agent::of(root, slot)) {
        let activity = &mut agent.thread().shared.activity;
        if core::mem::take(&mut activity.call.frame) != 0 {
            accounting::count_timed(agent, &activity.call, &mut activity.meter, agent.now_ns(), 0);
        }
    }
}
