//! What is particular to x86-64.

pub mod access;
pub mod accessor;
pub mod flow;
pub mod patch;
pub mod placement;
pub mod registers;
mod term;
pub mod trampoline;

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use object::elf;

use super::elf::Elf;

pub const MACHINE: elf::Machine = elf::EM_X86_64;

pub const SLOT_RELOCATIONS: [elf::RelocationType; 2] =
    [elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT];

pub const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

const MAX_INSTRUCTION_BYTES: u64 = 15;

const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// The first address from `address` on at which an instruction starts, given that one does at `start`.
pub fn boundary_from(elf: &Elf, start: u64, address: u64) -> u64 {
    let code = elf.read(start, (address - start).saturating_add(MAX_INSTRUCTION_BYTES));
    let found = decode(&code, start).map(|at| at.next_ip()).find(|&end| end >= address);
    found.unwrap_or(address)
}

fn direct_target(instruction: &Instruction) -> Option<u64> {
    Some(instruction.near_branch_target()).filter(|&target| target != 0)
}
