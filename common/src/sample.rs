//! What crosses the ring buffer `SAMPLES`: a [`Sample`], then a copy of its thread's stack.

use bytemuck::{Pod, Zeroable};

use crate::task::Pid;

/// The stack is copied in aligned pieces of this size, so that none spans two pages.
pub const STACK_PIECE: u32 = 512;

/// The words of the kernel's `pt_regs`.
pub const REGISTER_WORDS: usize = 21;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sample {
    pub time_ns: u64,
    pub pid: Pid,
    pub thread: Pid,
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
    /// Where the copy begins. What could not be read is zero.
    pub stack_start: u64,
}
