//! The code that patches lead to.
//!
//! Addresses here are link-time addresses of the patched binary, even those of code outside it. All
//! that is written is relative, so it is right wherever the two are mapped that far apart.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Register};

use sonde_common::heap::{MARK_BITS, UNMARKED_BITS};

use super::patch::{JUMP_BYTES, Site};
use super::{ARGUMENTS, BREAKPOINT, decode};

/// How far a jump, or an operand that is relative to the instruction, reaches.
pub const REACH: u64 = i32::MAX as u64;

/// Picks the calls that the agent must see. `pointer` is where an address is stored.
#[derive(Clone, Copy)]
pub enum Filter {
    /// One of the first four arguments is at least the word at that address.
    AtLeast { argument: usize, pointer: u64 },
    /// The first argument has a [mark](MARK_BITS) in the table at that address.
    Marked { pointer: u64 },
    /// The lower half of the first argument is one of these.
    OneOf([u32; 2]),
}

/// Machine code that is being put together. A method that refers to an address returns `None` if
/// that is out of reach.
pub struct Assembly {
    pub start: u64,
    pub bytes: Vec<u8>,
    /// Addresses in this code, each with one in the binary at which the stack looks the same.
    pub equivalents: Vec<(u64, u64)>,
}

impl Assembly {
    pub fn at(start: u64) -> Self {
        Self { start, bytes: Vec::new(), equivalents: Vec::new() }
    }

    pub fn end(&self) -> u64 {
        self.start.wrapping_add(self.bytes.len() as u64)
    }

    /// Pads the code with breakpoints up to a multiple of `bytes`.
    pub fn align(&mut self, bytes: u64) {
        let gap = self.end().wrapping_neg() % bytes;
        self.bytes.extend((0..gap).map(|_| BREAKPOINT));
    }

    fn mark_equivalent(&mut self, address: u64) {
        self.equivalents.push((self.end(), address));
    }

    /// Appends an instruction that ends in the distance to `target`.
    fn refer(&mut self, opcode: &[u8], target: u64) -> Option<()> {
        self.bytes.extend(opcode);
        let distance =
            i32::try_from(target.wrapping_sub(self.end()).wrapping_sub(4) as i64).ok()?;
        self.bytes.extend(distance.to_le_bytes());
        Some(())
    }

    /// Appends code that does what the function does from `from` to the end of `site`, and then
    /// jumps back into the function.
    pub fn resume(&mut self, site: &Site, from: u64) -> Option<()> {
        let code = &site.code[(from - site.entry) as usize..];
        let mut decoder = Decoder::with_ip(64, code, from, DecoderOptions::NONE);
        while decoder.can_decode() {
            let instruction = decoder.decode();
            self.mark_equivalent(instruction.ip());
            let target = instruction.near_branch_target();
            match instruction.flow_control() {
                FlowControl::UnconditionalBranch => return self.refer(&[0xe9], target),
                // iced numbers the conditions as the processor does, but from 1.
                FlowControl::ConditionalBranch => {
                    self.refer(&[0x0f, 0x7f + instruction.condition_code() as u8], target)?;
                    continue;
                }
                _ => {}
            }
            let start = self.bytes.len();
            self.bytes.extend(&code[(instruction.ip() - from) as usize..][..instruction.len()]);
            if instruction.is_ip_rel_memory_operand() {
                let at = start + decoder.get_constant_offsets(&instruction).displacement_offset();
                let distance = instruction.ip_rel_memory_address().wrapping_sub(self.end());
                self.bytes[at..at + 4]
                    .copy_from_slice(&i32::try_from(distance as i64).ok()?.to_le_bytes());
            }
            if instruction.code() == Code::Retnq {
                return Some(());
            }
        }
        self.mark_equivalent(site.end());
        self.refer(&[0xe9], site.end())
    }

    /// Appends code that undoes what the function has done before `site`. That then jumps to the
    /// address that is stored at `slot`, as if it had been called instead, with `descriptor` in
    /// r11.
    pub fn divert(&mut self, site: &Site, descriptor: u64, slot: u64) -> Option<()> {
        self.undo(site);
        self.refer(&[0x4c, 0x8d, 0x1d], descriptor)?;
        self.refer(&[0xff, 0x25], slot)
    }

    /// Appends code that jumps to `chosen` for the calls that `filter` picks. The others go on as if there
    /// were no patch.
    pub fn filter(&mut self, site: &Site, filter: Filter, chosen: u64) -> Option<()> {
        self.mark_equivalent(site.address);
        match filter {
            Filter::AtLeast { argument, pointer } => {
                // mov r11, [pointer]; cmp argument, [r11]; jae chosen
                self.refer(&[0x4c, 0x8b, 0x1d], pointer)?;
                let compare = [0x49, 0x3b, (ARGUMENTS[argument].number() as u8) << 3 | 3];
                self.refer(&[&compare[..], &[0x0f, 0x83]].concat(), chosen)?;
            }
            Filter::Marked { pointer } => {
                // mov r11d, edi; shr r11d, bits; and r11d, mask; add r11, [pointer]
                self.bytes.extend([
                    0x41,
                    0x89,
                    0xfb,
                    0x41,
                    0xc1,
                    0xeb,
                    UNMARKED_BITS as u8,
                    0x41,
                    0x81,
                    0xe3,
                ]);
                self.bytes.extend(((1u32 << MARK_BITS) - 1).to_le_bytes());
                self.refer(&[0x4c, 0x03, 0x1d], pointer)?;
                // cmp byte [r11], 0; jne chosen
                self.refer(&[0x41, 0x80, 0x3b, 0, 0x0f, 0x85], chosen)?;
            }
            Filter::OneOf(values) => {
                for value in values {
                    // cmp edi, value; je chosen
                    self.refer(
                        &[&[0x81, 0xff][..], &value.to_le_bytes(), &[0x0f, 0x84]].concat(),
                        chosen,
                    )?;
                }
            }
        }
        let from = self.rewind(site);
        self.resume(site, from)
    }

