//! The answers of the programs that the collector runs by itself.

use bytemuck::{Pod, Zeroable};

/// The value of the array `KERNEL_NAME`: a function's name, ended by a NUL.
pub type KernelName = [u8; 128];

/// The value of the array `REAL_INODE`: the file that holds a mapping's pages, below any overlays.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RealInode {
    /// This is 0 if the mapping was not found.
    pub number: u64,
    /// This is in the kernel's own form, with the minor number in the lowest 20 bits.
    pub device: u32,
    /// This tells the type of the file system.
    pub magic: u32,
}
