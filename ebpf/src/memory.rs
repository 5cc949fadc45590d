//! Samples of memory accesses and first touches, and the allocations that give addresses a meaning.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, perf_event, uprobe, uretprobe};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RetProbeContext};
use sonde_common::loss::Loss;
use sonde_common::sample::{
    Access, Allocation, Allocator, Fault, Free, Mmap, Mremap, Munmap, PIECE_BITS, Payload,
    RecordKind, ThreadState,
};

use crate::arch::{REGISTER_ARGUMENTS, Registers, is_kernel_address};
use crate::helpers::{Entries, field, now_ns, peek_user, sampled_address, thread_id, zeroes};
use crate::samples::{emit, state_of, wait_for_room};
use crate::state::{OrLose, config, cookie, growing, slot};
use crate::tasks;

const SEEN_BITS: u32 = 14;

/// Each CPU may sample a fault this often, and save up for this many.
const FAULT_EVERY_NS: u64 = 1_000_000;
const FAULT_BURST: u64 = 1000;

/// Hashes of the faults that were sampled lately.
#[map]
static FAULTS_SEEN: Array<u64> = Array::with_max_entries(1 << SEEN_BITS, 0);

/// The time up to which this CPU has used its allowance.
#[map]
static FAULTS_PAID: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// The allocator call that each thread is in: its frame, its function, the time at which it began,
/// and its first arguments.
#[map]
static ALLOCATING: HashMap<u32, [u64; 3 + REGISTER_ARGUMENTS]> = growing();

/// On PEBS or IBS.
#[perf_event]
pub fn access_sample(context: PerfEventContext) -> u32 {
    // The context is really a `bpf_perf_event_data_kern`, whose second word points at the sample.
    let data = field(context.as_ptr() as u64, 8);
    let access = Access {
        address: sampled_address(&context),
        instruction: Registers::of(&context).ip(),
        data_source: field(data, config!(offsets.sample_data_src)),
        latencies: field(data, config!(offsets.sample_weight)),
    };
    emit(state_of(&context), access);
    0
}

#[perf_event]
pub fn fault_sample(context: PerfEventContext) -> u32 {
    fault(&context);
    0
}

#[inline(always)]
fn fault(context: &PerfEventContext) -> Option<()> {
    const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
    let (ip, address) = (Registers::of(context).ip(), sampled_address(context));
    let who = u64::from(tasks::current()?.image.0) << 32 | u64::from(thread_id());
    let hash =
        ((who.wrapping_mul(MIX) ^ ip).wrapping_mul(MIX) ^ address >> PIECE_BITS).wrapping_mul(MIX);
    let seen = slot(&FAULTS_SEEN, (hash >> (64 - SEEN_BITS)) as u32)?;
    if *seen == hash {
        return None;
    }
    // SAFETY: the entry is this CPU's, and a perf event's program is not preempted.
    let paid = unsafe { &mut *FAULTS_PAID.get_ptr_mut(0)? };
    let time_ns = now_ns();
    if *paid > time_ns {
        return None;
    }
    *paid = (*paid).max(time_ns.saturating_sub(FAULT_BURST * FAULT_EVERY_NS)) + FAULT_EVERY_NS;
    *seen = hash;
    emit(state_of(context), Fault { address });
    Some(())
}

/// In the C library, just after the system call of `mmap`, `mremap` or `munmap`. The cookie is the
/// [`RecordKind`], and the arguments are still in their registers.
#[uprobe]
pub fn mapping_changed(context: ProbeContext) {
    let registers = Registers::of(&context);
    if let Some(kind) = cookie(&context).filter(|_| !is_kernel_address(registers.result())) {
        let [first, second, third, fourth] = registers.system_call_arguments();
        let (state, address) = (ThreadState::USER, registers.result());
        match RecordKind(kind as u32) {
            Mmap::KIND => {
                let (protection, flags) = (third as i32, fourth as i32);
                emit(state, Mmap { address, bytes: second, protection, flags });
            }
            Mremap::KIND => {
                let (old_address, old_bytes) = (first, second);
                emit(
                    state,
                    Mremap { address, bytes: third, old_address, old_bytes, flags: fourth },
                );
            }
            _ => emit(state, Munmap { address: first, bytes: second }),
        }
    }
}

/// The cookie is the [`Allocator`].
#[uprobe(sleepable)]
pub fn allocator_enter(context: ProbeContext) {
    enter(&context);
}

#[inline(always)]
fn enter(context: &ProbeContext) -> Option<()> {
    tasks::current()?;
    let (registers, function) = (Registers::of(context), cookie(context)?);
    wait_for_room(registers.sp());
    if function == Allocator::FREE.0 {
        let address = registers.system_call_arguments()[0];
        return (address != 0).then(|| emit(ThreadState::USER, Free { address }));
    }
    let call = ALLOCATING.entry_or(&thread_id(), zeroes()).or_lose(Loss::Allocation)?;
    // Allocators call each other, and the outermost call is the program's.
    if call[0] == 0 || registers.entered_frame() > call[0] {
        (call[0], call[1], call[2]) = (registers.entered_frame(), function, now_ns());
        registers.save_arguments(&mut call[3..]);
    }
    Some(())
}

#[uretprobe]
pub fn allocator_return(context: RetProbeContext) {
    leave(Registers::of(&context));
}

#[inline(always)]
fn leave(registers: Registers) -> Option<()> {
    let &mut [frame, function, called_ns, first, second, third, ..] =
        ALLOCATING.entry(&thread_id())?;
    if frame != registers.returned_frame() {
        return None;
    }
    let _ = ALLOCATING.remove(thread_id());
    let mut address = registers.result();
    let (bytes, old_address) = match Allocator(function) {
        Allocator::MALLOC => (first, 0),
        Allocator::CALLOC => (first.wrapping_mul(second), 0),
        Allocator::REALLOC => (second, first),
        Allocator::POSIX_MEMALIGN if address as u32 == 0 => {
            peek_user(&mut address, first);
            (third, 0)
        }
        Allocator::MEMALIGN => (second, 0),
        _ => return None,
    };
    (address != 0)
        .then(|| emit(ThreadState::USER, Allocation { address, bytes, old_address, called_ns }))
}
