//! What a binary says about itself: symbols, source lines, and the meaning of its instructions.
//!
//! An *address* here is a link-time address. Binaries belong to the traced program, so nothing in
//! them is trusted.

mod apart;
pub mod debug_file;
pub mod demangle;
mod dwarf;
pub mod elf;
pub mod frames;
pub mod names;
pub mod source;
pub mod table;
mod x86;

pub use x86::registers::Registers;
pub use x86::{SYSTEM_LOADER, access, accessor, flow, patch, placement, trampoline};
