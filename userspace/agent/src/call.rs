//! Hands the calls that the wrapper sees to the accounting, once for each recording.
//!
//! All that a call needs at its return is in the wrapper's frame. So it returns rightly even if a
//! user-level thread has run other calls meanwhile, or has moved to another thread.

use core::mem::MaybeUninit;
use core::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Zeroable;
use sonde_common::agent::{Function, Header, Library, SLOTS};
use sonde_common::loss::Loss;
use sonde_common::mpi::accounting::{self, Host, View, callers};
use sonde_common::mpi::recipe::Kind;
use sonde_common::mpi::{Arguments, Call, MAX_ARGUMENTS, SiteKey, SiteSums};

use crate::arch::{self, Caller, PAGE_BYTES};
use crate::host::{Agent, generation, open_slots};
use crate::memo::Inputs;
use crate::setup::Root;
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

impl Running {
    /// A plain assignment goes by way of a copy, which is read in wider pieces than it was written in.
    /// The processor then stalls for longer than the rest of the entry takes.
    #[inline(always)]
    fn store(self, to: &mut MaybeUninit<Self>) {
        let (to, Call { frame, start_ns, site, bias, counted }) = (to.as_mut_ptr(), self.call);
        // SAFETY: `to` has room for a `Running`, and each of its fields is written.
        unsafe {
            let words = (&raw mut (*to).call.site).cast::<u64>();
            for (index, word) in bytemuck::cast::<_, [u64; 4]>(site).into_iter().enumerate() {
                words.add(index).write_volatile(word);
            }
            ((*to).call.frame, (*to).call.start_ns) = (frame, start_ns);
            ((*to).call.bias, (*to).call.counted) = (bias, counted);
            ((*to).agent, (*to).generation, (*to).entered_ns) =
                (self.agent, self.generation, self.entered_ns);
        }
    }
}

/// Whether any recording must see the call return.
#[inline(always)]
pub fn enter(frame: &mut Frame, caller: Caller) -> bool {
    let Some((root, header)) = setup::root() else { return false };
    (frame.slots, frame.thread_pointer) = (0, arch::thread_pointer());
    let open = open_slots(header);
    if open.is_power_of_two() {
        enter_slot(frame, caller, (root, header), open.trailing_zeros() as usize);
    } else if open != 0 {
        enter_slots(frame, caller, root, header);
    }
    frame.slots != 0
}

#[inline(never)]
fn enter_slots(frame: &mut Frame, caller: Caller, root: &'static Root, header: *mut Header) {
    (0..SLOTS).for_each(|slot| enter_slot(frame, caller, (root, header), slot));
}

