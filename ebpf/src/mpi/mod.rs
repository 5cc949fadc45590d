//! Times MPI calls, and sums them by thread and site.

mod bytes;
mod call;
mod callers;
mod comms;
mod rank;
mod sites;
mod topology;
mod traffic;

use aya_ebpf::macros::{map, raw_tracepoint, uprobe, uretprobe};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::mpi::layout::Layout;
use sonde_common::mpi::recipe::{Class, Kind, Recipe, Volume};
use sonde_common::mpi::{
    Call, MAX_LIBRARIES, MAX_ON_STACK, MAX_OPERATIONS, Phase, Probe, SiteKey, Thread,
};

use self::call::View;
use crate::arch::{REGISTER_ARGUMENTS, Registers};
use crate::helpers::{Entries, now_ns, read_user, read_user_into, thread_id, zeroes};
use crate::state::{self, OrLose, config, cookie, growing, lose};
use crate::tasks;

#[map]
static MPI_RECIPES: Array<Recipe> = Array::with_max_entries(MAX_OPERATIONS, 0);

#[map]
static MPI_LIBRARIES: Array<Layout> = Array::with_max_entries(MAX_LIBRARIES, 0);

#[map]
static MPI_THREADS: HashMap<u32, Thread> = growing();

/// A thread that only polls tells its rank after this many.
const POLLS_PER_READING: u64 = 256;

#[uprobe(sleepable)]
pub fn mpi_enter(context: ProbeContext) {
    enter(&context);
}

#[uretprobe(sleepable)]
pub fn mpi_return(context: RetProbeContext) {
    leave(Registers::of(&context));
}

/// Attached in bursts, to time some of the polling calls.
#[uretprobe(sleepable)]
pub fn mpi_poll_return(context: RetProbeContext) {
    let end_ns = now_ns();
    // Those of other processes count too: they pay as much.
    state::count(State::TimedPolls);
    let Some(thread) = MPI_THREADS.entry(&thread_id()) else { return };
    if thread.call.slot == 0 && thread.poll.slot == Registers::of(&context).returned_slot() {
        thread.poll.slot = 0;
        thread.meter.timed_polls += 1;
        thread.meter.timed_polls_ns += end_ns.saturating_sub(thread.poll.start_ns);
        sites::time_poll(&thread.poll, end_ns);
    }
}

/// On `sched_process_exit`. A thread that dies inside a call stays, for the collector to report.
#[raw_tracepoint]
pub fn mpi_thread_exit(_: RawTracePointContext) {
    let id = thread_id();
    if MPI_THREADS.entry(&id).is_some_and(|thread| thread.call.slot == 0) {
        let _ = MPI_THREADS.remove(id);
    }
}

/// The slots whose return addresses this thread's return probes may have replaced, and those
/// addresses.
#[inline(always)]
pub fn replaced(slots: &mut [[u64; 2]; 2]) {
    let thread = MPI_THREADS.entry(&thread_id()).map_or(zeroes(), |thread| &*thread);
    slots[0] = [thread.call.slot, thread.call.site.return_address];
    slots[1] = [thread.poll.slot, thread.poll.site.return_address];
}

/// The return address in `slot`, given what is there now.
#[inline(always)]
pub fn original(slot: u64, found: u64) -> u64 {
    if !may_be_trampoline(found) {
        return found;
    }
    match MPI_THREADS.entry(&thread_id()) {
        Some(thread) if thread.call.slot == slot => thread.call.site.return_address,
        Some(thread) if thread.poll.slot == slot => thread.poll.site.return_address,
        _ => found,
    }
}

/// While a call runs, its return address is replaced by the kernel's trampoline, which is the start
/// of a page.
#[inline(always)]
fn may_be_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(4096)
}

