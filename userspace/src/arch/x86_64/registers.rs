//! A thread's registers, as DWARF numbers them.

use sonde_common::arch::REGISTER_WORDS;

/// The index in `pt_regs` of each register, in DWARF's order: rax, rdx, rcx, rbx, rsi, rdi, rbp,
/// rsp, r8 to r15, rip.
const WORDS: [usize; 17] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];

#[derive(Clone, Copy, Debug)]
pub struct Registers([Option<u64>; WORDS.len()]);

impl Registers {
    pub const FRAME_POINTER: u16 = 6;
    pub const SP: u16 = 7;
    pub const IP: u16 = 16;

    pub fn of_sample(words: &[u64; REGISTER_WORDS]) -> Self {
        Self(WORDS.map(|word| Some(words[word])))
    }

    /// Returns the caller's registers, for a function that has left the stack as it found it.
    pub fn after_return(mut self, read: impl Fn(u64) -> Option<u64>) -> Self {
        let slot = self.get(Self::SP);
        self.set(Self::IP, slot.and_then(read));
        self.set(Self::SP, slot.map(|slot| slot.wrapping_add(8)));
        self
    }

    pub fn get(&self, register: u16) -> Option<u64> {
        *self.0.get(usize::from(register))?
    }

    pub fn set(&mut self, register: u16, value: Option<u64>) {
        if let Some(slot) = self.0.get_mut(usize::from(register)) {
            *slot = value;
        }
    }
}