#[inline(always)]
fn enter_slot(
    frame: &mut Frame,
    caller: Caller,
    (root, header): (&'static Root, *mut Header),
    slot: usize,
) {
    let (generation, running) = (generation(header, slot), &mut frame.calls[slot % SLOTS]);
    if generation != 0
        && let Some(agent) = Agent::of(root, slot)
        && begin(agent, frame.function, &frame.arguments, caller, generation, running).is_some()
    {
        frame.slots |= 1 << (slot % SLOTS);
    }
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
    let (activity, process) = (&mut thread.shared.activity, &slot.process);
    let is_usual = activity.call.frame == 0
        && accounting::is_counted(process, kind)
        && process.unloads == slot.remaps
        && slot.needs_callers == 0;
    let (callers, counted) =
        if is_usual { (0, 1) } else { prepare(agent, function, arguments, caller)? };
    thread.calls += 1;
    let entered_ns = if thread.calls >= thread.next_measured { agent.now_ns() } else { 0 };
    // In whole words, since a processor is slow to read as one what it has just written in parts.
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let (epoch, operation) =
        (pair(process.image.0, process.epoch), pair(activity.id, function.operation));
    let site: SiteKey = bytemuck::cast([caller.return_address, callers, epoch, operation]);
    let mut call = Call { frame: 0, start_ns: 0, site, bias: 0, counted };
    if kind == Kind::Poll {
        let sums =
            (counted != 0).then(|| accounting::count_poll(agent, &call, &mut activity.meter))??;
        if entered_ns != 0 {
            let time_ns = agent.now_ns().saturating_sub(entered_ns);
            measure(agent, time_ns.saturating_sub(slot.clock.reading_ns));
        }
        call.start_ns = (sums.calls >= sums.next_timed).then(|| agent.now_ns())?;
        Running { call, agent, generation, entered_ns }.store(running);
        return Some(());
    }
    (activity.call.site, activity.call.counted, call.frame) = (site, counted, caller.frame);
    call.start_ns = agent.now_ns();
    activity.call.start_ns = call.start_ns;
    Running { call, agent, generation, entered_ns }.store(running);
    // The collector takes a frame to mean that the rest is there.
    compiler_fence(Ordering::Release);
    activity.call.frame = caller.frame;
    Some(())
}

/// What few calls need. Gives the digest of the callers, and 1 if the call is counted.
#[inline(never)]
fn prepare(
    agent: Agent,
    function: &Function,
    arguments: &Arguments,
    caller: Caller,
) -> Option<(u64, u64)> {
    let (slot, kind) = (agent.slot(), function.recipe.kind);
    if agent.thread().shared.activity.call.frame != 0 && is_inside_running_call(agent, caller) {
        return None;
    }
    if kind == Kind::FortranInfo {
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
        let call = Call { site, bias: library(function).bias, ..Call::zeroed() };
        accounting::arrive(&view(agent, function, arguments, &call), process)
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

#[inline(always)]
pub fn leave(frame: &mut Frame, has_succeeded: bool) {
    let Some((root, header)) = setup::root() else { return };
    if frame.slots.is_power_of_two() && frame.thread_pointer == arch::thread_pointer() {
        let slot = frame.slots.trailing_zeros() as usize % SLOTS;
        // SAFETY: `enter` set the bit after it had filled in the entry.
        let running = unsafe { frame.calls[slot].assume_init_ref() };
        if generation(header, slot) == running.generation {
            end(running, frame.function, &frame.arguments, has_succeeded);
        }
    } else {
        leave_slots(frame, has_succeeded, root, header);
    }
}

#[inline(never)]
fn leave_slots(frame: &mut Frame, has_succeeded: bool, root: &'static Root, header: *mut Header) {
    for slot in (0..SLOTS).rev().filter(|slot| frame.slots >> slot & 1 != 0) {
        // SAFETY: `enter` set the bit after it had filled in the entry.
        let running = unsafe { frame.calls[slot % SLOTS].assume_init_mut() };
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
    let (agent, call, recipe) = (running.agent, &running.call, &function.recipe);
    let (now_ns, thread) = (agent.now_ns(), agent.thread());
    let end_ns = now_ns.saturating_sub(agent.slot().clock.reading_ns);
    let activity = &mut thread.shared.activity;
    if recipe.kind == Kind::Poll {
        return end_poll(running, end_ns);
    }
    let is_counting = &raw mut thread.shared.is_counting;
    // SAFETY: it is a field of the thread's record.
    let announce = |is: bool| unsafe {
        compiler_fence(Ordering::SeqCst);
        is_counting.write_volatile(is.into());
        compiler_fence(Ordering::SeqCst);
    };
    announce(true);
    if activity.call.frame == call.frame {
        activity.call.frame = 0;
    } else {
        agent.lose_some(Loss::MpiAbandoned, -(call.counted as i64));
    }
    let is_repeat = has_succeeded
        && can_repeat(call, function, arguments)
        && thread.memos.repeat(
            agent,
            &Inputs::of(agent, call, recipe, arguments),
            call,
            &mut activity.meter,
            end_ns,
        );
    if !is_repeat {
        account(running, function, arguments, end_ns, has_succeeded);
    }
    announce(false);
    if running.entered_ns != 0 {
        let before_ns = call.start_ns.saturating_sub(running.entered_ns);
        measure(agent, before_ns + agent.now_ns().saturating_sub(now_ns));
    }
}

/// Whether [`Inputs`] has all the arguments that the accounting looks at.
#[inline(always)]
fn can_repeat(call: &Call, function: &Function, arguments: &Arguments) -> bool {
    let recipe = &function.recipe;
    let buffer = arguments[usize::from(recipe.buffer_at) % MAX_ARGUMENTS];
    recipe.kind == Kind::Plain && call.counted != 0 && buffer != library(function).layout.in_place
}

#[inline(never)]
fn account(
    running: &Running,
    function: &Function,
    arguments: &Arguments,
    end_ns: u64,
    has_succeeded: bool,
) {
    let (agent, recipe) = (running.agent, &function.recipe);
    let (thread, call) = (agent.thread(), Call { bias: library(function).bias, ..running.call });
    let is_transfer =
        matches!(recipe.kind, Kind::Plain | Kind::Persistent | Kind::Start | Kind::Startall);
    let (view, inputs) =
        (view(agent, function, arguments, &call), Inputs::of(agent, &call, recipe, arguments));
    thread.trace.start();
    thread.trusts_library = is_transfer.into();
    let bytes = accounting::end(
        &view,
        &mut agent.slot().process,
        &mut thread.shared.activity.meter,
        end_ns,
        has_succeeded,
    );
    // The accounting has changed the thread through other references.
    let thread = agent.thread();
    thread.trusts_library = 0;
    if !is_transfer {
        agent.note_change();
    } else if has_succeeded && can_repeat(&call, function, arguments) {
        thread.memos.keep(&inputs, bytes, &thread.trace);
    }
}

#[inline(never)]
fn end_poll(&Running { ref call, agent, .. }: &Running, end_ns: u64) {
    let Some(sums): Option<&mut SiteSums> = agent.find(&call.site) else { return };
    let weight = sums.calls.saturating_sub(sums.weight);
    let is_rare = sums.calls < 64 || end_ns.saturating_sub(sums.last_ns) > weight * RARE_POLL_NS;
    // The gaps vary, so that they cannot keep step with a pattern in the program.
    sums.next_timed = sums.calls + if is_rare { 1 } else { 48 + end_ns % 31 };
    accounting::time_poll(sums, call, &mut agent.thread().shared.activity.meter, end_ns, weight);
}

/// A far longer time was an interruption, a page fault or a wait, and is not that of every call.
#[cold]
#[inline(never)]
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
