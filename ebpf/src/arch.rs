//! What is particular to x86-64: registers and the calling convention.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::pt_regs;

/// The arguments that travel in registers. The others follow the return address on the stack.
pub const REGISTER_ARGUMENTS: usize = 6;

/// A function may keep data this far below the stack pointer.
pub const RED_ZONE: u64 = 128;

/// In `pt_regs`.
pub const STACK_POINTER_WORD: u32 = 19;

pub fn is_kernel_address(address: u64) -> bool {
    address >> 63 != 0
}

/// Where a call has its return address, given the stack pointer of its caller. 0 stays 0.
pub fn return_slot(frame: u64) -> u64 {
    frame.saturating_sub(8)
}

/// The registers at a probe or a sample.
#[derive(Clone, Copy)]
pub struct Registers(*const pt_regs);

macro_rules! register {
    ($registers:expr, $name:ident) => {
        // SAFETY: a probe's context is a `pt_regs`. The read is volatile because the verifier
        // wants each one at a constant offset from the context, which merged reads are not.
        unsafe { (&raw const (*$registers.0).$name).read_volatile() }
    };
}

impl Registers {
    pub fn of(context: &impl EbpfContext) -> Self {
        Self(context.as_ptr().cast())
    }

    pub fn ip(self) -> u64 {
        register!(self, rip)
    }

    pub fn sp(self) -> u64 {
        register!(self, rsp)
    }

    /// At a function's entry: the stack pointer of its caller.
    pub fn entered_frame(self) -> u64 {
        self.sp().wrapping_add(8)
    }

    /// At a return probe: what [`Self::entered_frame`] was.
    pub fn returned_frame(self) -> u64 {
        self.sp()
    }

    pub fn result(self) -> u64 {
        register!(self, rax)
    }

    /// Whether a conditional jump would be taken.
    #[inline(always)]
    pub fn meet(self, condition: u8) -> bool {
        let flags = register!(self, eflags);
        let (carry, parity, zero, sign, overflow) =
            (flags, flags >> 2, flags >> 6, flags >> 7, flags >> 11);
        // The conditions come in pairs, and the second of each is the negation of the first.
        let pairs = overflow & 1
            | (carry & 1) << 1
            | (zero & 1) << 2
            | ((carry | zero) & 1) << 3
            | (sign & 1) << 4
            | (parity & 1) << 5
            | ((sign ^ overflow) & 1) << 6
            | ((sign ^ overflow | zero) & 1) << 7;
        (pairs >> (condition >> 1) ^ u64::from(condition)) & 1 != 0
    }

    pub fn system_call_arguments(self) -> [u64; 4] {
        [register!(self, rdi), register!(self, rsi), register!(self, rdx), register!(self, r10)]
    }

    /// At a function's entry: rsp as its caller has it, rbx and rbp.
    pub fn save_callers_frame(self, registers: &mut [u64]) {
        registers[0] = self.entered_frame();
        registers[1] = register!(self, rbx);
        registers[2] = register!(self, rbp);
    }

    pub fn save_arguments(self, arguments: &mut [u64]) {
        arguments[0] = register!(self, rdi);
        arguments[1] = register!(self, rsi);
        arguments[2] = register!(self, rdx);
        arguments[3] = register!(self, rcx);
        arguments[4] = register!(self, r8);
        arguments[5] = register!(self, r9);
    }
}
