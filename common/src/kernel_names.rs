//! The value of the array `KERNEL_NAME`.

/// A function's name, ended by a NUL.
pub type KernelName = [u8; 128];
