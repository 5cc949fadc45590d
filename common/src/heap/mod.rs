//! The table of heap blocks, which the agent keeps and any number of collectors read.
//!
//! A program can allocate far faster than a collector could follow, so the agent sends no events and
//! never waits. It keeps the living blocks, sums them by the stack that allocated them, and remembers
//! for a while those that have been freed. A collector asks only about the addresses that it has sampled.
//!
//! The table is a sparse file in memory: a [`Header`], and then [`Node`]s that never move. All zeroes
//! are an empty table. The target can write anything there, so the collector trusts none of it.

pub mod cfi;

use core::ffi::CStr;

use bytemuck::{Pod, Zeroable};

use crate::agent::Clock;
use crate::python::{Interpreter, Mark};
use crate::shared::shareable;

pub const FILE_NAME: &CStr = c"sonde-heap";

/// Where the first node is.
pub const FIRST_NODE: u32 = 1 << 16;

/// Every block of this size or more is tracked. Smaller ones are only while [`Settings::allowance`] lasts.
pub const LARGE_BYTES: u64 = 1 << LARGE_BITS;
const LARGE_BITS: u32 = 12;

/// An allowance that is never used up.
pub const UNLIMITED: u32 = u32::MAX;

/// The agent's `sonde_heap_marks` has a byte for each hash of an address, which is non-zero if a tracked
/// block may start there. So a trampoline can let most calls of `free` pass.
pub const MARK_BITS: u32 = 20;
pub const UNMARKED_BITS: u32 = 4;

/// A site is known by this many return addresses.
pub const MAX_CALLERS: usize = 16;

/// Under Python it is also known by this many marks.
pub const MAX_MARKS: usize = 12;

pub const MAX_BINARIES: usize = 4096;

/// A block that was freed sooner than this after it was allocated is forgotten at once. Taking a sample
/// interrupts a thread for longer.
pub const BRIEF_NS: u64 = 700;

shareable! {
    /// The agent's variable `sonde_heap_settings`, which the collector writes and a forked child inherits.
    pub struct Settings {
        /// Smaller blocks are not tracked now. The trampolines read this.
        pub least_bytes: u64,
        /// This many more small blocks may be tracked. A program makes those that last, such as its tables of
        /// coefficients, as it starts; to track all the others would cost too much.
        pub allowance: u32,
        /// If this is non-zero, the process keeps a descriptor of its table for the collector to open.
        pub keeps_open: u32,
        /// See [`Grid`].
        pub granule_bits: u32,
        /// The agent tracks blocks only while this is non-zero.
        pub is_on: u32,
        /// The agent sets this for good once the process restricts what it may do.
        pub is_barred: u32,
        /// This many entries of `sonde_heap_binaries` are in use. Of two that overlap, the later holds.
        pub binaries: u32,
        /// The collector raises this when code is mapped where other code was.
        pub remaps: u64,
        pub clock: Clock,
        pub python: Interpreter,
    }
}

shareable! {
    /// Where a binary is mapped. Each pair is a start and an end.
    pub struct Binary {
        pub extent: [u64; 2],
        /// These are its `.eh_frame_hdr` and its `.eh_frame`.
        pub frame_index: [u64; 2],
        pub frames: [u64; 2],
        /// The index has these words at [`Self::SIGNATURE_AT`]. Another binary at its place would not.
        pub signature: [u32; 4],
    }
}

impl Binary {
    pub const SIGNATURE_AT: u64 = 4;
}

/// What the trampolines of an allocator start with.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Library {
    /// The address of the agent's `sonde_heap_wrap`.
    pub wrapper: u64,
    /// The addresses of [`Settings::least_bytes`] and of `sonde_heap_marks`.
    pub least_bytes: u64,
    pub marks: u64,
    /// This is [`Self::STAMP`], by which a collector knows the patches that lead here.
    pub stamp: u64,
}

impl Library {
    pub const STAMP: u64 = u64::from_be_bytes(*b"sondehp1");
}

/// What a trampoline tells the wrapper.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Function {
    /// The address of code that does what the function did before it was patched.
    pub original: u64,
    pub signature: Signature,
    /// For [`Signature::NEW`], the address of the form that returns null where this one throws.
    pub without_throw: u64,
}

/// Names a function that takes the same arguments, and does the same.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Signature(pub u64);

impl Signature {
    pub const MALLOC: Self = Self(1);
    pub const CALLOC: Self = Self(2);
    pub const REALLOC: Self = Self(3);
    pub const MEMALIGN: Self = Self(4);
    pub const POSIX_MEMALIGN: Self = Self(5);
    pub const FREE: Self = Self(6);
    pub const NEW: Self = Self(7);
    /// With these two a process can restrict its system calls, or forbid reading the clock.
    pub const PRCTL: Self = Self(8);
    pub const SYSCALL: Self = Self(9);
}

/// What a [`Node`] holds. Its key is given here too.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A [`Leaf`], by [`Place::leaf`].
    Leaf,
    /// A [`Site`], by a digest of its callers.
    Site,
    /// A [`Thread`] and more, by the thread pointer.
    Thread,
    /// An unwind rule, by its return address.
    Rule,
    /// A [`Line`](crate::python::Line), by its id.
    PythonLine,
}

