//! Hands the calls that the wrapper sees to the accounting, once for each recording.
//!
//! All that a call needs at its return is in the wrapper's frame. So it returns rightly even if a
//! user-level thread has run other calls meanwhile, or has moved to another thread.

use core::mem::MaybeUninit;
use core::sync::atomic::{Ordering, compiler_fence};

use sonde_common::agent::{Function, Library, SLOTS};
use sonde_common::loss::Loss;
use sonde_common::mpi::accounting::{self, Host, View, callers};
use sonde_common::mpi::recipe::Kind;
use sonde_common::mpi::{Arguments, Call, SiteKey, SiteSums};

use crate::arch::{self, Caller, PAGE_BYTES};
use crate::host::{Agent, generation};
use crate::{setup, system};

/// A call this far down the stack from a running one is inside it. Any further, and it is taken to
/// be on the stack of another user-level thread.
const MAX_NESTING_BYTES: u64 = 128 << 10;

/// Timing a poll takes longer than many a poll does. Those that are this far apart are all timed.
const RARE_POLL_NS: u64 = 2000;

/// The agent times its own work at a thread's first calls, and then at one in this many.
const MEASURE_EVERY: u64 = 251;

#[repr(C)]
pub struct Frame {
    pub arguments: Arguments,
    pub function: &'static Function,
    /// One bit for each slot whose entry in `calls` is set.
    slots: u64,
    thread_pointer: u64,
    calls: [MaybeUninit<Running>; SLOTS],
}

/// A call, as one recording sees it.
struct Running {
    call: Call,
    agent: Agent,
    generation: u32,
    /// When the agent began its work on the call, if it times that; otherwise 0.
    entered_ns: u64,
}

/// Whether any recording must see the call return.
#[inline(always)]
pub fn enter(frame: &mut Frame, caller: Caller) -> bool {
    let Some((root, header)) = setup::root() else { return false };
    (frame.slots, frame.thread_pointer) = (0, arch::thread_pointer());
    let mut open =
        (0..SLOTS).fold(0, |open, slot| open | u32::from(generation(header, slot) != 0) << slot);
    while open != 0 {
        let slot = open.trailing_zeros() as usize % SLOTS;
        open &= open - 1;
        let generation = generation(header, slot);
        let running = &mut frame.calls[slot];
        if let Some(agent) = Agent::of(root, slot)
            && begin(agent, frame.function, &frame.arguments, caller, generation, running).is_some()
        {
            frame.slots |= 1 << slot;
        }
    }
    frame.slots != 0
}

#[inline(always)]
fn view<'a>(
    host: Agent,
    function: &'a Function,
    arguments: &'a Arguments,
    call: &'a Call,
) -> View<'a, Agent> {
    View { host, call, arguments, recipe: &function.recipe, layout: &library(function).layout }
}

#[inline(always)]
fn library(function: &Function) -> &Library {
    // SAFETY: the collector wrote it before the function, into memory that is never unmapped.
    unsafe { &*(function.library as *const Library) }
}

