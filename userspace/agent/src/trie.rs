//! Tables in shared memory, as hash tries: the bits of a key's hash lead from record to record.
//!
//! Such a table never has to be rebuilt as it grows, and a new record joins it by one atomic write.
//! So threads need no lock, and the collector can read the records at any moment.

use core::ptr::NonNull;
use core::sync::atomic::{AtomicI32, AtomicU32, Ordering};

use bytemuck::{Pod, Zeroable};
use sonde_common::agent::{RECORD_ALIGNMENT, Record, Slot};
use sonde_common::shared::Field;

use crate::arena::Arena;

/// Multiplying by this spreads a word's low bits over the high ones.
pub const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

const ROOT_BITS: u32 = 6;

/// The offsets of the records at which the searches of a trie start. An empty one is 0.
pub type Roots = [Field<u32>; 1 << ROOT_BITS];

#[repr(C)]
struct Entry<K, V> {
    record: Record,
    key: K,
    value: V,
}

#[derive(Clone, Copy)]
pub struct Trie {
    pub arena: Arena,
    pub roots: &'static Roots,
    pub kind: usize,
    /// Only one thread uses the table, so that thread can reuse the records that the collector has
    /// taken.
    pub is_private: bool,
    /// A search gives up where it would leave the first view, since finding another takes a call.
    pub first_view_only: bool,
}

/// Returns the words of a key. Every key is a few whole words.
#[inline(always)]
fn words<K: Pod>(key: &K) -> impl Iterator<Item = u64> {
    let bytes = bytemuck::bytes_of(key);
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}

#[inline(always)]
fn hash<K: Pod>(key: &K) -> u64 {
    words(key).fold(0u64, |sum, word| sum.rotate_left(13) ^ word).wrapping_mul(ODD)
}

#[inline(always)]
fn are_equal<K: Pod>(one: &K, other: &K) -> bool {
    words(one).zip(words(other)).fold(0, |differences, pair| differences | pair.0 ^ pair.1) == 0
}

/// # Safety
///
/// `word` is in shared memory, which is never unmapped.
#[inline(always)]
unsafe fn atomic(word: *mut u32) -> &'static AtomicU32 {
    // SAFETY: the caller vouches for it.
    unsafe { AtomicU32::from_ptr(word) }
}

#[inline(always)]
fn value_of<K, V>(entry: *mut Entry<K, V>) -> NonNull<V> {
    // SAFETY: every entry that this module handles is in mapped memory, so its field is not null.
    unsafe { NonNull::new_unchecked(&raw mut (*entry).value) }
}

/// Where a search has ended.
enum Found<K, V> {
    Entry(*mut Entry<K, V>),
    /// The empty link at the end of the key's path, and a record on that path that is free.
    End(&'static AtomicU32, Option<*mut Entry<K, V>>),
}

impl Trie {
    #[inline(always)]
    fn search<K: Pod, V>(self, key: &K) -> Option<Found<K, V>> {
        /// A path is only as long as this if its records are damaged, or share their whole hash.
        const MAX_DEPTH: u32 = 256;
        let (mut path, mut free) = (hash(key).rotate_left(ROOT_BITS), None);
        // SAFETY: the roots, and whatever `Arena::at` gives, are in shared memory. Any bytes make
        // an entry, and a key is complete before a link or a state leads to it.
        unsafe {
            let mut link = atomic(self.roots[path as usize % (1 << ROOT_BITS)].as_ptr());
            for _ in 0..MAX_DEPTH {
                let entry = match link.load(Ordering::Acquire) {
                    0 => return Some(Found::End(link, free)),
                    offset if self.first_view_only => self.arena.in_first_view(offset)?,
                    offset => self.arena.at::<Entry<K, V>>(offset)?,
                };
                let state = || atomic(&raw mut (*entry).record.state).load(Ordering::Acquire);
                if self.is_private && state() == Record::TAKEN {
                    free = Some(entry);
                } else if are_equal(&(*entry).key, key) {
                    return Some(Found::Entry(entry));
                }
                path = path.rotate_left(1);
                link = atomic(&raw mut (*entry).record.children[path as usize & 1]);
            }
        }
        None
    }

    #[inline(always)]
    pub fn find<K: Pod, V>(self, key: &K) -> Option<NonNull<V>> {
        match self.search::<K, V>(key)? {
            Found::Entry(entry) => Some(value_of(entry)),
            Found::End(..) => None,
        }
    }

    /// Adds a key that [`Self::find`] did not find, with `value` or else with zeroes. It returns
    /// `None` if there is no room.
    #[cold]
    #[inline(never)]
    pub fn insert<K: Pod, V: Zeroable>(self, key: &K, value: Option<&V>) -> Option<NonNull<V>> {
        let mut fresh = None;
        // SAFETY: every entry is in shared memory, and no other thread knows those that are filled.
        unsafe {
            let fill = |entry: *mut Entry<K, V>| {
                (&raw mut (*entry).key).copy_from_nonoverlapping(key, 1);
                match value {
                    Some(value) => (&raw mut (*entry).value).copy_from_nonoverlapping(value, 1),
                    None => (&raw mut (*entry).value).write_bytes(0, 1),
                }
            };
            let publish = |entry: *mut Entry<K, V>| {
                atomic(&raw mut (*entry).record.state).store(Record::LIVE, Ordering::Release);
                Some(value_of(entry))
            };
            // The loop goes round again only where another thread has taken the link.
            loop {
                let link = match self.search::<K, V>(key)? {
                    Found::Entry(entry) => return Some(value_of(entry)),
                    Found::End(_, Some(free)) => {
                        fill(free);
                        return publish(free);
                    }
                    Found::End(link, None) => link,
                };
                let offset = fresh.or_else(|| self.allocate(size_of::<Entry<K, V>>() as u32))?;
                fresh = Some(offset);
                let entry = self.arena.at::<Entry<K, V>>(offset)?;
                fill(entry);
                if link.compare_exchange(0, offset, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
                    return publish(entry);
                }
            }
        }
    }

    /// Makes a new record, and returns its offset.
    fn allocate(self, bytes: u32) -> Option<u32> {
        let (slot, bytes) =
            (self.arena.base() as *mut Slot, bytes.next_multiple_of(RECORD_ALIGNMENT));
        // SAFETY: a slot starts with a `Slot`, and the agent changes these words only atomically.
        let (room, used) = unsafe {
            (AtomicI32::from_ptr((*slot).room.get_mut(self.kind)?), atomic(&raw mut (*slot).used))
        };
        let order = Ordering::Relaxed;
        room.try_update(order, order, |room| (room > 0).then(|| room - 1)).ok()?;
        let mut offset = 0;
        let place = |used| {
            offset = self.arena.make_room(used, bytes)?;
            Some(offset + bytes)
        };
        used.try_update(order, order, place).ok()?;
        let (tag, bytes) = (Record::MARK + self.kind as u16, bytes as u16);
        // SAFETY: that room is this thread's alone.
        unsafe { *self.arena.at(offset)? = Record { tag, bytes, state: 0, children: [0; 2] } };
        Some(offset)
    }
}
