//! How many bytes a call moves.

use core::ops::ControlFlow;

use sonde_common::mpi::recipe::{ABSENT, Count, Peer};

use super::call::{UNKNOWN, View, element};
use super::comms;
use crate::helpers::repeat;

/// The bytes of a call that succeeded, or [`UNKNOWN`].
#[inline(always)]
pub fn of(view: &View) -> i64 {
    let recipe = view.recipe;
    if recipe.type_at == ABSENT {
        return 0;
    }
    match sends(view) {
        None => return UNKNOWN,
        Some(false) => return 0,
        Some(true) => {}
    }
    let count = match recipe.count {
        Count::One => 1,
        Count::Scalar if recipe.large_counts => view.argument(recipe.count_at) as i64,
        Count::Scalar => view.int(recipe.count_at).into(),
        _ if recipe.many_types => return summed(view),
        _ => summed(view),
    };
    let partitions =
        if recipe.partitions_at == ABSENT { 1 } else { view.int(recipe.partitions_at) };
    sized(view, count.wrapping_mul(partitions.into()), view.handle(recipe.type_at))
}

/// Whether the standard has this rank look at its count and type. If not they may be garbage.
#[inline(always)]
fn sends(view: &View) -> Option<bool> {
    let (recipe, layout) = (view.recipe, view.layout);
    if recipe.buffer_at != ABSENT && view.argument(recipe.buffer_at) == layout.in_place {
        return Some(false);
    }
    let peer = view.int(recipe.peer_at);
    Some(match recipe.peer {
        Peer::None => true,
        _ if peer == layout.proc_null => false,
        Peer::Destination => true,
        Peer::ReceivingRoot => peer != layout.root,
        Peer::SendingRoot if peer == layout.root => true,
        // On an intercommunicator any other number names a rank of the other group.
        Peer::SendingRoot => {
            let rank = view.ask(&layout.comm_rank, view.comm());
            let is_inter = view.ask(&layout.comm_is_inter, view.comm());
            if rank < 0 || is_inter < 0 {
                return None;
            }
            is_inter == 0 && rank == peer.into()
        }
    })
}

#[inline(always)]
fn sized(view: &View, count: i64, datatype: u64) -> i64 {
    if count <= 0 {
        return count.max(UNKNOWN);
    }
    match view.type_size(datatype) {
        ..0 => UNKNOWN,
        size => count.wrapping_mul(size),
    }
}

/// The sum of an array of counts; in bytes if each count has its own type.
#[inline(always)]
fn summed(view: &View) -> i64 {
    let (recipe, layout) = (view.recipe, view.layout);
    let (length, absent) = match recipe.count {
        Count::PerNeighbour => comms::find(view, view.comm())
            .map_or((UNKNOWN, 0), |comm| (comm.topology.neighbours, comm.topology.absent)),
        Count::PerMember => (view.ask(&layout.comm_size, view.comm()), 0),
        // Both libraries make the remote group of an intracommunicator its own.
        _ => (view.ask(&layout.comm_remote_size, view.comm()), 0),
    };
    sum(length, move |index| {
        let recipe = view.recipe;
        if index < u64::BITS && absent >> index & 1 != 0 {
            return Some(0);
        }
        let count = element(view.argument(recipe.count_at), index, recipe.large_counts)? as i64;
        if recipe.many_types {
            return Some(sized(view, count, view.handle_in(recipe.type_at, index)?));
        }
        Some(count)
    })
}

/// Unknown if any term is.
#[inline(always)]
fn sum(length: i64, term: impl Fn(u32) -> Option<i64>) -> i64 {
    let Ok(length) = u32::try_from(length) else { return UNKNOWN };
    let mut total = 0i64;
    let ran = repeat(length, |index| match term(index) {
        Some(term @ 0..) => {
            total = total.wrapping_add(term);
            ControlFlow::Continue(())
        }
        _ => {
            total = UNKNOWN;
            ControlFlow::Break(())
        }
    });
    if ran { total } else { UNKNOWN }
}
