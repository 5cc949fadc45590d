//! Safe forms of the kernel's helpers.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd};
use core::mem::MaybeUninit;
use core::ops::ControlFlow;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{BPF_NOEXIST, bpf_dynptr, bpf_perf_event_data};
use aya_ebpf::helpers::generated as bpf;
use aya_ebpf::maps::{HashMap, PerfEventArray, RingBuf};
use aya_ebpf::programs::PerfEventContext;
use bytemuck::Pod;
use sonde_common::counters::Reading;

pub fn now_ns() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_ktime_get_ns() }
}

/// The kernel's own id of the running thread, whatever PID namespace it is in.
pub fn thread_id() -> u32 {
    aya_ebpf::helpers::bpf_get_current_pid_tgid() as u32
}

/// The address of the running thread's `task_struct`.
pub fn current_task() -> u64 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_get_current_task() }
}

#[inline(always)]
pub fn sampled_address(context: &PerfEventContext) -> u64 {
    // SAFETY: that is the type of this context.
    unsafe { (&raw const (*context.as_ptr().cast::<bpf_perf_event_data>()).addr).read_volatile() }
}

/// The period of the event that has taken a sample. That of a clock is in nanoseconds.
#[inline(always)]
pub fn sample_period(context: &PerfEventContext) -> u64 {
    let data = context.as_ptr().cast::<bpf_perf_event_data>();
    // SAFETY: that is the type of this context.
    unsafe { (&raw const (*data).sample_period).read_volatile() }
}

/// `None` if the slot has no event.
#[inline(always)]
pub fn read_counter(events: &PerfEventArray<u32>, slot: u32) -> Option<Reading> {
    let (map, mut reading) =
        (core::ptr::from_ref(events).cast_mut().cast(), <Reading as bytemuck::Zeroable>::zeroed());
    if crate::state::config!(counts_only) != 0 {
        // SAFETY: the argument is such a map.
        let (value, time_ns) = (unsafe { bpf::bpf_perf_event_read(map, slot.into()) }, now_ns());
        return (value as i64 >= 0).then_some(Reading {
            value,
            enabled_ns: time_ns,
            running_ns: time_ns,
        });
    }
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

pub fn cpu() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { bpf::bpf_get_smp_processor_id() }
}

/// Where the kernel keeps the running thread's user registers.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the argument is a task.
    unsafe { bpf::bpf_task_pt_regs(bpf::bpf_get_current_task_btf()) as u64 }
}

/// Zeroes if `address` is not the kernel's.
#[inline(always)]
pub fn read_kernel<T: Pod>(value: &mut T, address: u64) {
    let to = core::ptr::from_mut(value).cast();
    // SAFETY: the helper checks the source, and any bytes make a `T`.
    unsafe { bpf::bpf_probe_read_kernel(to, size_of::<T>() as u32, address as *const c_void) };
}

/// Reads the process's memory without sleeping. Zeroes if it is not there.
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

/// A field of a kernel structure, or zero if it cannot be read.
#[inline(always)]
pub fn field<T: Pod>(structure: u64, offset: u32) -> T {
    let mut value = T::zeroed();
    read_kernel(&mut value, structure.wrapping_add(offset.into()));
    value
}

/// Reads the process's memory, faulting it in if need be. Only for sleepable programs.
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

/// Lets another thread have the CPU if one is due. Only for sleepable programs.
///
/// No helper sleeps or yields, but this one pins a page, and that passes `cond_resched`.
pub fn give_way(readable_address: u64) {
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

/// A loop that the verifier checks once, not once a round. False if `rounds` is too many.
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> ControlFlow<()>>(rounds: u32, mut body: F) -> bool {
    extern "C" fn round<F: FnMut(u32) -> ControlFlow<()>>(index: u64, body: &mut F) -> u64 {
        body(index as u32).is_break().into()
    }
    // SAFETY: `round` has the signature that the helper calls, and `body` outlives the call.
    unsafe { bpf::bpf_loop(rounds, round::<F> as *mut c_void, (&raw mut body).cast(), 0) >= 0 }
}

/// Adds atomically, and gives the old value. A uprobe's program can be preempted, so even a
/// per-CPU `+=` can lose counts.
#[inline(always)]
pub fn fetch_add(counter: &mut u64, amount: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(counter, amount) }
}

/// Room in a ring buffer, of a size that is known only at run time.
pub struct Record(MaybeUninit<bpf_dynptr>);

impl Record {
    /// `None` if the ring is full.
    #[inline(always)]
    pub fn submit(
        ring: &RingBuf,
        bytes: u32,
        flags: u64,
        fill: impl FnOnce(&Self) -> Option<()>,
    ) -> Option<()> {
        let mut record = Self(MaybeUninit::uninit());
        let ring = core::ptr::from_ref(ring).cast_mut().cast();
        // SAFETY: the helper initialises the pointer even if it fails, and it is given back once.
        unsafe {
            let reserved =
                bpf::bpf_ringbuf_reserve_dynptr(ring, bytes, 0, record.0.as_mut_ptr()) == 0;
            if reserved && fill(&record).is_some() {
                bpf::bpf_ringbuf_submit_dynptr(record.0.as_mut_ptr(), flags);
                return Some(());
            }
            bpf::bpf_ringbuf_discard_dynptr(record.0.as_mut_ptr(), flags);
        }
        None
    }

    /// `None` past the end. Parts must not overlap.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the record is in the ring, not in `self`")]
    pub fn part<T: Pod>(&self, offset: u32) -> Option<&mut T> {
        // SAFETY: the helper checks the bounds, and any bytes make a `T`.
        unsafe {
            bpf::bpf_dynptr_data(self.0.as_ptr(), offset, size_of::<T>() as u32)
                .cast::<T>()
                .as_mut()
        }
    }
}

/// Entries of a hash map, in place.
pub trait Entries<K, V> {
    fn entry(&self, key: &K) -> Option<&'static mut V>;

    /// The entry, which is `fresh` if there was none. `None` if the map is full.
    fn entry_or(&self, key: &K, fresh: &V) -> Option<&'static mut V>;
}

impl<K, V> Entries<K, V> for HashMap<K, V> {
    #[inline(always)]
    fn entry(&self, key: &K) -> Option<&'static mut V> {
        // SAFETY: the kernel keeps an entry's memory until the program ends. Values are plain
        // numbers; each is one thread's own, or written in single words.
        self.get_ptr_mut(key).map(|value| unsafe { &mut *value })
    }

    #[inline(always)]
    fn entry_or(&self, key: &K, fresh: &V) -> Option<&'static mut V> {
        self.entry(key).or_else(|| {
            // Another thread may have been first, so the second look decides.
            let _ = self.insert(key, fresh, BPF_NOEXIST.into());
            self.entry(key)
        })
    }
}

/// Zeroes for new entries, in read-only data: some values are too big for the stack.
#[inline(always)]
pub fn zeroes<T: Pod>() -> &'static T {
    static ZEROES: [u64; 128] = [0; 128];
    const { assert!(size_of::<T>() <= size_of::<[u64; 128]>() && align_of::<T>() <= 8) };
    // SAFETY: size and alignment are checked above, and zeroes make a `T`.
    unsafe { &*ZEROES.as_ptr().cast() }
}