/// Fills in `running`, unless this recording is done with the call.
#[inline(always)]
fn begin(
    agent: Agent,
    function: &Function,
    arguments: &Arguments,
    caller: Caller,
    generation: u32,
    running: &mut MaybeUninit<Running>,
) -> Option<()> {
    let (slot, thread, kind) = (agent.slot(), agent.thread(), function.recipe.kind);
    let activity = &mut thread.shared.activity;
    if activity.call.frame != 0 && is_inside_running_call(agent, caller) {
        return None;
    }
    if kind == Kind::FortranInfo {
        slot.own_fortran_sizes = 1;
        return None;
    }
    let process = &mut slot.process;
    if process.unloads != slot.remaps {
        (process.unloads, process.epoch) = (slot.remaps, agent.new_epoch());
    }
    let needs_callers = slot.options.depth > 1 || slot.has_bindings != 0;
    let callers = if needs_callers { find_callers(agent, caller) } else { 0 };
    thread.calls += 1;
    let entered_ns = if thread.calls >= thread.next_measured { agent.now_ns() } else { 0 };
    let site = SiteKey {
        return_address: caller.return_address,
        callers,
        image: process.image,
        epoch: process.epoch,
        thread: activity.id,
        operation: function.operation,
    };
    let call = Call { frame: 0, start_ns: 0, site, bias: library(function).bias, counted: 0 };
    let Running { call, .. } = running.write(Running { call, agent, generation, entered_ns });
    call.counted = accounting::arrive(&view(agent, function, arguments, call), process).into();
    if kind == Kind::Poll {
        let is_counted = call.counted != 0;
        let sums =
            is_counted.then(|| accounting::count_poll(agent, call, &mut activity.meter))??;
        if entered_ns != 0 {
            let time_ns = agent.now_ns().saturating_sub(entered_ns);
            measure(agent, time_ns.saturating_sub(slot.clock.reading_ns));
        }
        call.start_ns = (sums.calls >= sums.next_timed).then(|| agent.now_ns())?;
        return Some(());
    }
    (activity.call.site, activity.call.counted) = (site, call.counted);
    call.start_ns = agent.now_ns();
    activity.call.start_ns = call.start_ns;
    // The collector takes a frame to mean that the rest is there.
    compiler_fence(Ordering::Release);
    (call.frame, activity.call.frame) = (caller.frame, caller.frame);
    Some(())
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

#[inline(always)]
pub fn leave(frame: &mut Frame, has_succeeded: bool) {
    let Some((root, header)) = setup::root() else { return };
    while frame.slots != 0 {
        let slot = frame.slots.ilog2() as usize % SLOTS;
        frame.slots &= !(1 << slot);
        // SAFETY: `enter` set the bit after it had filled in the entry.
        let running = unsafe { frame.calls[slot].assume_init_mut() };
        if generation(header, slot) != running.generation {
            continue;
        }
        if frame.thread_pointer != arch::thread_pointer() {
            let Some(agent) = Agent::of(root, slot) else { continue };
            move_to_thread(running, agent);
        }
        end(running, frame.function, &frame.arguments, has_succeeded);
    }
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
fn end(running: &Running, function: &Function, arguments: &Arguments, has_succeeded: bool) {
    let (mut agent, call, kind) = (running.agent, &running.call, function.recipe.kind);
    let (now_ns, slot) = (agent.now_ns(), agent.slot());
    let end_ns = now_ns.saturating_sub(slot.clock.reading_ns);
    let activity = &mut agent.thread().shared.activity;
    if kind == Kind::Poll {
        return end_poll(agent, call, end_ns);
    }
    if activity.call.frame == call.frame {
        activity.call.frame = 0;
    } else {
        agent.lose_some(Loss::MpiAbandoned, -(call.counted as i64));
    }
    agent.is_wary = !matches!(kind, Kind::Plain | Kind::Persistent | Kind::Start | Kind::Startall);
    let view = view(agent, function, arguments, call);
    accounting::end(&view, &mut slot.process, &mut activity.meter, end_ns, has_succeeded);
    if running.entered_ns != 0 {
        let before_ns = call.start_ns.saturating_sub(running.entered_ns);
        measure(agent, before_ns + agent.now_ns().saturating_sub(now_ns));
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

/// A far longer time was an interruption, a page fault or a wait, and is not that of every call.
#[cold]
fn measure(agent: Agent, time_ns: u64) {
    let thread = agent.thread();
    let weight = if thread.calls < MEASURE_EVERY { 1 } else { MEASURE_EVERY };
    thread.next_measured = thread.calls + weight;
    if time_ns < 2000 + 100 * agent.slot().clock.reading_ns {
        thread.shared.activity.meter.measured += weight;
        thread.shared.activity.meter.measured_ns += time_ns * weight;
    }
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
