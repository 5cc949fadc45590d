//! The table of MPI operations. Cheap local queries, such as `Comm_rank` and `Wtime`, are left out.

use super::recipe::Kind::*;
use super::recipe::Volume::{Io, Rma, Sent};
use super::recipe::{Kind, Recipe, Volume};

/// A further function that the standard derives from a row's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Own,
    /// `Isend` for `Send`, `Ibcast` for `Bcast`.
    Nonblocking,
    /// `Send_init`: one more argument, the request.
    PersistentMessage,
    /// `Bcast_init`: two more arguments, an info and the request.
    PersistentCollective,
}

/// Operations that are probed alike.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Without `MPI_`. A library may have each with `_c` appended, too.
    pub names: &'static [&'static str],
    pub forms: &'static [Form],
    kind: Kind,
    volume: Volume,
    /// See [`Recipe::parse`]. It spans all arguments if the row has a persistent form.
    signature: &'static str,
}

impl Row {
    pub fn recipe(&self, form: Form, large_counts: bool) -> Recipe {
        let (kind, volume, more) = match form {
            Form::Own | Form::Nonblocking => (self.kind, self.volume, ""),
            Form::PersistentMessage => (Persistent, Volume::None, "o"),
            Form::PersistentCollective => (Persistent, Volume::None, ".o"),
        };
        // Partitioned counts were 64 bits wide from the start, so they have no `_c` form.
        let large_counts = large_counts || self.signature.contains('k');
        Recipe::parse(kind, volume, self.signature.bytes().chain(more.bytes()), large_counts)
    }
}

type Names = &'static [&'static str];

const fn special(kind: Kind, signature: &'static str, names: Names) -> Row {
    Row { names, forms: &[Form::Own], kind, volume: Volume::None, signature }
}

const fn timed(names: Names) -> Row {
    special(Plain, "", names)
}

const fn moves(volume: Volume, signature: &'static str, names: Names) -> Row {
    Row { volume, ..special(Plain, signature, names) }
}

const fn message(volume: Volume, signature: &'static str, names: Names) -> Row {
    let forms = &[Form::Own, Form::Nonblocking, Form::PersistentMessage];
    Row { forms, ..moves(volume, signature, names) }
}

