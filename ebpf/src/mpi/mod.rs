//! Hands the MPI calls that uprobes see to the accounting in `sonde_common`.

mod host;

use aya_ebpf::macros::{map, raw_tracepoint, uprobe, uretprobe};
use aya_ebpf::maps::{Array, HashMap};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::mpi::accounting::{self, Host, View, callers};
use sonde_common::mpi::layout::Layout;
use sonde_common::mpi::recipe::{OperationKind, Recipe};
use sonde_common::mpi::{
    Activity, Arguments, Call, MAX_LIBRARIES, MAX_ON_STACK, MAX_OPERATIONS, Probe, RankKey,
    SiteKey, Thread,
};
use sonde_common::task::{Process, Role};

use self::host::Kernel;
use crate::arch::{REGISTER_ARGUMENTS, Registers, return_slot};
use crate::helpers::{Entries, fetch_add, now_ns, read_user, read_user_into, thread_id, zeroes};
use crate::state::{self, OrLose, config, cookie, growing, lose};
use crate::tasks;

#[map]
static MPI_RECIPES: Array<Recipe> = Array::with_max_entries(MAX_OPERATIONS, 0);

#[map]
static MPI_LIBRARIES: Array<Layout> = Array::with_max_entries(MAX_LIBRARIES, 0);

#[map]
static MPI_THREADS: HashMap<u32, Thread> = growing();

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
    let Some(process) = tasks::current() else { return };
    fetch_add(&mut process.mpi_hits, 1);
    let Some(Thread { activity, poll, .. }) = MPI_THREADS.entry(&thread_id()) else { return };
    if activity.call.frame == 0 && poll.frame == Registers::of(&context).returned_frame() {
        poll.frame = 0;
        if let Some(sums) = Kernel.find(&poll.site) {
            accounting::time_poll(sums, poll, &mut activity.meter, end_ns, 1);
        }
    }
}

/// On `sched_process_exit`. A thread that dies inside a call stays, for the collector to report.
#[raw_tracepoint]
pub fn mpi_thread_exit(_: RawTracePointContext) {
    let id = thread_id();
    if let Some(thread) = MPI_THREADS.entry(&id).filter(|thread| thread.activity.call.frame == 0) {
        hand_in_meter(&mut thread.activity);
        let _ = MPI_THREADS.remove(id);
    }
}

/// Moves a thread's totals to its rank's.
#[inline(always)]
fn hand_in_meter(activity: &mut Activity) {
    let Some(rank) = Kernel.find(&RankKey { image: activity.image, reserved: 0 }) else { return };
    for (sum, own) in rank.meter.words_mut().iter_mut().zip(activity.meter.words_mut()) {
        fetch_add(sum, core::mem::take(own));
    }
}

/// The slots whose return addresses this thread's return probes may have replaced, and those
/// addresses.
#[inline(always)]
pub fn replaced(slots: &mut [[u64; 2]; 2]) {
    let thread = MPI_THREADS.entry(&thread_id()).map_or(zeroes(), |thread| &*thread);
    let slot = |call: &Call| [return_slot(call.frame), call.site.return_address];
    (slots[0], slots[1]) = (slot(&thread.activity.call), slot(&thread.poll));
}

