//! Functions that do nothing, for sonde to measure its probes on. Each returns 0.

use std::arch::naked_asm;

pub type Stub = extern "C" fn() -> u32;

macro_rules! stub {
    ($(#[$doc:meta])* $name:ident: $($instruction:literal),+) => {
        $(#[$doc])*
        // SAFETY: the body restores what it saves, sets only the result, and returns.
        #[unsafe(naked)]
        pub extern "C" fn $name() -> u32 {
            naked_asm!($($instruction),+)
        }
    };
}

stub! {
    /// The kernel emulates its first instruction.
    emulated: "push rbx", "pop rbx", "xor eax, eax", "ret"
}
stub! {
    /// The kernel emulates its first instruction, which also gets a return probe.
    returning: "push rbp", "pop rbp", "xor eax, eax", "ret"
}
stub! {
    /// The kernel single-steps its first instruction.
    stepped: "xor eax, eax", "ret"
}
stub! {
    /// This twin of [`emulated`] takes the call counter's probe.
    emulated_call: "push r12", "pop r12", "xor eax, eax", "ret"
}
stub! {
    /// This twin of [`stepped`] takes the call counter's probe.
    stepped_call: "mov eax, 0", "ret"
}
