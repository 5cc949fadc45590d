//! All that is particular to a processor architecture: its instructions, registers and calling
//! convention. The rest of sonde names none of them.

#![expect(unsafe_code, reason = "some of it is written in assembly")]

mod x86_64;

use std::ops::Range;

pub use self::x86_64::*;

/// A binary whose instructions are to be decoded. Addresses are link-time addresses.
pub trait Binary {
    /// Gives up to `length` bytes, and fewer where the segment ends.
    fn read(&self, address: u64, length: u64) -> Vec<u8>;

    fn section_range(&self, name: &str) -> Option<Range<u64>>;
}
