//! Samples of memory accesses and first touches, and the allocations that give addresses a meaning.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, perf_event, uprobe, uretprobe};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RetProbeContext};
use bytemuck::{Pod, Zeroable};
use sonde_common::arch::{MMAP, MREMAP, MUNMAP, REGISTER_ARGUMENTS, system_call};
use sonde_common::heap::Signature;
use sonde_common::loss::Loss;
use sonde_common::sample::{
    Access, Allocation, Fault, Free, Mmap, Mremap, Munmap, PIECE_BITS, ThreadState,
};

use crate::arch::{Registers, saved_arguments, saved_entry_registers};
use crate::helpers::{field, now_ns, peek_user, sample_period, sampled_address, thread_id};
use crate::maps::{OwnEntries, growing, slot};
use crate::samples::{emit, state_of, wait_for_room};
use crate::state::{OrLose, config, cookie};
use crate::tasks;

/// These are the kernel's `PERF_SAMPLE_ADDR`, `PERF_SAMPLE_DATA_SRC` and `PERF_SAMPLE_WEIGHT_TYPE`.
const HAS_ADDRESS: u64 = 1 << 3;
const HAS_DATA_SOURCE: u64 = 1 << 15;
const HAS_WEIGHT: u64 = 1 << 14 | 1 << 24;

const SEEN_BITS: u32 = 14;

/// On average each CPU may sample a fault this often, in bursts of up to this many.
const FAULT_EVERY_NS: u64 = 1_000_000;
const FAULT_BURST: u64 = 1000;

/// Hashes of the faults that were sampled lately.
#[map]
static FAULTS_SEEN: Array<u64> = Array::with_max_entries(1 << SEEN_BITS, 0);

/// The time up to which this CPU has used its allowance.
#[map]
static FAULTS_ALLOWANCE: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);

/// A call to an allocator that has yet to return.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct AllocatorCall {
    frame: u64,
    /// The number of its [`Signature`].
    function: u64,
    called_ns: u64,
    arguments: [u64; REGISTER_ARGUMENTS],
}

/// The outermost allocator call that each thread is in.
#[map]
static ALLOCATING: HashMap<u32, AllocatorCall> = growing();

