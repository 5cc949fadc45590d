//! What is particular to x86-64.

pub mod access;
pub mod accessor;
pub mod ahead;
pub mod counter;
pub mod counts;
pub mod entry_stub;
pub mod flow;
pub mod link;
pub mod mapping_stub;
pub mod patch;
pub mod placement;
pub mod preload;
pub mod prologue;
mod registers;
pub mod stubs;
pub mod survey;
mod symbolic;
mod term;
pub mod timing;
pub mod trampoline;

use iced_x86::{Decoder, DecoderOptions, Instruction, Register};
use object::elf;
use sonde_common::arch::RETURN_ADDRESS_OFFSET;

pub use self::registers::Registers;
use super::Binary;

pub const MACHINE: elf::Machine = elf::EM_X86_64;

/// These relocations fill a GOT slot with the address of a symbol.
pub const SLOT_RELOCATIONS: [elf::RelocationType; 2] =
    [elf::R_X86_64_GLOB_DAT, elf::R_X86_64_JUMP_SLOT];

pub const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

/// The size of the smallest page.
pub const PAGE_BYTES: u64 = 4096;

pub const CACHE_LINE_BYTES: u64 = 64;

/// Compilers start a function at a multiple of this, and pad the one before it.
pub const FUNCTION_ALIGNMENT: u64 = 16;

/// The names that the kernel gives the PMU of the cores. A hybrid part has one for each kind of core.
pub const CORE_PMUS: [&str; 3] = ["cpu", "cpu_core", "cpu_atom"];

/// The instruction that probes and debuggers put in.
pub const BREAKPOINT: u8 = 0xcc;

/// The field of the kernel's `thread_struct` that holds a thread's pointer to its own storage.
pub const THREAD_POINTER_FIELD: &str = "fsbase";

/// glibc keeps a thread's list of robust mutexes this far above the thread's pointer.
pub const ROBUST_LIST_OFFSET: u64 = 0x2e0;

/// In a function that keeps a frame pointer, the caller's stack pointer is this far above it.
pub const FRAME_POINTER_TO_CALLER: i64 = 16;

/// Such a function saves these registers, at these offsets from its caller's stack pointer.
pub const FRAME_POINTER_SAVES: [(u16, i64); 2] =
    [(Registers::IP, RETURN_ADDRESS_OFFSET), (Registers::FRAME_POINTER, -16)];

/// A function may keep data this far below the stack pointer.
const RED_ZONE_BYTES: u32 = 128;

pub const MAX_INSTRUCTION_BYTES: u64 = 15;

const ARGUMENTS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

/// Tells whether an address in the kernel's page for probes is that of an instruction which is being
/// single-stepped. The page's first slot has the trampoline of return probes instead.
pub fn is_stepping_slot(address: u64) -> bool {
    const SLOT_BYTES: u64 = 128;
    address % PAGE_BYTES >= SLOT_BYTES
}

/// Tells whether a process can have a shadow stack, given the notes on the properties of one of its binaries, and
/// the flags of the processor in `/proc/cpuinfo`.
pub fn may_have_shadow_stack(properties: &[u8], flags: &str) -> bool {
    const FEATURES: u32 = 0xc000_0002;
    const SHADOW_STACK: u32 = 2;
    let words: Vec<u32> = properties.chunks_exact(4).map(bytemuck::pod_read_unaligned).collect();
    flags.split(' ').any(|flag| flag == "user_shstk")
        && words.windows(3).any(|own| own[..2] == [FEATURES, 4] && own[2] & SHADOW_STACK != 0)
}

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

/// Returns the first address from `address` on at which an instruction starts, given that one does
/// at `start`.
pub fn boundary_from(binary: &impl Binary, start: u64, address: u64) -> u64 {
    let code = binary.read(start, (address - start).saturating_add(MAX_INSTRUCTION_BYTES));
    let found = decode(&code, start).map(|at| at.next_ip()).find(|&end| end >= address);
    found.unwrap_or(address)
}

fn direct_target(instruction: &Instruction) -> Option<u64> {
    Some(instruction.near_branch_target()).filter(|&target| target != 0)
}
