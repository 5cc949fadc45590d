//! The records of the ring buffers `SAMPLES` and `MPI_SAMPLES`.
//!
//! A record is a [`Header`], and then the [`Payload`] that the header's kind names. Where
//! [`Payload::HAS_STACK`] is set, a [`UserContext`] follows. Then come the marks of its Python frames, its
//! [`FarPage`]s, and a copy of the innermost part of the thread's stack.

use bytemuck::{Pod, Zeroable};

use crate::arch::REGISTER_WORDS;
use crate::counters::MAX_EVENTS;
use crate::files::PATH_BYTES;
use crate::python::Cursor;
use crate::task::{Image, Pid};
use crate::waits::{Place, Status};

/// The stack is copied in aligned pieces of this size, so that none spans two pages.
pub const STACK_PIECE: u32 = 512;

/// A record that needs only the innermost frames copies this many pieces, where a whole one copies `limit`.
pub const fn near_pieces(limit: u32) -> u32 {
    limit / 8 + 1
}

/// The collector can ask for this many [`FarPage`]s of each thread's stack.
pub const LEARNED_PAGES: usize = 32;
pub const FAR_PAGE_BYTES: usize = 4096;

/// A record of a Python process has room for this many marks, or for the second number if it needs only
/// the innermost frames.
pub const PYTHON_MARKS: u32 = 256;
pub const NEAR_PYTHON_MARKS: u32 = 24;

/// A clock sample has up to this many of the kernel's frames.
pub const KERNEL_FRAMES: usize = 64;

/// A first touch is sampled once for each thread, instruction and piece of this many address bits.
pub const PIECE_BITS: u32 = 21;

/// What every record says: who, when and where.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub time_ns: u64,
    pub kind: RecordKind,
    pub state: ThreadState,
    pub pid: Pid,
    pub thread: Pid,
    pub image: Image,
    pub forked_from: Image,
    pub cpu: u32,
    pub reserved: u32,
    /// The lowest address of the thread's stack that is in use. A copy of the stack begins there.
    pub stack_start: u64,
    pub thread_name: [u8; 16],
}

/// Names the type of a record's payload.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RecordKind(pub u32);

/// What a thread was doing when it was sampled.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ThreadState(u32);

impl ThreadState {
    /// It was running its own code.
    pub const USER: Self = Self(0);
    /// It was running in the kernel.
    pub const KERNEL: Self = Self(1);
    /// It was leaving its CPU.
    pub const OFF_CPU: Self = Self(2);
    /// It was waiting for the collector in the dynamic loader.
    pub const HELD: Self = Self(3);
}

/// What it takes, beside the stack itself, to unwind a thread's stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UserContext {
    /// The thread's registers in user space. They are all zero for a thread of the kernel.
    pub registers: [u64; REGISTER_WORDS],
    pub thread_pointer: u64,
    /// The address of the instruction that the kernel last single-stepped for a probe.
    pub stepped: u64,
    /// The thread's innermost calls that have a return probe. Unused entries are zero.
    pub pending_returns: [PendingReturn; MAX_PENDING_RETURNS],
    /// The record has room for this many marks and far pages.
    pub marks: u32,
    pub far_pages: u32,
    /// The walk over Python's frames keeps its place here, since eBPF has too little stack.
    pub cursor: Cursor,
}

/// A part of a stack that is too large to copy whole. Large frames hold arrays, and all that unwinding
/// needs of one is at its top.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FarPage {
    /// This is 0 if the page was not needed, and then the bytes may hold anything.
    pub address: u64,
    pub bytes: [u8; FAR_PAGE_BYTES],
}

/// The value of `STACK_PAGES`, whose key is a thread: the pages in which unwinding has needed a word.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LearnedPages {
    pub count: u64,
    pub addresses: [u64; LEARNED_PAGES],
}

/// This bit of a learned address says that a signal has interrupted the thread there. Its handler may be on
/// another stack, so the page is copied wherever it lies.
pub const INTERRUPTED_PAGE: u64 = 1;

/// A record lists this many pending returns. That covers an allocator's call inside an MPI call
/// that the library has made inside the program's.
pub const MAX_PENDING_RETURNS: usize = 4;

