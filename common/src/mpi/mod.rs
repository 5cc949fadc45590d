//! The MPI collector's keys and values.

pub mod abi;
pub mod frames;
pub mod layout;
pub mod operations;
pub mod recipe;
pub mod traffic;

use bytemuck::{Pod, Zeroable};

use crate::task::{Image, Pid};

/// How many MPI libraries one recording can probe.
pub const MAX_LIBRARIES: u32 = 64;

/// How many operations the table may expand to.
pub const MAX_OPERATIONS: u32 = 1024;

/// More than any MPI function has, and a power of two so that a mask bounds an index.
pub const MAX_ARGUMENTS: usize = 16;

/// The most arguments that are read from the stack.
pub const MAX_ON_STACK: usize = 7;

/// How many times `MPI_Pcontrol` can ask a rank for a report.
pub const MAX_SNAPSHOTS: u32 = 256;

/// Mixes `word` into `sum`, so that different lists of words all but never end in the same.
#[inline(always)]
pub fn digest(sum: u64, word: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (sum.rotate_left(23).wrapping_mul(ODD) ^ word).wrapping_add(1).wrapping_mul(ODD);
    mixed ^ mixed >> 32
}

/// Where a process stands with MPI.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Phase(u32);

impl Phase {
    pub const UNSEEN: Self = Self(0);
    pub const STARTING: Self = Self(1);
    pub const COUNTING: Self = Self(2);
    /// Switched off by `MPI_Pcontrol`.
    pub const PAUSED: Self = Self(3);
    pub const FINALIZED: Self = Self(4);
}

/// What an entry probe knows about itself: its cookie.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probe(pub u64);

impl Probe {
    /// `None` if the link-time address does not fit.
    pub fn new(operation: u16, library: u8, address: u64) -> Option<Self> {
        (address >> 39 == 0)
            .then_some(Self(address << 24 | u64::from(library) << 16 | u64::from(operation)))
    }

    pub fn operation(self) -> u32 {
        self.0 as u16 as u32
    }

    pub fn library(self) -> u32 {
        (self.0 >> 16) as u8 as u32
    }

    /// The link-time address of the probed instruction.
    pub fn address(self) -> u64 {
        self.0 >> 24
    }
}

/// The key of `MPI_SITES`. Each thread has its own entries, so their sums need no atomics.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SiteKey {
    pub return_address: u64,
    /// The digest of an entry of `MPI_STACKS` that stands for the return address, or 0.
    pub callers: u64,
    pub image: Image,
    pub epoch: u32,
    /// The kernel's own id of the thread.
    pub thread: u32,
    pub operation: u32,
}

/// The value of `MPI_SITES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SiteSums {
    /// A time at which the return address meant this site.
    pub first_ns: u64,
    pub last_ns: u64,
    pub calls: u64,
    /// The calls whose time is in the sums below: all of them, unless the operation polls.
    pub timed: u64,
    pub time_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    /// The low and the high half: one call of 4.3 s overflows 64 bits.
    pub squared_ns: [u64; 2],
    /// How long after `first_ns` the timed calls began, summed up in two halves.
    pub started_ns: [u64; 2],
    /// The calls whose size is in the sums below.
    pub sized: u64,
    pub bytes: u64,
    pub min_bytes: u64,
    pub max_bytes: u64,
    /// The calls that reached the message threshold.
    pub large: u64,
}

/// The value of `MPI_RANKS`, whose key is an [`Image`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Rank {
    /// When it became a rank.
    pub start_ns: u64,
    /// The part of `app_ns` that `MPI_Pcontrol` has reset.
    pub earlier_app_ns: u64,
    pub meter: Meter,
    /// App time up to the last pause.
    pub app_ns: u64,
    /// When the present stretch of app time began; 0 while none runs.
    pub since_ns: u64,
    pub pid: Pid,
    /// Negative where the library did not tell.
    pub world_rank: i32,
    pub world_size: i32,
    /// Non-zero if it was first seen after `MPI_Init`.
    pub late: u32,
    /// `MPI_Pcontrol` has reset what older epochs counted.
    pub first_epoch: u32,
    /// How many reports it has asked for.
    pub snapshots: u32,
}

/// Running totals. A thread keeps its own, and now and then moves them to its rank's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Meter {
    /// In calls other than polls.
    pub busy_ns: u64,
    pub polls: u64,
    pub timed_polls: u64,
    pub timed_polls_ns: u64,
    pub walks: u64,
    pub walking_ns: u64,
}

/// The key of `MPI_SNAPSHOTS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SnapshotKey {
    pub image: Image,
    pub number: u32,
}

/// Its value: the epochs that a report covers, which have all ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Snapshot {
    pub app_ns: u64,
    pub first_epoch: u32,
    pub last_epoch: u32,
}

/// A call that has begun.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// Where its return address is on the stack; 0 once it has ended.
    pub slot: u64,
    pub start_ns: u64,
    pub site: SiteKey,
}

/// The value of `MPI_THREADS`, whose key is the kernel's own id of the thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    pub call: Call,
    /// The last polling call. Only while a return probe is on does anything end it.
    pub poll: Call,
    pub probe: Probe,
    /// Run-time minus link-time addresses, in the library that `call` went to.
    pub bias: u64,
    /// Non-zero if `call` began while its rank was counting.
    pub counted: u64,
    pub arguments: [u64; MAX_ARGUMENTS],
    pub meter: Meter,
    pub walk: frames::Walk,
}
