//! The record of the ring buffer `HOLDS`.

use bytemuck::{Pod, Zeroable};

use crate::task::Pid;

/// A thread has loaded code, and waits in the dynamic loader until the collector has caught up
/// with `time_ns`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Hold {
    pub time_ns: u64,
    pub pid: Pid,
    pub reserved: u32,
}

/// The longest that a thread is held: enough to read a large library from a slow file system.
/// After one such wait no thread is held again.
pub const HOLD_LIMIT_NS: u64 = 15_000_000_000;
