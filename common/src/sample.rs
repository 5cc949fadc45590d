//! What crosses the ring buffer `SAMPLES`: a [`Sample`], then a copy of its thread's stack.

use bytemuck::{Pod, Zeroable};

use crate::task::{Image, Pid};

/// The stack is copied in aligned pieces of this size, so that none spans two pages.
pub const STACK_PIECE: u32 = 512;

/// The words of the kernel's `pt_regs`.
pub const REGISTER_WORDS: usize = 21;

/// A first touch is sampled once for each thread, instruction and piece of this many address bits.
pub const PIECE_BITS: u32 = 21;

/// What a sample is about, and so what its `details` are.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Kind(pub u32);

impl Kind {
    pub const CLOCK: Self = Self(0);
    /// From the hardware: the instruction, the data source, the weight.
    pub const ACCESS: Self = Self(1);
    pub const FAULT: Self = Self(2);
    /// The length, the protection, the flags.
    pub const MAP: Self = Self(3);
    /// The length, the old address, the old length.
    pub const REMAP: Self = Self(4);
    /// The length.
    pub const UNMAP: Self = Self(5);
    /// The length, and the block that it replaces or 0.
    pub const ALLOCATE: Self = Self(6);
    pub const FREE: Self = Self(7);
    /// Like [`Self::CLOCK`], but for the MPI collector, which has a ring of its own.
    pub const MPI_CLOCK: Self = Self(8);
}

/// The arguments of an allocating function, by the one that has them: the cookie of its probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocator(pub u64);

impl Allocator {
    pub const MALLOC: Self = Self(1);
    pub const CALLOC: Self = Self(2);
    pub const REALLOC: Self = Self(3);
    pub const MEMALIGN: Self = Self(4);
    pub const POSIX_MEMALIGN: Self = Self(5);
    pub const FREE: Self = Self(6);
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub time_ns: u64,
    pub pid: Pid,
    pub thread: Pid,
    pub image: Image,
    pub forked_from: Image,
    pub kind: Kind,
    pub reserved: u32,
    pub address: u64,
    pub details: [u64; 3],
    pub thread_pointer: u64,
    pub cpu: u32,
    /// Non-zero if the thread was in the kernel.
    pub in_kernel: u32,
    pub thread_name: [u8; 16],
    /// In user space. All zero for a thread of the kernel.
    pub registers: [u64; REGISTER_WORDS],
    /// The instruction that the kernel last single-stepped for a probe.
    pub stepped: u64,
    /// Where a return probe may have replaced a return address, and that address.
    pub replaced: [[u64; 2]; 2],
    /// For a clock sample: what was counted since the last.
    pub counts: [u64; crate::counters::MAX_EVENTS],
    /// Where the copy begins. What could not be read is zero.
    pub stack_start: u64,
}