    /// Prepares to go on with the function after the flags or r11 have changed, and returns from where.
    fn rewind(&mut self, site: &Site) -> u64 {
        if !site.is_redone {
            return site.address;
        }
        self.undo(site);
        site.entry
    }

    /// Appends code that undoes what the function has done before `site`, and keeps the flags.
    fn undo(&mut self, site: &Site) {
        self.mark_equivalent(site.address);
        for &(register, offset) in &site.saved {
            self.beside_stack_pointer(0x8b, register, offset);
        }
        if site.frame_bytes != 0 {
            self.beside_stack_pointer(0x8d, Register::RSP, site.frame_bytes);
        }
        self.mark_equivalent(site.entry);
    }

    /// Appends a `mov` or a `lea` into `register`, from `offset` bytes above the stack pointer.
    fn beside_stack_pointer(&mut self, opcode: u8, register: Register, offset: u32) {
        let number = register.number() as u8;
        self.bytes.extend([0x48 | number >> 3 << 2, opcode, 0x84 | (number & 7) << 3, 0x24]);
        self.bytes.extend(offset.to_le_bytes());
    }

    /// Appends a thunk, which calls the stub whose address is stored at `slot`. If that clears the
    /// zero flag, the thread goes back to `site`, which may have changed. Otherwise it goes on as
    /// if there were no patch.
    pub fn call_stub(&mut self, site: &Site, slot: u64) -> Option<()> {
        self.refer(&[0xff, 0x15], slot)?;
        let from = self.rewind(site);
        self.refer(&[0x0f, 0x85], from)?;
        self.resume(site, from)
    }
}

/// Returns the jump to `target` that goes at [`Site::jump_address`].
pub fn jump(site: &Site, target: u64) -> Option<[u8; JUMP_BYTES as usize]> {
    let mut jump = Assembly::at(site.jump_address);
    jump.refer(&[0xe9], target)?;
    jump.bytes.try_into().ok()
}

/// Returns where `code` at `address` leads, if it is a [`jump`].
pub fn jump_target(code: &[u8], address: u64) -> Option<u64> {
    let jump = decode(code, address).next().filter(|at| at.code() == Code::Jmp_rel32_64)?;
    (jump.len() as u64 == JUMP_BYTES).then(|| jump.near_branch_target())
}

/// Returns the slot that `code` at `address` calls through, if it starts as a thunk of
/// [`Assembly::call_stub`] does.
pub fn stub_slot(code: &[u8], address: u64) -> Option<u64> {
    let call = decode(code, address).next().filter(|at| at.code() == Code::Call_rm64)?;
    call.is_ip_rel_memory_operand().then(|| call.ip_rel_memory_address())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::patch::Function;

    #[test]
    fn moved_code_refers_to_what_it_did() {
        // test edi, edi; je +0x10; mov rax, [rip + 0x1000]
        let code = [0x85, 0xff, 0x74, 0x10, 0x48, 0x8b, 0x05, 0, 0x10, 0, 0, 0xc3];
        let site = Function::decode(&code, 0x1000, 12).idle_site().unwrap();
        let mut moved = Assembly::at(0x7000_0000);
        moved.resume(&site, site.entry).unwrap();
        let found: Vec<_> = decode(&moved.bytes, moved.start).collect();
        assert_eq!((found[1].code(), found[1].near_branch_target()), (Code::Je_rel32_64, 0x1014));
        assert_eq!(
            (found[2].ip_rel_memory_address(), found[3].near_branch_target()),
            (0x200b, 0x100b)
        );
        assert!(Assembly::at(0x9000_0000).resume(&site, site.entry).is_none());
    }

    #[test]
    fn a_prologue_is_undone() {
        // push r15; mov r15, rdi; sub rsp, 24; mov rax, [rip]
        let code =
            [0x41, 0x57, 0x49, 0x89, 0xff, 0x48, 0x83, 0xec, 0x18, 0x48, 0x8b, 0x05, 0, 0, 0, 0];
        let site = Function::decode(&code, 0x1000, 16).long_site().unwrap();
        let mut undo = Assembly::at(0x5000);
        undo.divert(&site, 0x4000, 0x3000).unwrap();
        let operands = |at: iced_x86::Instruction| {
            (at.op0_register(), at.memory_base(), at.memory_displacement64())
        };
        let expected = [
            (Register::R15, Register::RSP, 24),
            (Register::RSP, Register::RSP, 32),
            (Register::R11, Register::RIP, 0x4000),
            (Register::None, Register::RIP, 0x3000),
        ];
        assert_eq!(decode(&undo.bytes, undo.start).map(operands).collect::<Vec<_>>(), expected);
    }
}
