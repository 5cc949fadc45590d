//! Safe forms of the kernel's helpers.

use core::ffi::c_void;
use core::mem::MaybeUninit;
use core::ops::ControlFlow;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{bpf_dynptr, bpf_perf_event_data};
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::maps::{PerfEventArray, RingBuf};
use aya_ebpf::programs::PerfEventContext;
use bytemuck::{Pod, Zeroable};
use sonde_common::counters::Reading;

pub fn now_ns() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_ktime_get_ns() }
}

/// Returns the kernel's own id of the running thread, whatever PID namespace that is in.
pub fn thread_id() -> u32 {
    aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32
}

/// Returns the address of the running thread's `task_struct`, whose type the verifier knows.
pub fn current_task() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_get_current_task_btf() as u64 }
}

#[inline(always)]
pub fn sampled_address(context: &PerfEventContext) -> u64 {
    // SAFETY: that is the type of this context.
    unsafe { (&raw const (*context.as_ptr().cast::<bpf_perf_event_data>()).addr).read_volatile() }
}

/// Returns the period of the event that has taken a sample. That of a clock is in nanoseconds.
#[inline(always)]
pub fn sample_period(context: &PerfEventContext) -> u64 {
    let data = context.as_ptr().cast::<bpf_perf_event_data>();
    // SAFETY: that is the type of this context.
    unsafe { (&raw const (*data).sample_period).read_volatile() }
}

/// Reads the count of the event in a slot, unless that has none.
#[inline(always)]
pub fn read_count(events: &PerfEventArray<u32>, slot: u32) -> Option<u64> {
    let map = core::ptr::from_ref(events).cast_mut().cast();
    // SAFETY: the argument is such a map.
    let value = unsafe { bpf::bpf_perf_event_read(map, slot.into()) };
    (value as i64 >= 0).then_some(value)
}

/// Reads the count and the times of the event in a slot, unless that has none.
#[inline(always)]
pub fn read_count_and_times(events: &PerfEventArray<u32>, slot: u32) -> Option<Reading> {
    let (map, mut reading) = (core::ptr::from_ref(events).cast_mut().cast(), Reading::zeroed());
    // SAFETY: a `Reading` is laid out as what the helper writes.
    let result = unsafe {
        bpf::bpf_perf_event_read_value(
            map,
            slot.into(),
            (&raw mut reading).cast(),
            size_of::<Reading>() as u32,
        )
    };
    (result == 0).then_some(reading)
}

pub fn random() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_get_prandom_u32() }
}

/// Copies a string of the kernel's, and returns its length with the NUL, or 0 if that fails.
#[inline(always)]
pub fn read_kernel_string<const N: usize>(to: &mut [u8; N], address: u64) -> u32 {
    let (to, from) = (to.as_mut_ptr().cast(), address as *const c_void);
    // SAFETY: the helper checks the source, and writes at most the given size.
    unsafe { bpf::bpf_probe_read_kernel_str(to, N as u32, from) }.max(0) as u32
}

pub fn cpu() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_get_smp_processor_id() }
}

/// Returns the address at which the kernel keeps the running thread's user registers.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the argument is a task.
    unsafe { bpf::bpf_task_pt_regs(bpf::bpf_get_current_task_btf()) as u64 }
}

/// Reads the kernel's memory. The value is zeroed if that fails.
#[inline(always)]
pub fn read_kernel<T: Pod>(value: &mut T, address: u64) {
    let to = core::ptr::from_mut(value).cast();
    // SAFETY: the helper checks the source, and any bytes make a `T`.
    unsafe { bpf::bpf_probe_read_kernel(to, size_of::<T>() as u32, address as *const c_void) };
}

/// Reads the process's memory without sleeping. The value is zeroed if the page is not present.
#[inline(always)]
pub fn peek_user<T: Pod>(value: &mut T, address: u64) {
    let to = core::ptr::from_mut(value).cast();
    // SAFETY: the helper checks the source, and any bytes make a `T`.
    unsafe { bpf::bpf_probe_read_user(to, size_of::<T>() as u32, address as *const c_void) };
}

#[inline(always)]
pub fn read_thread_name(name: &mut [u8; 16]) {
    // SAFETY: the helper writes at most the given size.
    unsafe { bpf::bpf_get_current_comm(name.as_mut_ptr().cast(), name.len() as u32) };
}

/// Reads a field of a kernel structure, or returns zero if that fails.
#[inline(always)]
pub fn field<T: Pod>(structure: u64, offset: u32) -> T {
    let mut value = T::zeroed();
    read_kernel(&mut value, structure.wrapping_add(offset.into()));
    value
}