const fn collective(volume: Volume, signature: &'static str, names: Names) -> Row {
    let forms = &[Form::Own, Form::Nonblocking, Form::PersistentCollective];
    Row { forms, ..moves(volume, signature, names) }
}

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    // Point to point
    message(Sent, ".ntp..", &["Send", "Bsend", "Rsend", "Ssend"]),
    message(Volume::None, "......", &["Recv"]),
    moves(Sent, ".ntp", &["Sendrecv", "Sendrecv_replace", "Isendrecv", "Isendrecv_replace"]),
    timed(&["Probe", "Mprobe", "Mrecv", "Imrecv", "Buffer_attach", "Buffer_detach"]),
    special(Persistent, ".kntp...o", &["Psend_init"]),
    special(Persistent, "........o", &["Precv_init"]),
    timed(&["Pready", "Pready_list", "Pready_range"]),
    Row { volume: Sent, ..special(Start, "x", &["Start"]) },
    Row { volume: Sent, ..special(Startall, "xx", &["Startall"]) },

    // Completion
    timed(&["Wait", "Waitall", "Waitany", "Waitsome", "Cancel", "Request_free"]),
    special(Poll, "", &[
        "Test", "Testall", "Testany", "Testsome", "Iprobe", "Improbe", "Parrived", "Win_test",
        "Request_get_status", "Request_get_status_all", "Request_get_status_any",
        "Request_get_status_some",
    ]),

    // Collectives
    collective(Volume::None, ".", &["Barrier"]),
    collective(Sent, ".ntp.", &["Bcast"]),
    collective(Sent, "bnt...g.", &["Gather"]),
    collective(Sent, "bnt....g.", &["Gatherv"]),
    collective(Sent, ".nt...sc", &["Scatter"]),
    collective(Sent, ".N.t...sc", &["Scatterv"]),
    collective(Sent, "bnt....", &["Allgather", "Alltoall"]),
    collective(Sent, "bnt.....", &["Allgatherv"]),
    collective(Sent, "bN.t....c", &["Alltoallv"]),
    collective(Sent, "bN.T....c", &["Alltoallw"]),
    collective(Sent, "..nt.g.", &["Reduce"]),
    collective(Sent, "..nt..", &["Allreduce", "Scan", "Exscan", "Reduce_scatter_block"]),
    collective(Sent, "..Mt.c", &["Reduce_scatter"]),
    collective(Sent, ".nt....", &["Neighbor_allgather", "Neighbor_alltoall"]),
    collective(Sent, ".nt.....", &["Neighbor_allgatherv"]),
    collective(Sent, ".H.t....c", &["Neighbor_alltoallv"]),
    collective(Sent, ".H.T....c", &["Neighbor_alltoallw"]),

    // Communicators and topologies
    timed(&[
        "Comm_create", "Comm_create_group", "Comm_create_from_group", "Comm_split",
        "Comm_split_type", "Comm_free", "Comm_spawn", "Comm_spawn_multiple", "Comm_accept",
        "Comm_connect", "Comm_disconnect", "Comm_join", "Intercomm_create",
        "Intercomm_create_from_groups", "Intercomm_merge",
    ]),
    special(Duplicate, "co", &["Comm_dup", "Comm_idup"]),
    special(Duplicate, "c.o", &["Comm_dup_with_info", "Comm_idup_with_info"]),
    special(CartCreate, ".xxx.o", &["Cart_create"]),
    special(CartSub, "cxo", &["Cart_sub"]),
    special(GraphCreate, "..x..o", &["Graph_create"]),
    special(AdjacentCreate, "....x....o", &["Dist_graph_create_adjacent"]),
    special(DistributedCreate, "........o", &["Dist_graph_create"]),
    special(NeighbourCount, "c.x", &["Dist_graph_neighbors_count"]),

    // I/O
    timed(&[
        "File_open", "File_close", "File_delete", "File_sync", "File_preallocate", "File_seek",
        "File_seek_shared", "File_get_size", "File_set_size", "File_set_view", "File_set_info",
        "File_set_atomicity", "File_get_position_shared", "File_read_all_end",
        "File_write_all_end", "File_read_at_all_end", "File_write_at_all_end",
        "File_read_ordered_end", "File_write_ordered_end",
    ]),
    moves(Io, "..nt", &[
        "File_read", "File_write", "File_read_all", "File_write_all", "File_read_shared",
        "File_write_shared", "File_read_ordered", "File_write_ordered", "File_iread",
        "File_iwrite", "File_iread_all", "File_iwrite_all", "File_iread_shared",
        "File_iwrite_shared", "File_read_all_begin", "File_write_all_begin",
        "File_read_ordered_begin", "File_write_ordered_begin",
    ]),
    moves(Io, "...nt", &[
        "File_read_at", "File_write_at", "File_read_at_all", "File_write_at_all", "File_iread_at",
        "File_iwrite_at", "File_iread_at_all", "File_iwrite_at_all", "File_read_at_all_begin",
        "File_write_at_all_begin",
    ]),

    // One-sided
    timed(&[
        "Win_create", "Win_create_dynamic", "Win_allocate", "Win_allocate_shared", "Win_attach",
        "Win_detach", "Win_free", "Win_fence", "Win_start", "Win_complete", "Win_post", "Win_wait",
        "Win_lock", "Win_lock_all", "Win_unlock", "Win_unlock_all", "Win_flush", "Win_flush_all",
        "Win_flush_local", "Win_flush_local_all", "Win_sync",
    ]),
    moves(Rma, ".ntp", &["Put", "Get", "Accumulate", "Rput", "Rget", "Raccumulate"]),
    // With MPI_NO_OP the origin's count and type are ignored, so these take the target's.
    moves(Rma, "......p.nt", &["Get_accumulate", "Rget_accumulate"]),
    moves(Rma, "..tp", &["Fetch_and_op"]),
    moves(Rma, "...tp", &["Compare_and_swap"]),

    // Start and end. Probes go in in this order, so a rank whose Init is seen misses nothing.
    timed(&["Abort", "Session_finalize"]),
    special(Pcontrol, "x", &["Pcontrol"]),
    special(Finalize, "", &["Finalize"]),
    special(Init, "", &["Init", "Init_thread", "Session_init"]),
];