#[inline(always)]
fn enter(context: &ProbeContext) -> Option<()> {
    let process = tasks::current()?;
    let registers = Registers::of(context);
    let slot = registers.sp();
    let id = thread_id();
    let thread = MPI_THREADS.entry(&id).or_else(|| {
        let fresh = MPI_THREADS.entry_or(&id, zeroes()).or_lose(Loss::MpiThread)?;
        state::count(State::MpiNewcomers);
        Some(fresh)
    })?;
    if thread.call.slot != 0 && thread.call.site.image == process.image {
        if encloses(&thread.call, slot) {
            return None;
        }
        lose(Loss::MpiAbandoned);
    }
    thread.call.slot = 0;

    let probe = Probe(cookie(context)?);
    let recipe = MPI_RECIPES.get(probe.operation())?;
    if recipe.kind == Kind::FortranInfo {
        state::set(State::OwnFortranSizes);
        return None;
    }
    thread.probe = probe;
    thread.bias = registers.ip().wrapping_sub(probe.address());
    let return_address = read_user(slot).or_lose(Loss::MpiStack)?;
    let site = SiteKey {
        return_address,
        callers: callers::find(process, thread, registers, return_address),
        image: process.image,
        epoch: process.epoch,
        thread: id,
        operation: probe.operation(),
    };
    if process.mpi == Phase::UNSEEN {
        match recipe.kind {
            Kind::Init => process.mpi = Phase::STARTING,
            // The standard allows it before Init, where it means nothing.
            Kind::Pcontrol => return None,
            _ => rank::begin(process, &view(thread)?, true),
        }
    }
    // With no probe at the end of Init, a rank begins at its next call.
    if config!(entry_only) != 0 && process.mpi == Phase::STARTING && recipe.kind != Kind::Init {
        rank::begin(process, &view(thread)?, false);
    }
    let counted = process.mpi == Phase::COUNTING && recipe.kind.is_counted();

    if recipe.kind == Kind::Poll {
        thread.poll = Call { slot: if counted { slot } else { 0 }, start_ns: now_ns(), site };
        thread.meter.polls += u64::from(counted);
        if thread.meter.polls >= POLLS_PER_READING {
            rank::read_meter(process.image, &mut thread.meter);
        }
        return counted.then(|| sites::count_poll(&thread.poll));
    }
    registers.save_arguments(&mut thread.arguments);
    // A mask, because older verifiers lose track of a bound that was only compared with.
    let words = usize::from(recipe.arguments).saturating_sub(REGISTER_ARGUMENTS) & MAX_ON_STACK;
    if words != 0 {
        let on_stack = &mut thread.arguments[REGISTER_ARGUMENTS..][..words];
        read_user_into(on_stack, slot + 8).then_some(()).or_lose(Loss::MpiStack)?;
    }
    match recipe.kind {
        Kind::Finalize => rank::finalize(process),
        Kind::Pcontrol => rank::control(process, thread.arguments[0] as i32),
        _ => {}
    }
    if config!(entry_only) != 0 {
        thread.call.site = site;
        let bytes = match recipe.kind {
            Kind::Plain => bytes::of(&view(thread)?),
            Kind::Start | Kind::Startall => call::UNKNOWN,
            _ => 0,
        };
        return counted
            .then(|| sites::count(&Call { slot, start_ns: now_ns(), site }, None, bytes));
    }
    thread.counted = counted.into();
    thread.call = Call { slot, start_ns: now_ns(), site };
    Some(())
}

/// Whether `outer` is still running, now that another call has its return address at `slot`.
///
/// An error handler can jump out of a call, and then no return is ever seen.
#[inline(always)]
fn encloses(outer: &Call, slot: u64) -> bool {
    slot <= outer.slot && read_user::<u64>(outer.slot).is_some_and(may_be_trampoline)
}

#[inline(always)]
fn leave(registers: Registers) -> Option<()> {
    let end_ns = now_ns();
    let process = tasks::current()?;
    let thread = MPI_THREADS.entry(&thread_id())?;
    if thread.call.slot != registers.returned_slot() || thread.call.site.image != process.image {
        return None;
    }
    thread.call.slot = 0;

    // Arguments are looked at only now: a call that failed has moved nothing.
    let succeeded = registers.result() as i32 == 0;
    let time_ns = end_ns.saturating_sub(thread.call.start_ns);
    if thread.counted != 0 {
        thread.meter.busy_ns += time_ns;
    }
    rank::read_meter(process.image, &mut thread.meter);
    let view = view(thread)?;
    let (recipe, mut bytes) = (view.recipe, 0);
    if succeeded {
        match recipe.kind {
            Kind::Init => rank::begin(process, &view, false),
            Kind::Finalize | Kind::Pcontrol => {}
            Kind::Plain if recipe.volume == Volume::None && recipe.class == Class::Other => {}
            Kind::Plain | Kind::Persistent => {
                let moved = bytes::of(&view);
                traffic::sent(&view, moved, time_ns);
                bytes = if recipe.kind == Kind::Plain { moved } else { 0 };
            }
            Kind::Start | Kind::Startall => bytes = traffic::started(&view, time_ns),
            _ => comms::learn(&view, process),
        }
    }
    (thread.counted != 0).then(|| sites::count(&thread.call, Some(end_ns), bytes))
}

#[inline(always)]
fn view(thread: &Thread) -> Option<View<'_>> {
    Some(View {
        thread,
        recipe: MPI_RECIPES.get(thread.probe.operation())?,
        layout: MPI_LIBRARIES.get(thread.probe.library())?,
    })
}
