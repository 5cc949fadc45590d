//! How the programs get from a call to its callers.

use bytemuck::{Pod, Zeroable};

use crate::task::{Image, Pid};

pub const MAX_DEPTH: usize = 8;

/// The registers that frames are found by: the stack pointer, then those that compilers keep a
/// frame's address in.
pub const FRAME_REGISTERS: usize = 3;

/// The key of `MPI_UNWIND_RULES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnwindKey {
    pub return_address: u64,
    pub image: Image,
    pub unloads: u32,
}

/// What crosses the ring `MPI_UNWIND_REQUESTS`: a thread waits until `MPI_UNWIND_RULES` has this key.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnwindRequest {
    pub key: UnwindKey,
    pub time_ns: u64,
    pub pid: Pid,
    pub reserved: u32,
}

/// One of the [`FRAME_REGISTERS`] and an offset, or the word that is at that address.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Operand {
    pub offset: i32,
    pub register: u16,
    pub is_address: u16,
}

/// The value of `MPI_UNWIND_RULES`: the way out of the function that an address returns to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnwindRule {
    /// The caller's registers. They are worked out in order, each in place of the function's own.
    pub registers: [Operand; FRAME_REGISTERS],
    /// Zero at the outermost frame, and where the way is not known.
    pub has_caller: u32,
    /// Non-zero in a language binding, whose frames are no part of a site.
    pub is_binding: u32,
}

/// Return addresses, innermost first, then zeroes. The value of `MPI_STACKS`.
pub type Callers = [u64; MAX_DEPTH];

/// The key of `MPI_STACKS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct StackKey {
    pub digest: u64,
    pub image: Image,
    pub reserved: u32,
}

/// A walk up a thread's stack.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Walk {
    pub at: UnwindRequest,
    /// One more than are used, so that a mask bounds an index.
    pub registers: [u64; FRAME_REGISTERS + 1],
    pub callers: Callers,
    pub depth: u64,
    pub digest: u64,
}

/// What the task iterator writes for each thread of the target.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadRegisters {
    pub pid: Pid,
    pub thread: Pid,
    /// As they were when it last entered the kernel.
    pub registers: [u64; crate::sample::REGISTER_WORDS],
}
