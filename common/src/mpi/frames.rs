//! The unwind rules by which the accounting gets from a call to its callers.

use bytemuck::{Pod, Zeroable};

use crate::arch::{FRAME_REGISTERS, REGISTER_WORDS};
use crate::shared::{shareable, shareable_as_whole};
use crate::task::{Image, Pid};

pub const MAX_DEPTH: usize = 8;

/// The key of `MPI_UNWIND_RULES`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnwindKey {
    pub return_address: u64,
    pub image: Image,
    pub unloads: u32,
}

/// A thread's request for the rule of one return address, for which it waits. eBPF sends it through
/// the ring `MPI_UNWIND_REQUESTS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnwindRequest {
    pub key: UnwindKey,
    pub time_ns: u64,
    pub pid: Pid,
    pub reserved: u32,
}

/// How to compute a register of the caller: one of the [`FRAME_REGISTERS`] plus an offset, or the
/// word at that address.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Operand {
    pub offset: i32,
    pub register: u16,
    pub is_address: u16,
}

shareable! {
    /// How to unwind the function that a return address is in. It is the value of
    /// `MPI_UNWIND_RULES`.
    pub struct UnwindRule {
        /// The caller's registers. They are worked out in order, each in place of the function's own.
        pub registers: [Operand; FRAME_REGISTERS],
        /// This is zero at the outermost frame, and where the rule is not known.
        pub has_caller: u32,
        /// This is non-zero in a language binding, whose frames are no part of a site.
        pub is_binding: u32,
    }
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
    /// There is one more than are used, so that a mask bounds an index.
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
    /// The registers as they were when the thread last entered the kernel.
    pub registers: [u64; REGISTER_WORDS],
}

shareable_as_whole!(UnwindRequest, Operand);
