//! Remembers what constructors said about persistent requests and topologies. The libraries keep
//! these facts where no short walk finds them.

use core::ops::ControlFlow;

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use sonde_common::mpi::recipe::Kind;
use sonde_common::mpi::{HandleFacts, HandleKey};

use super::call::{UNKNOWN, View};
use crate::helpers::{Entries, repeat};
use crate::state::growing;

#[map]
static MPI_HANDLES: HashMap<HandleKey, HandleFacts> = growing();

/// Each has two neighbours, and each neighbour a bit of [`HandleFacts::absent`].
const MAX_DIMENSIONS: u32 = u64::BITS / 2;

#[inline(always)]
fn key(view: &View, handle: u64, is_request: bool) -> HandleKey {
    HandleKey { handle, image: view.thread.call.site.image, is_request: is_request.into() }
}

/// With the map full a new handle stays unknown, and the report counts the calls that use it.
#[inline(always)]
fn remember(key: &HandleKey, facts: HandleFacts) {
    if let Some(entry) = MPI_HANDLES.entry_or(key, &facts) {
        *entry = facts;
    }
}

#[inline(always)]
pub fn learn_request(view: &View, bytes: i64) {
    if let Some(request) = view.handle_in(view.recipe.result_at, 0) {
        remember(&key(view, request, true), HandleFacts { amount: bytes, absent: 0 });
    }
}

#[inline(always)]
pub fn request_bytes(view: &View, request: u64) -> i64 {
    MPI_HANDLES.entry(&key(view, request, true)).map_or(UNKNOWN, |facts| facts.amount)
}

/// How many neighbours the rank sends to, and which of them are `MPI_PROC_NULL`.
#[inline(always)]
pub fn topology(view: &View, comm: u64) -> (i64, u64) {
    let facts = MPI_HANDLES.entry(&key(view, comm, false));
    facts.map_or((UNKNOWN, 0), |facts| (facts.amount, facts.absent))
}

#[inline(never)]
pub fn learn_topology(view: &View) {
    let comm = match view.recipe.kind {
        Kind::Finalize | Kind::Pcontrol => return,
        Kind::NeighbourCount => Some(view.comm()),
        _ => view.handle_in(view.recipe.result_at, 0),
    };
    let Some(comm) = comm else { return };
    let plain = |neighbours: i32| (i64::from(neighbours), 0);
    let found = match view.recipe.kind {
        Kind::Duplicate => Some(topology(view, view.comm())),
        Kind::CartCreate => cartesian(view, comm),
        Kind::CartSub => sub_grid(view),
        Kind::GraphCreate => graph_degree(view, comm).map(plain),
        Kind::AdjacentCreate => Some(plain(view.int(4))),
        Kind::NeighbourCount => view.int_in(2, 0).map(plain),
        _ => None,
    };
    let (amount, absent) = found.unwrap_or((UNKNOWN, 0));
    remember(&key(view, comm, false), HandleFacts { amount, absent });
}

#[inline(always)]
fn rank_in(view: &View, comm: u64) -> Option<u32> {
    u32::try_from(view.ask(&view.layout.comm_rank, comm)).ok()
}

/// From `Cart_create(old, ndims, dims, periods, ...)`. Ranks fill the grid in row-major order.
#[inline(always)]
fn cartesian(view: &View, comm: u64) -> Option<(i64, u64)> {
    let dimensions = u32::try_from(view.int(1)).ok().filter(|&count| count <= MAX_DIMENSIONS)?;
    let mut rest = rank_in(view, comm)?;
    let mut absent = 0u64;
    let known = all(dimensions, |round| {
        let dimension = dimensions - 1 - round;
        let extent = view.int_in(2, dimension)? as u32;
        let position = rest.checked_rem(extent)?;
        rest /= extent;
        absent <<= 2;
        if view.int_in(3, dimension)? == 0 {
            absent |= u64::from(position == 0) | u64::from(position + 1 == extent) << 1;
        }
        Some(())
    });
    known.then_some((i64::from(dimensions) * 2, absent))
}

/// From `Cart_sub(comm, remain_dims, ...)`: the neighbours along the dimensions that remain.
#[inline(always)]
fn sub_grid(view: &View) -> Option<(i64, u64)> {
    let (before, absent_before) = topology(view, view.comm());
    let dimensions = u32::try_from(before).ok()? / 2;
    let (mut neighbours, mut absent) = (0, 0u64);
    let known = all(dimensions, |round| {
        let dimension = dimensions - 1 - round;
        if view.int_in(1, dimension)? != 0 {
            neighbours += 2;
            absent = absent << 2 | absent_before.wrapping_shr(dimension * 2) & 3;
        }
        Some(())
    });
    known.then_some((neighbours, absent))
}

/// From `Graph_create(old, nnodes, index, ...)`, where `index` holds running sums of the degrees.
#[inline(always)]
fn graph_degree(view: &View, comm: u64) -> Option<i32> {
    let rank = rank_in(view, comm)?;
    let before = if rank == 0 { 0 } else { view.int_in(2, rank - 1)? };
    Some(view.int_in(2, rank)?.wrapping_sub(before))
}

/// Whether `step` succeeds in each of the rounds.
#[inline(always)]
fn all(rounds: u32, mut step: impl FnMut(u32) -> Option<()>) -> bool {
    let mut failed = 0u64;
    let ran = repeat(rounds, |round| {
        if step(round).is_some() {
            return ControlFlow::Continue(());
        }
        failed = 1;
        ControlFlow::Break(())
    });
    ran && failed == 0
}
