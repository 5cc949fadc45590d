//! The MPI collector's keys and values.

pub mod abi;
pub mod accounting;
pub mod frames;
pub mod layout;
pub mod operations;
pub mod recipe;
pub mod tables;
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

/// What the user asked for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Options {
    /// Messages of at least this many bytes are counted as large.
    pub message_threshold: u64,
    /// How many callers make a site.
    pub depth: u32,
    /// Non-zero if a rank counts nothing until `MPI_Pcontrol` says so.
    pub start_disabled: u16,
    /// Non-zero if the returns of calls are not seen.
    pub entry_only: u16,
}

/// What an entry probe knows about itself: its cookie.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probe(pub u64);

impl Probe {
    /// `None` if the link-time address does not fit.
    pub fn new(operation: u16, is_stepped: bool, library: u8, address: u64) -> Option<Self> {
        let low = u64::from(library) << 16 | u64::from(is_stepped) << 15 | u64::from(operation);
        (address >> 39 == 0).then_some(Self(address << 24 | low))
    }

    /// Whether the kernel single-steps the probed instruction.
    pub fn is_stepped(self) -> bool {
        self.0 >> 15 & 1 != 0
    }

    pub fn operation(self) -> u32 {
        self.0 as u32 & 0x7fff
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
    /// Its [`Activity::id`].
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
    /// How many polls the timed ones stand for, and their time scaled up by that.
    pub weight: u64,
    pub weighted_ns: u64,
    /// The agent times the next poll when `calls` reaches this.
    pub next_timed: u64,
}

/// The key of `MPI_RANKS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RankKey {
    pub image: Image,
    pub reserved: u32,
}

/// The value of `MPI_RANKS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Rank {
    /// When it became a rank.
    pub start_ns: u64,
    /// The part of `app_ns` that `MPI_Pcontrol` has reset.
    pub earlier_app_ns: u64,
    /// The totals of its threads that have exited.
    pub meter: Meter,
    /// App time up to the last pause.
    pub app_ns: u64,
    /// When the present stretch of app time began; 0 while none runs.
    pub since_ns: u64,
    /// When the last stretch ended.
    pub stopped_ns: u64,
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

/// The running totals of a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Meter {
    /// Calls other than polls, and their time.
    pub calls: u64,
    pub busy_ns: u64,
    pub polls: u64,
    /// How many polls the timed ones stand for, and their time scaled up by that.
    pub timed_polls: u64,
    pub timed_polls_ns: u64,
    pub walks: u64,
    pub walking_ns: u64,
    /// How many calls those stand for at which the agent timed its own work, and that time scaled up.
    pub measured: u64,
    pub measured_ns: u64,
}

impl Meter {
    pub fn add(&mut self, other: &Self) {
        for (own, theirs) in self.words_mut().iter_mut().zip(bytemuck::cast::<_, [u64; 9]>(*other))
        {
            *own = own.saturating_add(theirs);
        }
    }

    #[inline(always)]
    pub fn words_mut(&mut self) -> &mut [u64; 9] {
        bytemuck::cast_mut(self)
    }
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
    /// The stack pointer of its caller, which tells it from every other call that is running. It is
    /// 0 once the call has ended.
    pub frame: u64,
    pub start_ns: u64,
    pub site: SiteKey,
    /// Run-time minus link-time addresses, in the library that it went to.
    pub bias: u64,
    /// Non-zero if it began while its rank was counting.
    pub counted: u64,
}

pub type Arguments = [u64; MAX_ARGUMENTS];

/// What the collector reads of a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Activity {
    /// The outermost call that it is in, unless that polls.
    pub call: Call,
    pub meter: Meter,
    pub image: Image,
    /// No other living thread of the process has this number.
    pub id: u32,
    /// From eBPF, in the collector's PID namespace; from the agent, in the thread's own.
    pub tid: Pid,
    pub reserved: u32,
}

/// The value of `MPI_THREADS`, whose key is the kernel's own id of the thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thread {
    pub activity: Activity,
    /// The last polling call. Only while a return probe is on does anything end it.
    pub poll: Call,
    pub probe: Probe,
    pub arguments: Arguments,
    pub walk: frames::Walk,
}