/// A call whose return address a return probe has replaced by that of the kernel's trampoline.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PendingReturn {
    /// The stack pointer of the call's caller.
    pub frame: u64,
    /// The address to which the call will really return.
    pub return_address: u64,
}

/// The part of a record that depends on its kind.
pub trait Payload: Pod {
    const KIND: RecordKind;
    const HAS_STACK: bool;
}

macro_rules! payloads {
    ($($(#[$doc:meta])* $kind:literal $name:ident, stack: $has_stack:literal { $($fields:tt)* })*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct $name { $($fields)* }

        impl Payload for $name {
            const KIND: RecordKind = RecordKind($kind);
            const HAS_STACK: bool = $has_stack;
        }
    )*};
}

payloads! {
    /// A sample of a clock.
    0 Tick, stack: true {
        pub period_ns: u64,
        /// The thread has left a CPU this often, and had run this long at the scheduler's last look.
        pub switches: u64,
        pub run_time_ns: u64,
        /// The innermost comes first. The list ends at a 0.
        pub kernel_frames: [u64; KERNEL_FRAMES],
    }

    /// A load or a store that PEBS or IBS has sampled.
    1 Access, stack: false {
        pub address: u64,
        pub instruction: u64,
        /// This is the kernel's `perf_mem_data_src`.
        pub data_source: u64,
        /// The lower half is the latency in cycles.
        pub latencies: u64,
        /// The sample stands for this many accesses.
        pub period: u64,
    }

    /// A page fault.
    2 Fault, stack: true {
        pub address: u64,
    }

    /// `mmap` has succeeded.
    3 Mmap, stack: true {
        pub address: u64,
        pub bytes: u64,
        pub protection: i32,
        pub flags: i32,
    }

    /// `mremap` has succeeded.
    4 Mremap, stack: false {
        pub address: u64,
        pub bytes: u64,
        pub old_address: u64,
        pub old_bytes: u64,
        pub flags: u64,
    }

    /// `munmap` has succeeded.
    5 Munmap, stack: false {
        pub address: u64,
        pub bytes: u64,
    }

    /// An allocator has returned a block.
    6 Allocation, stack: true {
        pub address: u64,
        pub bytes: u64,
        /// The block that `realloc` was given, or 0.
        pub old_address: u64,
        /// The allocator was called at this time.
        pub called_ns: u64,
    }

    /// `free` has been called, and has not yet given the block back.
    7 Free, stack: false {
        pub address: u64,
    }

    /// A thread leaves its CPU. Its [`Place`] with this `sampled_ns` will have the time of the wait.
    8 Wait, stack: true {
        pub sampled_ns: u64,
        pub status: Status,
        /// The thread had this id when it was first timed. An exec may have changed it since.
        pub thread: Pid,
        /// The new place has taken this one's room.
        pub replaced: Place,
    }

    /// An event has happened here. It stands for `count` of its kind.
    9 Events, stack: true {
        pub kind: EventKind,
        pub count: u32,
    }

    /// A process uses a file for the first time.
    10 FileName, stack: false {
        /// This is as in [`FileKey`](crate::files::FileKey).
        pub file: u64,
        /// This many bytes of `names` are in use.
        pub length: u32,
        /// This is non-zero if the names reach up to the root.
        pub is_whole: u32,
        /// The file's name comes first, and then those of its directories. A NUL ends each.
        pub names: [u8; PATH_BYTES],
    }

    /// A process has ended.
    11 Exit, stack: false {
        pub peak_resident_pages: u64,
    }
}

/// An event that is sampled where it happens.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct EventKind(pub u32);

impl EventKind {
    pub const FAULT: Self = Self(0);
    pub const MINOR_FAULT: Self = Self(1);
    pub const MAJOR_FAULT: Self = Self(2);
    pub const SWITCH: Self = Self(3);

    pub const COUNT: u32 = 4 + MAX_EVENTS as u32;

    /// The counter with this index has overflowed.
    pub const fn overflow(counter: u32) -> Self {
        Self(4 + counter)
    }
}
