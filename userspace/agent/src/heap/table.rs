//! The nodes of the table, in hash chains that only grow, so that no thread needs a lock.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use bytemuck::Zeroable;
use sonde_common::agent::RECORD_ALIGNMENT;
use sonde_common::heap::{FIRST_NODE, Header, Kind, Node};
use sonde_common::shared::{Field, Shared};

use super::setup::ROOT;
use crate::arena::{Arena, Views};
use crate::atomic;

const CHAIN_BITS: u32 = 13;

/// A chain can be a circle if a thread was stopped in here while a collector emptied the table.
const MAX_CHAIN: u32 = 1 << 12;

#[repr(C)]
struct Head {
    header: Shared<Header>,
    _rest_of_line: [u64; 8],
    chains: [Field<u32>; 1 << CHAIN_BITS],
}

const _: () = assert!(size_of::<Head>() <= FIRST_NODE as usize);

#[repr(C)]
struct Entry<T> {
    node: Shared<Node>,
    value: T,
}

#[derive(Clone, Copy)]
pub struct Table(NonNull<Head>);

impl Table {
    /// # Safety
    ///
    /// `address` is 0, or that of the table's first view.
    #[inline(always)]
    pub unsafe fn at(address: u64) -> Option<Self> {
        NonNull::new(address as *mut Head).map(Self)
    }

    #[inline(always)]
    fn head(self) -> &'static Head {
        // SAFETY: the first view stays mapped, and any bytes make a `Head`.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    pub fn header(self) -> &'static Shared<Header> {
        &self.head().header
    }

    /// Counts a block that is not tracked.
    #[cold]
    pub fn lose<T>(self) -> Option<T> {
        atomic::of_u64(&self.header().lost).fetch_add(1, Relaxed);
        None
    }

    /// Returns what is at `offset`. `T` consists of cells, and any bytes make one.
    #[inline(always)]
    pub fn get<T: Zeroable>(self, offset: u32) -> Option<&'static T> {
        self.pointer(offset)
    }

    #[inline(always)]
    fn pointer<T>(self, offset: u32) -> Option<&'static T> {
        let first = Arena::starting_at(self.0.as_ptr() as u64).in_first_view(offset);
        // SAFETY: views stay mapped, and the callers ask only for cells of plain data.
        Some(unsafe { &*first.or_else(|| ROOT.views.in_later_view(offset))? })
    }

    /// Returns the value of the node at `offset`.
    #[inline(always)]
    pub fn value<T: Zeroable>(self, offset: u32) -> Option<&'static T> {
        self.pointer::<Entry<T>>(offset).map(|entry| &entry.value)
    }

    #[inline(always)]
    fn chain(self, kind: Kind, key: u64) -> &'static Field<u32> {
        let hash = (key ^ kind as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.head().chains[(hash >> (64 - CHAIN_BITS)) as usize]
    }

    /// Returns the offset of a node, and its value.
    #[inline(always)]
    pub fn find<T: Zeroable>(self, kind: Kind, key: u64) -> Option<(u32, &'static T)> {
        let mut offset = atomic::of_u32(self.chain(kind, key)).load(Acquire);
        for _ in 0..MAX_CHAIN {
            let node: &Shared<Node> = self.get(Some(offset).filter(|&own| own >= FIRST_NODE)?)?;
            if node.key.get() == key && node.kind.get() == kind as u32 {
                return Some((offset, self.value(offset)?));
            }
            offset = node.next.get();
        }
        None
    }

    /// Like [`Self::find`], but it makes a node that is missing. `fill` gets its value, all zeroes.
    #[inline(always)]
    pub fn find_or_add<T: Zeroable>(
        self,
        kind: Kind,
        key: u64,
        fill: impl FnOnce(&T) -> Option<()>,
    ) -> Option<(u32, &'static T)> {
        self.find(kind, key).or_else(|| self.add(kind, key, fill))
    }

    #[cold]
    #[inline(never)]
    pub fn add<T: Zeroable>(
        self,
        kind: Kind,
        key: u64,
        fill: impl FnOnce(&T) -> Option<()>,
    ) -> Option<(u32, &'static T)> {
        let offset = self.reserve(size_of::<Entry<T>>() as u32)?;
        let Entry { node, value } = self.pointer::<Entry<T>>(offset)?;
        fill(value)?;
        node.key.set(key);
        node.kind.set(kind as u32);
        let chain = atomic::of_u32(self.chain(kind, key));
        loop {
            node.next.set(chain.load(Acquire));
            // Another thread may have been first.
            if let Some(found) = self.find(kind, key) {
                return Some(found);
            }
            if chain.compare_exchange(node.next.get(), offset, AcqRel, Relaxed).is_ok() {
                break;
            }
        }
        if matches!(kind, Kind::Leaf | Kind::Thread | Kind::PythonLine) {
            self.list(kind, offset);
        }
        Some((offset, value))
    }

    /// Lets the collector find a node. That must be done no more than once.
    #[cold]
    pub fn list(self, kind: Kind, offset: u32) -> Option<()> {
        let node: &Shared<Node> = self.get(offset)?;
        let newest = atomic::of_u32(self.header().newest.get(kind as usize)?);
        let _ = newest.try_update(AcqRel, Acquire, |older| {
            node.older.set(older);
            Some(offset)
        });
        Some(())
    }

    /// Returns the offset of `bytes` that are still zero.
    #[inline(never)]
    pub fn reserve(self, bytes: u32) -> Option<u32> {
        let (bytes, mut offset) = (bytes.checked_next_multiple_of(RECORD_ALIGNMENT)?, 0);
        let take = |used: u32| {
            offset = Views::first_fit(used.checked_add(FIRST_NODE)?, bytes)?;
            let end =
                offset.checked_add(bytes).filter(|&end| end <= ROOT.capacity.load(Relaxed))?;
            ROOT.views.map(offset).map(|()| end - FIRST_NODE)
        };
        atomic::of_u32(&self.header().used).try_update(Relaxed, Relaxed, take).ok()?;
        Some(offset)
    }
}
