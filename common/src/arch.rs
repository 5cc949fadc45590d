//! What the shared code knows about x86-64.
//!
//! Everywhere else, a call is identified by its *frame*: the stack pointer that its caller had
//! before the call, and has again after it. DWARF calls that the canonical frame address.

/// The kernel's `pt_regs` has this many words.
pub const REGISTER_WORDS: usize = 21;

/// A walk up the stack follows this many registers: rsp, and then rbx and rbp, in which compilers
/// keep the address of a frame. The stack pointer is the first on any architecture.
pub const FRAME_REGISTERS: usize = 3;

/// This many arguments travel in registers. The others are on the stack, from the call's frame up.
pub const REGISTER_ARGUMENTS: usize = 6;

/// No MPI function has more arguments on the stack than this. It is also a mask that bounds an index.
pub const MAX_STACK_ARGUMENTS: usize = 7;

/// `call` pushes the return address, so that is stored at this offset from the call's frame.
pub const RETURN_ADDRESS_OFFSET: i64 = -8;

/// Returns where the return address of the call with this `frame` is stored.
#[inline(always)]
pub fn return_address_slot(frame: u64) -> u64 {
    frame.wrapping_add_signed(RETURN_ADDRESS_OFFSET)
}

/// Returns whether a return address may be that of the kernel's trampoline, which a return probe
/// puts in place of the real one. The trampoline is at the start of a page.
#[inline(always)]
pub fn may_be_return_trampoline(address: u64) -> bool {
    address != 0 && address.is_multiple_of(4096)
}
