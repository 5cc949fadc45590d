//! What a binary says about itself: symbols, source lines, and unwind tables.
//!
//! An *address* here is a link-time address. Binaries belong to the traced program, so nothing in
//! them is trusted.

pub mod debug_file;
pub mod demangle;
mod dwarf;
pub mod elf;
pub mod frames;
pub mod full_names;
pub mod names;
pub mod perf_map;
pub mod python;
pub mod rule;
mod sandbox;
pub mod source;
pub mod source_path;
pub mod survey;
pub mod table;
