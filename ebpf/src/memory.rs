//! Samples of memory accesses and first touches, and the allocations that give addresses a meaning.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{map, perf_event, uprobe, uretprobe};
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};
use aya_ebpf::programs::{PerfEventContext, ProbeContext, RetProbeContext};
use sonde_common::loss::Loss;
use sonde_common::sample::{Allocator, Kind, PIECE_BITS};

use crate::arch::{REGISTER_ARGUMENTS, Registers, is_kernel_address};
use crate::helpers::{Entries, field, now_ns, peek_user, sampled_address, thread_id, zeroes};
use crate::samples::{Event, emit, wait_for_room};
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

/// The allocator call that each thread is in: its frame, its function, and
/// its first arguments.
#[map]
static ALLOCATING: HashMap<u32, [u64; 2 + REGISTER_ARGUMENTS]> = growing();

/// On PEBS or IBS.
#[perf_event]
pub fn access_sample(context: PerfEventContext) -> u32 {
    // The context is really a `bpf_perf_event_data_kern`, whose second word points at the sample.
    let data = field(context.as_ptr() as u64, 8);
    let ip = Registers::of(&context).ip();
    let details = [
        ip,
        field(data, config!(offsets.sample_data_src)),
        field(data, config!(offsets.sample_weight)),
    ];
    emit(&Event {
        kind: Kind::ACCESS,
        in_kernel: is_kernel_address(ip),
        address: sampled_address(&context),
        details,
    });
    0
}

#[perf_event]
pub fn fault_sample(context: PerfEventContext) -> u32 {
    fault(Registers::of(&context).ip(), sampled_address(&context));
    0
}

#[inline(always)]
fn fault(ip: u64, address: u64) -> Option<()> {
    const MIX: u64 = 0x9e37_79b9_7f4a_7c15;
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
    emit(&Event { kind: Kind::FAULT, in_kernel: is_kernel_address(ip), address, details: [0; 3] });
    Some(())
}

/// In the C library, just after the system call of `mmap`, `mremap` or `munmap`. The cookie is the
/// [`Kind`], and the arguments are still in their registers.
#[uprobe]
pub fn mapping_changed(context: ProbeContext) {
    let registers = Registers::of(&context);
    if let Some(kind) = cookie(&context).filter(|_| !is_kernel_address(registers.result())) {
        let [first, second, third, fourth] = registers.system_call_arguments();
        let (address, details) = match Kind(kind as u32) {
            Kind::MAP => (registers.result(), [second, third, fourth]),
            Kind::REMAP => (registers.result(), [third, first, second]),
            _ => (first, [second, 0, 0]),
        };
        emit(&Event { kind: Kind(kind as u32), in_kernel: false, address, details });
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
        return (address != 0).then(|| {
            emit(&Event { kind: Kind::FREE, in_kernel: false, address, details: [0; 3] })
        });
    }
    let call = ALLOCATING.entry_or(&thread_id(), zeroes()).or_lose(Loss::Allocation)?;
    // Allocators call each other, and the outermost call is the program's.
    if call[0] == 0 || registers.entered_frame() > call[0] {
        (call[0], call[1]) = (registers.entered_frame(), function);
        registers.save_arguments(&mut call[2..]);
    }
    Some(())
}

#[uretprobe]
pub fn allocator_return(context: RetProbeContext) {
    leave(Registers::of(&context));
}

#[inline(always)]
fn leave(registers: Registers) -> Option<()> {
    let &mut [frame, function, first, second, third, ..] = ALLOCATING.entry(&thread_id())?;
    if frame != registers.returned_frame() {
        return None;
    }
    let _ = ALLOCATING.remove(thread_id());
    let mut address = registers.result();
    let (bytes, old) = match Allocator(function) {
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
    (address != 0).then(|| {
        emit(&Event { kind: Kind::ALLOCATE, in_kernel: false, address, details: [bytes, old, 0] })
    })
}
