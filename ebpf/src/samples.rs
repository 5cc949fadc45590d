//! Takes a thread's registers and stack, for the collector to unwind.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::PerfEventContext;
use sonde_common::loss::Loss;
use sonde_common::sample::{Header, Payload, STACK_PIECE, ThreadState, Tick, UserContext};
use sonde_common::task::Role;

use crate::arch::{RED_ZONE, Registers, is_kernel_address, saved_stack_pointer};
use crate::helpers::{
    RingRecord, cpu, current_task, field, now_ns, peek_user, read_kernel, read_thread_name,
    sample_period, thread_id, user_registers,
};
use crate::state::{OrLose, config};
use crate::{counters, returns, tasks, wait};

/// The ring of all records but those of `MPI_SAMPLES`. The loader sets its size.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The samples that stand in for the times of MPI calls where only their entries are probed.
#[map]
static MPI_SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[perf_event]
pub fn clock_sample(context: PerfEventContext) -> u32 {
    submit(&SAMPLES, state_of(&context), config!(clock_stack_pieces), |tick: &mut Tick| {
        tick.weight_ns = sample_period(&context);
        counters::since_last_sample(&mut tick.counts);
    });
    0
}

#[perf_event]
pub fn mpi_sample(context: PerfEventContext) -> u32 {
    submit(&MPI_SAMPLES, state_of(&context), config!(stack_pieces), |tick: &mut Tick| {
        (tick.weight_ns, tick.counts) = (sample_period(&context), [0; _]);
    });
    0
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
pub fn emit_if_room<P: Payload>(state: ThreadState, most_pieces: u32, payload: P) -> Option<()> {
    has_room().then_some(())?;
    submit(&SAMPLES, state, most_pieces, |own| *own = payload)
}

/// Writes a record without a stack, whose payload is too large for a program's own stack.
#[inline(always)]
pub fn emit_in_place<P: Payload>(fill_payload: impl FnOnce(&mut P)) {
    submit(&SAMPLES, ThreadState::KERNEL, 0, fill_payload);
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
    submit(&SAMPLES, state, config!(stack_pieces) / 8 + 1, |own| *own = payload);
}

/// Writes a record about the running thread, with at most `most_pieces` of its stack. The payload is
/// filled in place, because it may be too large for a program's stack.
#[inline(always)]
fn submit<P: Payload>(
    ring: &RingBuf,
    state: ThreadState,
    most_pieces: u32,
    fill_payload: impl FnOnce(&mut P),
) -> Option<()> {
    let process = tasks::current()?;
    let is_held = process.held_thread.get() == u64::from(thread_id());
    let state = if is_held { ThreadState::HELD } else { state };
    let task = current_task();
    let memory: u64 = field(task, config!(offsets.task_mm));
    let registers = user_registers();
    let sp: u64 = if memory == 0 { 0 } else { saved_stack_pointer(registers) };
    let stack_start = sp.wrapping_sub(RED_ZONE) & !u64::from(STACK_PIECE - 1);
    let thread_pointer = field(task, config!(offsets.task_thread_pointer));
    let pieces = match P::HAS_STACK && sp != 0 {
        true => stack_pieces(memory, thread_pointer, stack_start).min(most_pieces),
        false => 0,
    };

    // The collector also looks on a timer, so it is woken only before the ring overflows.
    let is_filling = ring.query(BPF_RB_AVAIL_DATA.into()) > ring.query(BPF_RB_RING_SIZE.into()) / 4;
    let wakeup = if is_filling && process.role.get() == Role::TARGET {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    let context_offset = (size_of::<Header>() + size_of::<P>()) as u32;
    let stack_offset =
        context_offset + if P::HAS_STACK { size_of::<UserContext>() as u32 } else { 0 };
    let fill = |record: &mut RingRecord| {
        let header: &mut Header = record.part(0)?;
        (header.time_ns, header.kind, header.state) = (now_ns(), P::KIND, state);
        (header.pid, header.thread) = (process.pid.get(), tasks::current_thread());
        (header.image, header.forked_from) = (process.image.get(), process.forked_from.get());
        (header.cpu, header.stack_start) = (cpu(), stack_start);
        read_thread_name(&mut header.thread_name);
        fill_payload(record.part(size_of::<Header>() as u32)?);
        if !P::HAS_STACK {
            return Some(());
        }
        let user: &mut UserContext = record.part(context_offset)?;
        read_kernel(&mut user.registers, if memory == 0 { 0 } else { registers });
        user.thread_pointer = thread_pointer;
        let utask = field(task, config!(offsets.task_utask));
        user.stepped = field(utask, config!(offsets.utask_vaddr));
        returns::list(utask, &mut user.pending_returns);
        // The first bound is for the verifier, and the second is the record's own end.
        for index in 0..config!(stack_pieces) + 1 {
            let offset = index * STACK_PIECE;
            let Some(piece) = record.part(stack_offset + offset) else { break };
            peek_user::<[u8; STACK_PIECE as usize]>(piece, stack_start + u64::from(offset));
        }
        Some(())
    };
    RingRecord::submit(ring, stack_offset + pieces * STACK_PIECE, wakeup.into(), fill)
        .or_lose(Loss::Sample)
}

/// Returns how many pieces of the stack are in use. The first thread's stack ends where its
/// arguments begin, and another thread's at its control block. A coroutine's end is not known.
#[inline(always)]
fn stack_pieces(memory: u64, thread_pointer: u64, start: u64) -> u32 {
    const LARGEST_STACK: u64 = 1 << 30;
    let first: u64 = field(memory, config!(offsets.mm_start_stack));
    match first.wrapping_sub(start).min(thread_pointer.wrapping_sub(start)) {
        bytes @ ..LARGEST_STACK => bytes as u32 / STACK_PIECE + 1,
        _ => config!(stack_pieces) / 4,
    }
}
