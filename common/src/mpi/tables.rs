//! The tables that the MPI accounting fills. eBPF keeps each in a map, and the agent in memory
//! that it shares with the collector.

use bytemuck::Pod;

use super::frames::{Callers, LineKey, StackKey, UnwindKey, UnwindRule};
use super::traffic::{
    Comm, CommKey, CommMembership, Message, MessageTotals, PeerKey, RequestKey, SizeKey,
    Translation, TranslationKey,
};
use super::{Rank, RankKey, SiteKey, SiteSums, Snapshot, SnapshotKey};
use crate::python::Line;
use crate::shared::Shareable;
use crate::task::Image;

/// The key of one table.
pub trait Key: Pod {
    type Value: Shareable;
    const TABLE: Table;
    /// What a new entry starts as. It is a constant because some are too big for eBPF's stack.
    const EMPTY: &'static Self::Value;

    /// Lends the field that says which process the entry belongs to.
    fn image_mut(&mut self) -> &mut Image;
}

macro_rules! tables {
    ($($table:ident: $key:ty => $value:ty, $map:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Table {
            $($table,)*
        }

        impl Table {
            pub const ALL: &[Self] = &[$(Self::$table,)*];

            /// Returns the name of the table's eBPF map.
            pub fn map(self) -> &'static str {
                match self {
                    $(Self::$table => $map,)*
                }
            }
        }

        $(impl Key for $key {
            type Value = $value;
            const TABLE: Table = Table::$table;
            const EMPTY: &'static $value = &bytemuck::zeroed();

            fn image_mut(&mut self) -> &mut Image {
                &mut self.image
            }
        })*
    };
}

// The first three are written at every call.
tables! {
    Sites: SiteKey => SiteSums, "MPI_SITES";
    Sizes: SizeKey => MessageTotals, "MPI_SIZES";
    Peers: PeerKey => MessageTotals, "MPI_PEERS";
    Ranks: RankKey => Rank, "MPI_RANKS";
    Comms: CommKey => Comm, "MPI_COMMS";
    Requests: RequestKey => Message, "MPI_REQUESTS";
    Memberships: CommMembership => u32, "MPI_MEMBERSHIPS";
    Snapshots: SnapshotKey => Snapshot, "MPI_SNAPSHOTS";
    UnwindRules: UnwindKey => UnwindRule, "MPI_UNWIND_RULES";
    Stacks: StackKey => Callers, "MPI_STACKS";
    Translations: TranslationKey => Translation, "MPI_TRANSLATIONS";
    PythonLines: LineKey => Line, "MPI_PYTHON_LINES";
}
