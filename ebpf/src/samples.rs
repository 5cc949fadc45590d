//! Takes a thread's registers and stack, for the collector to unwind.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::PerfEventContext;
use sonde_common::counters::MAX_EVENTS;
use sonde_common::loss::Loss;
use sonde_common::sample::{Kind, STACK_PIECE, Sample};
use sonde_common::task::Role;

use crate::arch::{RED_ZONE, Registers, STACK_POINTER_WORD, is_kernel_address};
use crate::helpers::{
    Record, cpu, current_task, field, now_ns, peek_user, read_kernel, read_thread_name,
    user_registers,
};
use crate::state::{OrLose, config};
use crate::{counters, mpi, tasks, wait};

/// The loader sets its size.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The samples that stand in for the times of MPI calls where only their entries are probed.
#[map]
static MPI_SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// What a program knows about a sample. See [`Sample`].
pub struct Event {
    pub kind: Kind,
    pub in_kernel: bool,
    pub address: u64,
    pub details: [u64; 3],
}

#[perf_event]
pub fn clock_sample(context: PerfEventContext) -> u32 {
    let in_kernel = is_kernel_address(Registers::of(&context).ip());
    let event = Event { kind: Kind::CLOCK, in_kernel, address: 0, details: [0; 3] };
    sample(&SAMPLES, &event, counters::since_last_sample);
    0
}

#[perf_event]
pub fn mpi_sample(context: PerfEventContext) -> u32 {
    let in_kernel = is_kernel_address(Registers::of(&context).ip());
    let event = Event { kind: Kind::MPI_CLOCK, in_kernel, address: 0, details: [0; 3] };
    sample(&MPI_SAMPLES, &event, |_| {});
    0
}

/// A program can allocate faster than the collector can unwind, and a lost allocation would send
/// samples to the wrong object.
#[inline(always)]
pub fn wait_for_room(stack: u64) {
    let has_room =
        || SAMPLES.query(BPF_RB_AVAIL_DATA.into()) < SAMPLES.query(BPF_RB_RING_SIZE.into()) / 2;
    if !has_room() {
        wait::until(stack, move || has_room() || tasks::current().is_none());
    }
}

#[inline(always)]
pub fn emit(event: &Event) {
    sample(&SAMPLES, event, |_| {});
}

/// `count` is a parameter, because a sleepable program may not even refer to a perf event.
#[inline(always)]
fn sample(ring: &RingBuf, event: &Event, count: impl FnOnce(&mut [u64; MAX_EVENTS])) -> Option<()> {
    let process = tasks::current()?;
    let task = current_task();
    let memory: u64 = field(task, config!(offsets.task_mm));
    let registers = user_registers();
    let sp: u64 = if memory == 0 { 0 } else { field(registers, STACK_POINTER_WORD * 8) };
    let stack_start = sp.wrapping_sub(RED_ZONE) & !u64::from(STACK_PIECE - 1);
    let thread_pointer = field(task, config!(offsets.task_thread_pointer));
    let most = match event.kind {
        _ if sp == 0 => 0,
        Kind::ACCESS | Kind::UNMAP | Kind::FREE => 0,
        Kind::CLOCK => config!(clock_stack_pieces),
        Kind::MPI_CLOCK => config!(stack_pieces),
        // Only the frames up to the program's own line matter.
        _ => config!(stack_pieces) / 8 + 1,
    };
    let pieces = stack_pieces(memory, thread_pointer, stack_start).min(most);

    // The collector also looks on a timer, so it is woken only before the ring overflows.
    let is_filling = ring.query(BPF_RB_AVAIL_DATA.into()) > ring.query(BPF_RB_RING_SIZE.into()) / 4;
    let wakeup = if is_filling && process.role == Role::TARGET {
        BPF_RB_FORCE_WAKEUP
    } else {
        BPF_RB_NO_WAKEUP
    };
    let bytes = size_of::<Sample>() as u32 + pieces * STACK_PIECE;
    let fill = |record: &Record| {
        let sample: &mut Sample = record.part(0)?;
        sample.time_ns = now_ns();
        (sample.pid, sample.thread) = (process.pid, tasks::current_thread());
        (sample.image, sample.forked_from) = (process.image, process.forked_from);
        (sample.kind, sample.address, sample.details) = (event.kind, event.address, event.details);
        sample.thread_pointer = thread_pointer;
        (sample.cpu, sample.in_kernel) = (cpu(), event.in_kernel.into());
        read_thread_name(&mut sample.thread_name);
        read_kernel(&mut sample.registers, if memory == 0 { 0 } else { registers });
        sample.stepped =
            field(field(task, config!(offsets.task_utask)), config!(offsets.utask_vaddr));
        mpi::replaced(&mut sample.replaced);
        sample.stack_start = stack_start;
        count(&mut sample.counts);
        // The first bound is for the verifier, and the second is the record's own end.
        for index in 0..config!(stack_pieces) + 1 {
            let offset = index * STACK_PIECE;
            let Some(piece) = record.part(size_of::<Sample>() as u32 + offset) else { break };
            peek_user::<[u8; STACK_PIECE as usize]>(piece, stack_start + u64::from(offset));
        }
        Some(())
    };
    Record::submit(ring, bytes, wakeup.into(), fill).or_lose(Loss::Sample)
}

/// How much of the stack is in use. The first thread's ends where its arguments begin, and another
/// thread's at its control block. A coroutine's end is not known.
#[inline(always)]
fn stack_pieces(memory: u64, thread_pointer: u64, start: u64) -> u32 {
    const LARGEST_STACK: u64 = 1 << 30;
    let first: u64 = field(memory, config!(offsets.mm_start_stack));
    match first.wrapping_sub(start).min(thread_pointer.wrapping_sub(start)) {
        bytes @ ..LARGEST_STACK => bytes as u32 / STACK_PIECE + 1,
        _ => config!(stack_pieces) / 4,
    }
}
