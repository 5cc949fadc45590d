//! Messages by size and by peer, and what is known of the handles that they go through.

use bytemuck::{Pod, Zeroable};

use crate::task::Image;

/// Names the members of a communicator, in their order. Each member derives it by itself from the
/// calls that made the communicator, and the report finds who holds which rank in it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Group(pub u64);

impl Group {
    pub const UNKNOWN: Self = Self(0);
    pub const WORLD: Self = Self(2);
    /// The caller alone.
    pub const SELF: Self = Self(4);

    /// The lowest bit: its members share a host, so each host may have one of this name.
    const LOCAL: u64 = 1;

    pub fn is_local(self) -> bool {
        self.0 & Self::LOCAL != 0
    }

    pub fn local(self) -> Self {
        Self(self.0 | Self::LOCAL)
    }

    /// A name for something made from this.
    pub fn derive(self, from: u64) -> Self {
        Self(super::digest(self.0, from) & !Self::LOCAL | self.0 & Self::LOCAL | 1 << 63)
    }
}

/// A rank gives no more communicators than this a [`Group`].
pub const MAX_GROUPS: u32 = 4096;

/// The key of `MPI_COMMS`.
///
/// Nothing is forgotten when a handle is freed: the libraries hand the same few out again, and
/// every constructor overwrites the entry.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommKey {
    pub handle: u64,
    pub image: Image,
    pub reserved: u32,
}

/// The key of `MPI_REQUESTS`, whose entries last as those of `MPI_COMMS` do.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RequestKey {
    pub handle: u64,
    pub image: Image,
    pub reserved: u32,
}

/// The value of `MPI_COMMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Comm {
    pub group: Group,
    /// What its children's names derive from. Unlike `group`, a duplicate has its own.
    pub lineage: Group,
    /// How many constructors it was passed to. They are collective, so all members agree.
    pub children: u32,
    /// 0 if unknown.
    pub size: u32,
    pub topology: Topology,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Topology {
    /// How many the rank sends to. Negative if unknown.
    pub neighbours: i64,
    /// One bit for each Cartesian neighbour that is `MPI_PROC_NULL`.
    pub absent: u64,
    /// The rank's Cartesian coordinates, each cut to `coordinate_bits`; the first is lowest.
    pub coordinates: u64,
    pub coordinate_bits: u64,
}

/// The value of `MPI_REQUESTS`: what a call sends, or each start of a persistent request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Message {
    /// Negative if unknown.
    pub bytes: i64,
    pub group: Group,
    pub peer: u32,
    /// Of the communicator; 0 if unknown.
    pub ranks: u32,
    /// A [`Class`](super::recipe::Class).
    pub class: u64,
}

/// The key of `MPI_SIZES`. Sizes are given by how many bits they have.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SizeKey {
    pub image: Image,
    pub epoch: u32,
    pub operation: u32,
    pub collective: u16,
    /// 0 if unknown.
    pub ranks_bits: u8,
    /// 64 if unknown.
    pub bytes_bits: u8,
}

/// The key of `MPI_PEERS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PeerKey {
    pub group: Group,
    pub image: Image,
    pub epoch: u32,
    pub peer: u64,
}

/// The value of `MPI_SIZES` and of `MPI_PEERS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MessageTotals {
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: u64,
    pub unsized_calls: u64,
}

/// The key of `MPI_MEMBERSHIPS`, whose value is the group's size.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommMembership {
    pub group: Group,
    pub image: Image,
    pub rank: u32,
}