pub const KINDS: usize = Kind::PythonLine as usize + 1;

shareable! {
    pub struct Header {
        /// The table was started at this time, or last emptied.
        pub started_ns: u64,
        /// From this time on the table is not kept up, unless it is 0.
        pub stopped_ns: u64,
        /// The nodes take this many bytes.
        pub used: u32,
        /// See [`Grid`].
        pub granule_bits: u32,
        /// The offset of the last listed node of each kind. Rules are not listed, and a site is once it has
        /// had [`LARGE_BYTES`].
        pub newest: [u32; KINDS],
        pub reserved: u32,
        /// This many blocks found no room in the table.
        pub lost: u64,
        /// This is non-zero once the allowance for small blocks has been used up.
        pub lacks_small_blocks: u64,
        /// These are the bytes of all sites now, and the most that they have been.
        pub live_bytes: i64,
        pub peak_bytes: i64,
        /// This goes up at each new peak.
        pub peaks: u64,
    }
}

shareable! {
    /// What comes before each value.
    pub struct Node {
        pub key: u64,
        pub kind: u32,
        /// The offset of the next node whose key has the same hash.
        pub next: u32,
        /// The offset of the node of this kind that was listed before.
        pub older: u32,
        pub reserved: [u32; 3],
    }
}

shareable! {
    /// A living block, unless its address is 0.
    pub struct Block {
        pub address: u64,
        pub bytes: u64,
        pub born_ns: u64,
        /// The offset of the node of its [`Site`].
        pub site: u64,
    }
}

shareable! {
    pub struct FreedBlock {
        pub block: Block,
        pub freed_ns: u64,
    }
}

const LEAF_BITS: u32 = 9;
pub const LEAF_BLOCKS: usize = 1 << LEAF_BITS;

/// The blocks that start in some adjacent granules.
pub type Leaf = [Block; LEAF_BLOCKS];

/// Divides the addresses into granules, on several levels. Small blocks are on the first, whose granules have
/// this many bits, and large ones on the second. No two blocks of a level start in one granule. A block's
/// place is therefore its own, and it is written with no lock.
///
/// A block that is larger than what a leaf covers is also noted on a coarser level, so that the search
/// for a block's start never takes more than two leaves on each. Such a note is not removed.
#[derive(Clone, Copy)]
pub struct Grid(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub leaf: u64,
    pub index: usize,
}

impl Grid {
    pub const SMALL: u32 = 0;
    pub const LARGE: u32 = 1;
    pub const LEVELS: u32 = 5;

    #[inline(always)]
    pub fn place(self, level: u32, address: u64) -> Place {
        let bits =
            level.checked_sub(Self::LARGE).map_or(self.0, |above| LARGE_BITS + above * LEAF_BITS);
        let granule = address.wrapping_shr(bits);
        let leaf = (granule >> LEAF_BITS).wrapping_mul(8) | u64::from(level);
        Place { leaf, index: granule as usize % LEAF_BLOCKS }
    }

    #[inline(always)]
    pub fn level(bytes: u64) -> u32 {
        let above = (bytes >> LARGE_BITS).checked_ilog2().map(|bits| bits / LEAF_BITS);
        above.map_or(Self::SMALL, |above| (Self::LARGE + above).min(Self::LEVELS - 1))
    }
}

impl Place {
    /// Returns the last place of the leaf that covers the addresses below this one's.
    pub fn in_previous_leaf(self) -> Option<Self> {
        Some(Self { leaf: self.leaf.checked_sub(8)?, index: LEAF_BLOCKS - 1 })
    }
}

shareable! {
    /// The blocks that one stack has allocated.
    pub struct Site {
        /// These lack what is [`Pending`].
        pub live_bytes: i64,
        pub peak_bytes: i64,
        /// The site had `bytes_at_peak` when [`Header::peaks`] became `peaks`. If that is an earlier
        /// peak, the site has not changed since the last.
        pub bytes_at_peak: i64,
        pub peaks: u64,
        pub first_ns: u64,
        /// This is non-zero if its blocks are smaller than [`LARGE_BYTES`].
        pub is_small: u64,
        /// The innermost comes first. The list ends at a 0.
        pub callers: [u64; MAX_CALLERS],
        pub marks: [Mark; MAX_MARKS],
    }
}

shareable! {
    /// Bytes that a thread has yet to add to a site. Threads would otherwise fight over its cache line.
    pub struct Pending {
        pub site: u64,
        pub bytes: i64,
    }
}

shareable! {
    pub struct Thread {
        pub pending: [Pending; 8],
        /// The thread has allocated this many tracked blocks, and tracking has taken about this long.
        pub allocations: u64,
        pub own_ns: u64,
        /// It has noted this many [`FreedBlock`]s, in a ring that has the last `capacity` of them.
        pub freed: u64,
        pub ring: u32,
        pub capacity: u32,
    }
}

pub const MAX_RING_CAPACITY: u32 = 1 << 14;
