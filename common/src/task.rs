//! The processes that sonde follows.

use bytemuck::{Pod, Zeroable};

/// A process or thread id in the collector's PID namespace.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
pub struct Pid(pub u32);

/// One program in one process, from a fork or an exec to the next exec or the exit. Unlike a
/// process id, it is never used again.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Image(pub u32);

impl Image {
    /// The loader numbers the images that it adopts from here up; the programs number theirs from 1.
    pub const FIRST_ADOPTED: Self = Self(1 << 31);
}

/// Why a process is in the map `PROCESSES`.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Role(u32);

impl Role {
    /// It is profiled, and so are its children.
    pub const TARGET: Self = Self(0);
    /// Only its children are profiled.
    pub const LAUNCHER: Self = Self(1);
    /// sonde itself, which probes its own code to measure what a probe costs.
    pub const COLLECTOR: Self = Self(2);
}

/// The value of `PROCESSES`, whose key is a [`Pid`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Process {
    /// Pages of code that it had mapped when the dynamic loader last reported.
    pub code_pages: u64,
    pub pid: Pid,
    pub image: Image,
    /// Grows when code is unloaded, since an address may mean something else from then on, and
    /// when `MPI_Pcontrol` draws a line.
    pub epoch: u32,
    pub role: Role,
    pub mpi: crate::mpi::Phase,
    /// The image whose memory it started with a copy of; 0 after an exec.
    pub forked_from: Image,
    /// How often code was unloaded.
    pub unloads: u32,
    /// How many communicators it has named.
    pub groups: u32,
}

impl Process {
    pub fn new(pid: Pid, image: Image, role: Role) -> Self {
        Self { pid, image, role, ..Self::zeroed() }
    }
}