/// Reads a field of a structure whose type the verifier knows, such as an argument of a BTF
/// tracepoint. That is a plain load, where [`field`] is a call that costs twenty times as much.
#[inline(always)]
pub fn typed_field<T: Pod>(structure: u64, offset: u32) -> T {
    // SAFETY: the verifier refuses a load that is not of such a field, and the kernel turns a fault
    // into a zero.
    unsafe { (structure.wrapping_add(offset.into()) as *const T).read_volatile() }
}

/// Lists the kernel's frames at a sample, and zeroes the rest.
#[inline(always)]
pub fn read_kernel_frames<const N: usize>(context: &PerfEventContext, frames: &mut [u64; N]) {
    // SAFETY: the helper writes just the given size.
    unsafe { bpf::bpf_get_stack(context.as_ptr(), frames.as_mut_ptr().cast(), 8 * N as u32, 0) };
}

/// Reads the process's memory, faulting it in if need be. Only a sleepable program may call this.
///
/// A read that cannot fault would fail now and then on a NUMA machine, where the kernel makes
/// pages inaccessible for a moment to learn who uses them.
#[inline(always)]
pub fn read_user<T: Pod>(address: u64) -> Option<T> {
    let mut value = T::zeroed();
    read_user_into(core::slice::from_mut(&mut value), address).then_some(value)
}

#[inline(always)]
pub fn read_user_into<T: Pod>(values: &mut [T], address: u64) -> bool {
    let (to, size) = (values.as_mut_ptr().cast(), size_of_val(values) as u32);
    // SAFETY: the helper checks the source, and any bytes make a `T`.
    unsafe { bpf::bpf_copy_from_user(to, size, address as *const c_void) == 0 }
}

/// Lets another thread have the CPU if one is due. Only a sleepable program may call this.
///
/// No helper sleeps or yields, but this one pins a page, and that passes `cond_resched`.
pub fn yield_cpu(readable_address: u64) {
    let mut byte = 0u8;
    let from = readable_address as *const c_void;
    // SAFETY: the helper checks the source, and writes one byte.
    unsafe {
        let task = bpf::bpf_get_current_task_btf();
        bpf::bpf_copy_from_user_task((&raw mut byte).cast(), 1, from, task, 0);
    }
}

/// The most rounds that [`repeat`] can make.
pub const MAX_ROUNDS: u32 = 1 << 23;

/// Runs a loop that the verifier checks once, not once a round. It returns false if `rounds` is too
/// many.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> ControlFlow<()>>(rounds: u32, mut body: F) -> bool {
    extern "C" fn round<F: FnMut(u32) -> ControlFlow<()>>(index: u64, body: &mut F) -> u64 {
        body(index as u32).is_break().into()
    }
    // Where the verifier knows that there are no rounds, Linux 6.12 drops the body and then fails to
    // compile the call.
    if rounds == 0 {
        return true;
    }
    // SAFETY: `round` has the signature that the helper calls, and `body` outlives the call.
    unsafe { bpf::bpf_loop(rounds, round::<F> as *mut c_void, (&raw mut body).cast(), 0) >= 0 }
}

/// Room in a ring buffer, of a size that is known only at run time.
pub struct RingRecord(MaybeUninit<bpf_dynptr>);

impl RingRecord {
    /// Reserves `bytes`, has `fill` write them, and submits them. It returns `None` if the ring is
    /// full or `fill` fails.
    #[inline(always)]
    pub fn submit(
        ring: &RingBuf,
        bytes: u32,
        flags: u64,
        fill: impl FnOnce(&mut Self) -> Option<()>,
    ) -> Option<()> {
        let mut record = Self(MaybeUninit::uninit());
        let ring = core::ptr::from_ref(ring).cast_mut().cast();
        // SAFETY: the helper initialises the pointer even if it fails, and it is given back once.
        unsafe {
            let reserved =
                bpf::bpf_ringbuf_reserve_dynptr(ring, bytes, 0, record.0.as_mut_ptr()) == 0;
            if reserved && fill(&mut record).is_some() {
                bpf::bpf_ringbuf_submit_dynptr(record.0.as_mut_ptr(), flags);
                return Some(());
            }
            bpf::bpf_ringbuf_discard_dynptr(record.0.as_mut_ptr(), flags);
        }
        None
    }

    /// Lends the part of the record at `offset`, unless that reaches past the end.
    #[inline(always)]
    pub fn part<T: Pod>(&mut self, offset: u32) -> Option<&mut T> {
        // SAFETY: the helper checks the bounds, and any bytes make a `T`.
        unsafe {
            bpf::bpf_dynptr_data(self.0.as_ptr(), offset, size_of::<T>() as u32)
                .cast::<T>()
                .as_mut()
        }
    }
}
