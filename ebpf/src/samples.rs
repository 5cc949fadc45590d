//! Takes a thread's registers and stack, for the collector to unwind.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::PerfEventContext;
use sonde_common::loss::Loss;
use sonde_common::sample::{Access, Events, Header, Payload, ThreadState, Tick};
use sonde_common::task::Role;

use crate::arch::{Registers, is_kernel_address};
use crate::helpers::{
    RingRecord, cpu, current_task, now_ns, read_kernel_frames, read_thread_name, sample_period,
    thread_id, typed_field,
};
use crate::stack::{Plan, Reach};
use crate::state::{OrLose, config};
use crate::{counters, tasks, wait};

/// The ring of all records but those of `MPI_SAMPLES`. The loader sets its size.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The samples that stand in for the times of MPI calls where only their entries are probed.
#[map]
static MPI_SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Runs at each tick of a CPU's clock, whichever thread is on that CPU.
#[perf_event]
pub fn clock_sample(context: PerfEventContext) -> u32 {
    let reach = if config!(clock_has_stacks) != 0 { Reach::Whole } else { Reach::Nothing };
    submit(&SAMPLES, state_of(&context), reach, |tick| describe(&context, tick));
    counters::settle_turn();
    0
}

#[perf_event]
pub fn mpi_sample(context: PerfEventContext) -> u32 {
    submit(&MPI_SAMPLES, state_of(&context), Reach::Whole, |tick| describe(&context, tick));
    0
}

#[inline(always)]
fn describe(context: &PerfEventContext, tick: &mut Tick) {
    let task = current_task();
    tick.period_ns = sample_period(context);
    tick.run_time_ns = typed_field(task, config!(offsets.task_run_time));
    tick.switches = typed_field::<u64>(task, config!(offsets.task_voluntary_switches))
        + typed_field::<u64>(task, config!(offsets.task_forced_switches));
    read_kernel_frames(context, &mut tick.kernel_frames);
}

/// Returns the state of the thread that a perf event has interrupted.
#[inline(always)]
pub fn state_of(context: &PerfEventContext) -> ThreadState {
    if is_kernel_address(Registers::of(context).ip()) {
        ThreadState::KERNEL
    } else {
        ThreadState::USER
    }
}

#[inline(always)]
fn has_room() -> bool {
    SAMPLES.query(BPF_RB_AVAIL_DATA.into()) < SAMPLES.query(BPF_RB_RING_SIZE.into()) / 2
}

/// Writes a record that a later one can stand in for, and that so must not crowd others out.
#[inline(always)]
pub fn emit_if_room<P: Payload>(state: ThreadState, reach: Reach, payload: P) -> Option<()> {
    has_room().then_some(())?;
    submit(&SAMPLES, state, reach, |own| *own = payload)
}

/// Writes a record without a stack, whose payload is too large for a program's own stack.
#[inline(always)]
pub fn emit_in_place<P: Payload>(fill_payload: impl FnOnce(&mut P)) {
    submit(&SAMPLES, ThreadState::KERNEL, Reach::Nothing, fill_payload);
}

/// Waits until the ring is at most half full. A program can allocate faster than the collector can
/// unwind, and a lost allocation would send samples to the wrong object.
#[inline(always)]
pub fn wait_for_room(stack: u64) {
    if !has_room() {
        wait::until(stack, || has_room() || tasks::current().is_none());
    }
}

/// Reports an event of the memory collector, for which only the frames up to the program's own line
/// matter.
#[inline(always)]
pub fn emit<P: Payload>(state: ThreadState, payload: P) {
    submit(&SAMPLES, state, Reach::Near, |own| *own = payload);
}

/// Writes a record about the running thread. The payload is filled in place, because it may be too
/// large for a program's stack.
#[inline(always)]
fn submit<P: Payload>(
    ring: &RingBuf,
    state: ThreadState,
    reach: Reach,
    fill_payload: impl FnOnce(&mut P),
) -> Option<()> {
    let process = tasks::current()?;
    let is_held = process.held_thread.get() == u64::from(thread_id());
    let state = if is_held { ThreadState::HELD } else { state };
    let stack = Plan::new(process, if P::HAS_STACK { reach } else { Reach::Nothing });

    // The collector also looks on a timer, so it is woken only before the ring overflows.
    let is_filling = ring.query(BPF_RB_AVAIL_DATA.into()) > ring.query(BPF_RB_RING_SIZE.into()) / 4;
    let wakeup = if is_filling && process.role.get() == Role::TARGET {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    let stack_offset = (size_of::<Header>() + size_of::<P>()) as u32;
    let fill = |record: &mut RingRecord| {
        let header: &mut Header = record.part(0)?;
        (header.time_ns, header.kind, header.state) = (now_ns(), P::KIND, state);
        (header.pid, header.thread) = (process.pid.get(), tasks::current_thread());
        (header.image, header.forked_from) = (process.image.get(), process.forked_from.get());
        (header.cpu, header.stack_start) = (cpu(), stack.start);
        read_thread_name(&mut header.thread_name);
        fill_payload(record.part(size_of::<Header>() as u32)?);
        if P::HAS_STACK { stack.copy(process, record, stack_offset) } else { Some(()) }
    };
    let bytes = stack_offset + if P::HAS_STACK { stack.bytes() } else { 0 };
    let submitted = RingRecord::submit(ring, bytes, wakeup.into(), fill);
    // In an NMI the kernel does not wait for the ring's lock, however empty the ring is.
    let may_be_nmi = P::KIND == Access::KIND || P::KIND == Events::KIND;
    submitted.or_lose(if may_be_nmi && !is_filling { Loss::BusyRing } else { Loss::Sample })
}