/// Runs at each sample of PEBS or IBS.
#[perf_event]
pub fn access_sample(context: PerfEventContext) -> u32 {
    // The context is really a `bpf_perf_event_data_kern`, whose second word points at the sample.
    let data = field(context.as_ptr() as u64, 8);
    // A field that the driver has not filled in may hold anything.
    let flags: u64 = field(data, config!(offsets.sample_flags));
    let if_filled = |flag: u64, value| if flags & flag != 0 { value } else { 0 };
    let access = Access {
        address: if_filled(HAS_ADDRESS, sampled_address(&context)),
        instruction: Registers::of(&context).ip(),
        data_source: if_filled(HAS_DATA_SOURCE, field(data, config!(offsets.sample_data_src))),
        latencies: if_filled(HAS_WEIGHT, field(data, config!(offsets.sample_weight))),
        period: sample_period(&context),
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
    let who = u64::from(tasks::current()?.image.get().0) << 32 | u64::from(thread_id());
    let hash =
        ((who.wrapping_mul(MIX) ^ ip).wrapping_mul(MIX) ^ address >> PIECE_BITS).wrapping_mul(MIX);
    let seen = slot(&FAULTS_SEEN, (hash >> (64 - SEEN_BITS)) as u32)?;
    if seen.get() == hash {
        return None;
    }
    // SAFETY: the entry is this CPU's, and a perf event's program is not preempted.
    let used_until_ns = unsafe { &mut *FAULTS_ALLOWANCE.get_ptr_mut(0)? };
    let time_ns = now_ns();
    if *used_until_ns > time_ns {
        return None;
    }
    *used_until_ns =
        (*used_until_ns).max(time_ns.saturating_sub(FAULT_BURST * FAULT_EVERY_NS)) + FAULT_EVERY_NS;
    seen.set(hash);
    emit(state_of(context), Fault { address });
    Some(())
}

/// Reports what a system call has mapped or unmapped. `registers` are the thread's `pt_regs`.
#[inline(always)]
pub fn mapping_changed(registers: u64, result: u64) -> Option<()> {
    const MAP_TYPE_AND_ANONYMOUS: i32 = 0x2f;
    const MAP_PRIVATE_ANONYMOUS: i32 = 0x22;
    const MAP_FIXED: i32 = 0x10;
    let number = system_call(&saved_entry_registers(registers)).filter(|_| !is_error(result))?;
    let ([first, second, third, fourth], state) = (saved_arguments(registers), ThreadState::KERNEL);
    let (address, protection, flags) = (result, third as i32, fourth as i32);
    match number {
        MMAP if flags & MAP_TYPE_AND_ANONYMOUS == MAP_PRIVATE_ANONYMOUS => {
            emit(state, Mmap { address, bytes: second, protection, flags });
        }
        // `/proc` names files and shared memory, so all that matters is what they replace.
        MMAP if flags & MAP_FIXED != 0 => emit(state, Munmap { address, bytes: second }),
        MREMAP => {
            let (old_address, old_bytes) = (first, second);
            emit(state, Mremap { address, bytes: third, old_address, old_bytes, flags: fourth });
        }
        MUNMAP => emit(state, Munmap { address: first, bytes: second }),
        _ => {}
    }
    Some(())
}

/// A system call that fails returns a negated `errno`, which no address of a process looks like.
fn is_error(result: u64) -> bool {
    (result as i64) < 0
}

/// Runs at the entry of an allocating function, or of `free`. The cookie is the [`Signature`].
#[uprobe(sleepable)]
pub fn allocator_enter(context: ProbeContext) {
    enter(&context);
}

#[inline(always)]
fn enter(context: &ProbeContext) -> Option<()> {
    tasks::current()?;
    let (registers, function) = (Registers::of(context), cookie(context)?);
    wait_for_room(registers.sp());
    if function == Signature::FREE.0 {
        let address = registers.first_argument();
        return (address != 0).then(|| emit(ThreadState::USER, Free { address }));
    }
    // SAFETY: the entry is this thread's, and this is the program's only reference to it.
    let call = unsafe { ALLOCATING.own_entry_or_zeroes(&thread_id()) }.or_lose(Loss::Allocation)?;
    // Allocators call each other, and the outermost call is the program's.
    if call.frame == 0 || registers.entered_frame() > call.frame {
        (call.frame, call.function, call.called_ns) =
            (registers.entered_frame(), function, now_ns());
        registers.save_arguments(&mut call.arguments);
    }
    Some(())
}

#[uretprobe]
pub fn allocator_return(context: RetProbeContext) {
    leave(Registers::of(&context));
}

#[inline(always)]
fn leave(registers: Registers) -> Option<()> {
    // SAFETY: the entry is this thread's, and this is the program's only reference to it.
    let &mut AllocatorCall { frame, function, called_ns, arguments: [first, second, third, ..] } =
        unsafe { ALLOCATING.own_entry(&thread_id()) }?;
    if frame != registers.returned_frame() {
        return None;
    }
    let _ = ALLOCATING.remove(thread_id());
    let mut address = registers.result();
    let (bytes, old_address) = match Signature(function) {
        Signature::MALLOC => (first, 0),
        Signature::CALLOC => (first.wrapping_mul(second), 0),
        Signature::REALLOC => (second, first),
        Signature::POSIX_MEMALIGN if address as u32 == 0 => {
            peek_user(&mut address, first);
            (third, 0)
        }
        Signature::MEMALIGN => (second, 0),
        _ => return None,
    };
    (address != 0)
        .then(|| emit(ThreadState::USER, Allocation { address, bytes, old_address, called_ns }))
}
