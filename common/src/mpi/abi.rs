//! The constants of the standard ABI of MPI 5.

pub const COMM_NULL: u64 = 0x100;
pub const COMM_WORLD: u64 = 0x101;
pub const COMM_SELF: u64 = 0x102;

/// Handles below this are constants.
pub const FIRST_USER_HANDLE: u64 = 0x1000;

/// The sizes of the types from 0x200 on, on 64-bit Linux. Unused codes have 0.
#[rustfmt::skip]
const SIZES: [u8; 64] = [
    0, 8, 8, 8, 0, 0, 0, 1,         // addresses, counts, offsets, packed
    2, 4, 8, 8, 2, 4, 8, 8,         // C integers
    4, 0, 8, 8, 8, 0, 16, 16,       // float, double and their complex forms
    4, 4, 4, 8, 8, 16, 1, 0,        // Fortran
    16, 0, 0, 0, 32, 32, 0, 0,      // long double
    8, 12, 12, 8, 6, 20, 0, 0,      // pairs
    8, 16, 8, 0, 0, 0, 0, 0,        // Fortran pairs
    1, 1, 0, 0, 4, 0, 0, 0,         // bool, wchar_t
];

/// Returns whether a type is one of Fortran's default kinds, whose sizes a program can set.
#[inline(always)]
pub fn is_settable(handle: u64) -> bool {
    matches!(handle & !7, 0x218 | 0x230)
}

/// Returns the size of a predefined type, or `None` for a constant that is no type of a known size.
#[inline(always)]
pub fn type_size(handle: u64) -> Option<u32> {
    match handle >> 6 {
        0b1000 => Some(SIZES[handle as usize % 64].into()).filter(|&size| size != 0),
        // Types of a fixed size have its logarithm in their handle.
        0b1001 | 0b1011 => Some(1 << (handle >> 3 & 7)),
        _ => None,
    }
}
