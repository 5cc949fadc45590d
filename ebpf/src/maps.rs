//! Access to the entries of maps, in place.
//!
//! Programs on other CPUs may be using the same entry, so it is lent as a [`Shared`] value, and
//! changed with the atomic operations here. Only an entry that belongs to the running thread or CPU
//! can be had as `&mut`, through [`OwnEntries`].

use core::intrinsics::AtomicOrdering::SeqCst;
use core::intrinsics::{atomic_cxchg, atomic_xadd, atomic_xchg};

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::maps::{Array, HashMap};
use bytemuck::Pod;
use sonde_common::shared::{Field, Shareable, Shared};

use crate::helpers::field;

/// Returns a hash map that takes memory as it fills. The loader sets its capacity.
pub const fn growing<K, V>() -> HashMap<K, V> {
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC)
}

/// Returns zeroes for a new entry. They are in read-only data, since some values are too big for the
/// stack.
#[inline(always)]
pub fn zeroes<T: Pod>() -> &'static T {
    static ZEROES: [u64; 320] = [0; 320];
    const { assert!(size_of::<T>() <= size_of::<[u64; 320]>() && align_of::<T>() <= 8) };
    // SAFETY: size and alignment are checked above, and zeroes make a `T`.
    unsafe { &*ZEROES.as_ptr().cast() }
}

/// # Safety
///
/// `value` must be valid for `'a`, and have no `&mut` in use meanwhile.
#[inline(always)]
unsafe fn lend<'a, T: Shareable>(value: *mut T) -> &'a Shared<T> {
    const { assert!(size_of::<T>() == size_of::<Shared<T>>()) };
    // SAFETY: the caller vouches for the pointer, and both types have one layout.
    unsafe { &*value.cast() }
}

/// Lends a value of the program's own to code that takes shared ones.
#[inline(always)]
pub fn as_shared<T: Shareable>(value: &mut T) -> &Shared<T> {
    // SAFETY: the result borrows `value`, which cannot be used meanwhile.
    unsafe { lend(value) }
}

/// Views a shared value as its `N` words.
#[inline(always)]
pub fn words<T: Shareable, const N: usize>(value: &Shared<T>) -> &[Field<u64>; N] {
    const { assert!(size_of::<T>() == size_of::<[u64; N]>() && align_of::<T>() == 8) };
    // SAFETY: size and alignment are checked above, all of `value` is cells, and a `T` is plain data.
    unsafe { &*core::ptr::from_ref(value).cast() }
}

#[inline(always)]
pub fn slot(array: &Array<u64>, index: u32) -> Option<&'static Field<u64>> {
    // SAFETY: an array's memory lasts as long as the program, and nothing lends a slot as `&mut`.
    array.get_ptr_mut(index).map(|slot| unsafe { lend(slot) })
}

/// Reads one word of an entry that the collector may be replacing. It is 0 if there is no such word.
#[inline(always)]
pub fn read_word<K, V: Pod>(map: &HashMap<K, V>, key: &K, index: u32) -> u64 {
    match map.get_ptr(key) {
        Some(value) if (index as usize) < size_of::<V>() / 8 => field(value as u64, 8 * index),
        _ => 0,
    }
}

#[inline(always)]
fn find_or_insert<K, V>(map: &HashMap<K, V>, key: &K, fresh: &V) -> Option<*mut V> {
    map.get_ptr_mut(key).or_else(|| {
        // Another thread may have been first, so the second look decides.
        let _ = map.insert(key, fresh, BPF_NOEXIST.into());
        map.get_ptr_mut(key)
    })
}

/// Copies a value into a map, and not through the stack. It returns `None` if the map is full.
#[inline(always)]
pub fn add<K, V>(map: &HashMap<K, V>, key: &K, value: &V) -> Option<()> {
    map.insert(key, value, 0).ok()
}

/// The entries of a hash map that any thread may use.
pub trait Entries<K, V: Shareable> {
    fn entry(&self, key: &K) -> Option<&'static Shared<V>>;

    /// Returns the entry, which starts as `fresh` if there was none, or `None` if the map is full.
    fn entry_or(&self, key: &K, fresh: &V) -> Option<&'static Shared<V>>;
}

impl<K, V: Shareable> Entries<K, V> for HashMap<K, V> {
    #[inline(always)]
    fn entry(&self, key: &K) -> Option<&'static Shared<V>> {
        // SAFETY: the kernel keeps an entry's memory until the program ends, and whoever takes one
        // as `&mut` vouches that there is no other reference.
        self.get_ptr_mut(key).map(|value| unsafe { lend(value) })
    }

    #[inline(always)]
    fn entry_or(&self, key: &K, fresh: &V) -> Option<&'static Shared<V>> {
        // SAFETY: the same holds as in `entry`.
        find_or_insert(self, key, fresh).map(|value| unsafe { lend(value) })
    }
}

/// The entries of a hash map whose keys name a thread or a CPU.
pub trait OwnEntries<K, V> {
    /// # Safety
    ///
    /// No other program may use the entry while this one runs, and this one must have no other
    /// reference to it.
    unsafe fn own_entry(&self, key: &K) -> Option<&'static mut V>;

    /// Returns the entry, which starts as zeroes if there was none, or `None` if the map is full.
    ///
    /// # Safety
    ///
    /// The caller must meet the conditions of [`Self::own_entry`].
    unsafe fn own_entry_or_zeroes(&self, key: &K) -> Option<&'static mut V>;
}

impl<K, V: Pod> OwnEntries<K, V> for HashMap<K, V> {
    #[inline(always)]
    unsafe fn own_entry(&self, key: &K) -> Option<&'static mut V> {
        // SAFETY: the kernel keeps the memory until the program ends, and the caller vouches for the rest.
        self.get_ptr_mut(key).map(|value| unsafe { &mut *value })
    }

    #[inline(always)]
    unsafe fn own_entry_or_zeroes(&self, key: &K) -> Option<&'static mut V> {
        // SAFETY: the same holds as in `own_entry`.
        find_or_insert(self, key, zeroes()).map(|value| unsafe { &mut *value })
    }
}

/// Adds atomically, and returns the old value. A uprobe's program can be preempted, so even a
/// per-CPU `+=` could lose counts.
#[inline(always)]
pub fn fetch_add(counter: &Field<u64>, amount: u64) -> u64 {
    // SAFETY: the field is aligned, and may change behind a reference.
    unsafe { atomic_xadd::<u64, u64, { SeqCst }>(counter.as_ptr(), amount) }
}

#[inline(always)]
pub fn fetch_add_u32(counter: &Field<u32>, amount: u32) -> u32 {
    // SAFETY: the field is aligned, and may change behind a reference.
    unsafe { atomic_xadd::<u32, u32, { SeqCst }>(counter.as_ptr(), amount) }
}

/// Replaces a word atomically, and returns the old value.
#[inline(always)]
pub fn swap(word: &Field<u64>, value: u64) -> u64 {
    // SAFETY: the field is aligned, and may change behind a reference.
    unsafe { atomic_xchg::<u64, { SeqCst }>(word.as_ptr(), value) }
}

/// Raises a word to at least `least`, and never lowers it.
#[inline(always)]
pub fn raise(word: &Field<u64>, least: u64) {
    // The verifier wants a bound. A try fails only if another thread has just raised the word.
    const TRIES: u32 = 4;
    let mut seen = word.get();
    for _ in 0..TRIES {
        if seen >= least {
            break;
        }
        // SAFETY: the field is aligned, and may change behind a reference.
        seen = unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(word.as_ptr(), seen, least) }.0;
    }
}