/// The return address in `slot`, given what is there now.
#[inline(always)]
pub fn original(slot: u64, found: u64) -> u64 {
    if !may_be_trampoline(found) {
        return found;
    }
    match MPI_THREADS.entry(&thread_id()) {
        Some(Thread { activity: Activity { call, .. }, .. }) if return_slot(call.frame) == slot => {
            call.site.return_address
        }
        Some(Thread { poll, .. }) if return_slot(poll.frame) == slot => poll.site.return_address,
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
fn current_thread(process: &Process) -> Option<&'static mut Thread> {
    let id = thread_id();
    let thread = MPI_THREADS.entry_or(&id, zeroes()).or_lose(Loss::MpiThread)?;
    let activity = &mut thread.activity;
    if activity.image != process.image {
        hand_in_meter(activity);
        (activity.image, activity.id, activity.tid) = (process.image, id, tasks::current_thread());
        activity.call.frame = 0;
        state::count(State::MpiNewcomers);
    }
    Some(thread)
}

#[inline(always)]
fn enter(context: &ProbeContext) -> Option<()> {
    let (process, registers) = (tasks::current()?, Registers::of(context));
    let (thread, frame) = (current_thread(process)?, registers.entered_frame());
    if thread.activity.call.frame != 0 {
        if encloses(&thread.activity.call, frame) {
            return None;
        }
        lose(Loss::MpiAbandoned);
        thread.activity.call.frame = 0;
    }

    let probe = Probe(cookie(context)?);
    let recipe = MPI_RECIPES.get(probe.operation())?;
    if config!(mpi.entry_only) != 0 {
        fetch_add(&mut process.mpi_hits, 1);
        fetch_add(&mut process.stepped_mpi_hits, probe.is_stepped().into());
    }
    if recipe.kind == OperationKind::FortranInfo {
        state::set(State::OwnFortranSizes);
        return None;
    }
    thread.probe = probe;
    save_arguments(registers, recipe, &mut thread.arguments).or_lose(Loss::MpiStack)?;
    let return_address = read_user(return_slot(frame)).or_lose(Loss::MpiStack)?;
    let callers = find_callers(process, thread, registers, return_address);
    let Thread { activity: Activity { call, meter, id, .. }, poll, arguments, .. } = thread;
    let (image, epoch, operation) = (process.image, process.epoch, probe.operation());
    call.site = SiteKey { return_address, callers, image, epoch, thread: *id, operation };
    call.bias = registers.ip().wrapping_sub(probe.address());
    let is_counted = accounting::arrive(&view(call, arguments, probe)?, process);
    (call.counted, call.start_ns) = (is_counted.into(), now_ns());

    if recipe.kind == OperationKind::Poll {
        *poll = Call { frame: if is_counted { frame } else { 0 }, ..*call };
        is_counted.then(|| accounting::count_poll(Kernel, poll, meter));
    } else if config!(mpi.entry_only) == 0 {
        call.frame = frame;
    } else if is_counted {
        accounting::count_entry(&view(call, arguments, probe)?, meter);
    }
    Some(())
}

#[inline(always)]
fn save_arguments(registers: Registers, recipe: &Recipe, arguments: &mut Arguments) -> Option<()> {
    registers.save_arguments(arguments);
    // A mask, because older verifiers lose track of a bound that was only compared with.
    let words = usize::from(recipe.arguments).saturating_sub(REGISTER_ARGUMENTS) & MAX_ON_STACK;
    let on_stack = &mut arguments[REGISTER_ARGUMENTS..][..words];
    (words == 0 || read_user_into(on_stack, registers.entered_frame())).then_some(())
}

/// 0 if the return address says all that is wanted.
#[inline(always)]
fn find_callers(process: &Process, thread: &mut Thread, at: Registers, return_address: u64) -> u64 {
    let is_wanted = config!(mpi.depth) > 1 || state::get(State::HasBindings) != 0;
    // The collector cannot answer its own questions.
    if !is_wanted || process.role != Role::TARGET {
        return 0;
    }
    let walk = &mut thread.walk;
    (walk.at.pid, walk.at.time_ns) = (process.pid, now_ns());
    at.save_callers_frame(&mut walk.registers);
    let digest = callers::find(Kernel, process, walk, return_address);
    thread.activity.meter.walks += 1;
    thread.activity.meter.walking_ns += now_ns() - walk.at.time_ns;
    digest
}

/// Whether `outer` is still running, now that another call begins at `frame`.
///
/// An error handler can jump out of a call, and then no return is ever seen.
#[inline(always)]
fn encloses(outer: &Call, frame: u64) -> bool {
    frame <= outer.frame && read_user(return_slot(outer.frame)).is_some_and(may_be_trampoline)
}

#[inline(always)]
fn leave(registers: Registers) -> Option<()> {
    let end_ns = now_ns();
    let process = tasks::current()?;
    let Thread { activity, arguments, probe, .. } = MPI_THREADS.entry(&thread_id())?;
    if activity.call.frame != registers.returned_frame() || activity.image != process.image {
        return None;
    }
    activity.call.frame = 0;
    let (view, has_succeeded) =
        (view(&activity.call, arguments, *probe)?, registers.result() as i32 == 0);
    accounting::end(&view, process, &mut activity.meter, end_ns, has_succeeded);
    Some(())
}

#[inline(always)]
fn view<'a>(call: &'a Call, arguments: &'a Arguments, probe: Probe) -> Option<View<'a, Kernel>> {
    let (recipe, layout) =
        (MPI_RECIPES.get(probe.operation())?, MPI_LIBRARIES.get(probe.library())?);
    Some(View { host: Kernel, call, arguments, recipe, layout })
}
