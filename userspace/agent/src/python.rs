//! Reads the calling thread's Python frames.
//!
//! That is safe only while the interpreter's code is on the thread's stack, and so cannot be unloaded.

use bytemuck::Zeroable;
use sonde_common::python::Reader;

use crate::pages::ReadablePages;
use crate::system;

/// The frames, code objects and names of a stack are spread over many pages.
#[repr(C)]
#[derive(Zeroable)]
pub struct PythonMemory(ReadablePages<64>);

impl Reader for &PythonMemory {
    #[inline(always)]
    fn word(self, address: u64) -> u64 {
        self.0.word(address).unwrap_or(0)
    }

    #[inline(never)]
    fn doubtful_word(self, address: u64) -> u64 {
        let is_readable = address.is_multiple_of(8) && system::is_readable(address);
        // SAFETY: the word is aligned, and has just been found readable.
        if is_readable { unsafe { (address as *const u64).read_volatile() } } else { 0 }
    }
}
