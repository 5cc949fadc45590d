//! Messages by size and by peer, and what is known of the handles that they go through.

use bytemuck::{Pod, Zeroable};

use crate::digest::digest;
use crate::shared::{shareable, shareable_as_whole};
use crate::task::Image;

/// Names the members of a communicator, in their order. Each member derives it by itself from the
/// calls that made the communicator, and the report finds who holds which rank in it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Group(pub u64);

impl Group {
    pub const UNKNOWN: Self = Self(0);
    pub const WORLD: Self = Self(2);
    /// The group has the caller alone.
    pub const SELF: Self = Self(4);

    /// This bit is set if the members share a host, so that each host may have a group of this
    /// name.
    const LOCAL: u64 = 1;

    pub fn is_local(self) -> bool {
        self.0 & Self::LOCAL != 0
    }

    pub fn local(self) -> Self {
        Self(self.0 | Self::LOCAL)
    }

    /// Derives the name of a group that is made from this one.
    pub fn derive(self, from: u64) -> Self {
        Self(digest(self.0, from) & !Self::LOCAL | self.0 & Self::LOCAL | 1 << 63)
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

shareable! {
    /// The value of `MPI_COMMS`.
    pub struct Comm {
        pub group: Group,
        /// The names of the communicators that are made from this one derive from its lineage. A
        /// duplicate shares its parent's `group`, but has its own lineage.
        pub lineage: Group,
        /// How many constructors the communicator was passed to. They are collective, so all
        /// members agree.
        pub children: u32,
        /// This is 0 if the communicator's size is unknown.
        pub size: u32,
        /// This goes up each time that the handle is given to a new communicator.
        pub serial: u64,
        pub topology: Topology,
    }
}

shareable! {
    pub struct Topology {
        /// How many neighbours the rank sends to, or a negative number if that is unknown.
        pub neighbours: i64,
        /// One bit for each Cartesian neighbour that is `MPI_PROC_NULL`.
        pub absent: u64,
        /// The rank's Cartesian coordinates, each cut to `coordinate_bits`; the first is lowest.
        pub coordinates: u64,
        pub coordinate_bits: u64,
    }
}

/// The key of the table of peers that the library has been asked about. Only the agent fills that.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct TranslationKey {
    pub comm: u64,
    pub image: Image,
    pub peer: u32,
}

shareable! {
    pub struct Translation {
        /// The answer holds for the communicator with this [`Comm::serial`].
        pub serial: u64,
        /// The peer's rank in `MPI_COMM_WORLD`, or a negative number if it has none.
        pub rank: i64,
    }
}

/// The value of `MPI_REQUESTS`: what a call sends, or each start of a persistent request.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Message {
    /// This is negative if the size is unknown.
    pub bytes: i64,
    pub group: Group,
    pub peer: u32,
    /// The size of the communicator, or 0 if that is unknown.
    pub ranks: u32,
    /// The number of a [`Class`](super::recipe::Class).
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
    /// This is 0 if the communicator's size is unknown.
    pub ranks_bits: u8,
    /// This is 64 if the message's size is unknown.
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

shareable! {
    /// The value of `MPI_SIZES` and of `MPI_PEERS`.
    pub struct MessageTotals {
        pub calls: u64,
        pub bytes: u64,
        pub time_ns: u64,
        pub unsized_calls: u64,
    }
}

/// The key of `MPI_MEMBERSHIPS`, whose value is the group's size.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommMembership {
    pub group: Group,
    pub image: Image,
    pub rank: u32,
}

shareable_as_whole!(Group, Message);
