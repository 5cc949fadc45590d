//! Takes a thread's registers and stack, for the collector to unwind.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::macros::{map, perf_event};
use aya_ebpf::maps::RingBuf;
use aya_ebpf::programs::PerfEventContext;
use sonde_common::loss::Loss;
use sonde_common::sample::{STACK_PIECE, Sample};

use crate::arch::{RED_ZONE, Registers, STACK_POINTER_WORD, is_kernel_address};
use crate::helpers::{
    Record, cpu, current_task, field, now_ns, peek_user, read_kernel, read_thread_name,
    user_registers,
};
use crate::state::{OrLose, config};
use crate::{mpi, tasks};

/// The loader sets its size.
#[map]
static SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[perf_event]
pub fn clock_sample(context: PerfEventContext) -> u32 {
    sample(is_kernel_address(Registers::of(&context).ip()));
    0
}

#[inline(always)]
fn sample(in_kernel: bool) -> Option<()> {
    let pid = tasks::current()?.pid;
    let task = current_task();
    let memory: u64 = field(task, config!(offsets.task_mm));
    let registers = user_registers();
    let sp: u64 = if memory == 0 { 0 } else { field(registers, STACK_POINTER_WORD * 8) };
    let stack_start = sp.wrapping_sub(RED_ZONE) & !u64::from(STACK_PIECE - 1);
    let pieces = if sp == 0 { 0 } else { stack_pieces(task, memory, stack_start) };

    // The collector also looks on a timer, so it is woken only before the ring overflows.
    let is_filling =
        SAMPLES.query(BPF_RB_AVAIL_DATA.into()) > SAMPLES.query(BPF_RB_RING_SIZE.into()) / 4;
    let wakeup = if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let bytes = size_of::<Sample>() as u32 + pieces * STACK_PIECE;
    let fill = |record: &Record| {
        let sample: &mut Sample = record.part(0)?;
        sample.time_ns = now_ns();
        (sample.pid, sample.thread) = (pid, tasks::current_thread());
        (sample.cpu, sample.in_kernel) = (cpu(), in_kernel.into());
        read_thread_name(&mut sample.thread_name);
        read_kernel(&mut sample.registers, if memory == 0 { 0 } else { registers });
        sample.stepped =
            field(field(task, config!(offsets.task_utask)), config!(offsets.utask_vaddr));
        mpi::replaced(&mut sample.replaced);
        sample.stack_start = stack_start;
        // The first bound is for the verifier, and the second is the record's own end.
        for index in 0..config!(stack_pieces) {
            let offset = index * STACK_PIECE;
            let Some(piece) = record.part(size_of::<Sample>() as u32 + offset) else { break };
            peek_user::<[u8; STACK_PIECE as usize]>(piece, stack_start + u64::from(offset));
        }
        Some(())
    };
    Record::submit(&SAMPLES, bytes, wakeup.into(), fill).or_lose(Loss::Sample)
}

/// How much of the stack is in use. The first thread's ends where its arguments begin, and another
/// thread's at its control block. A coroutine's end is not known.
#[inline(always)]
fn stack_pieces(task: u64, memory: u64, start: u64) -> u32 {
    const LARGEST_STACK: u64 = 1 << 30;
    let first: u64 = field(memory, config!(offsets.mm_start_stack));
    let other: u64 = field(task, config!(offsets.task_thread_pointer));
    let most = config!(stack_pieces);
    match first.wrapping_sub(start).min(other.wrapping_sub(start)) {
        bytes @ ..LARGEST_STACK => most.min(bytes as u32 / STACK_PIECE + 1),
        _ => most / 4,
    }
}
