//! How many bytes a call moves.

use core::ops::ControlFlow;

use super::comms;
use super::host::Host;
use super::view::CallView;
use crate::mpi::layout::UNKNOWN;
use crate::mpi::recipe::{ABSENT, Amount, Count, Peer};

/// Returns the bytes of a call that succeeded, or [`UNKNOWN`].
#[inline(always)]
pub fn of(view: &CallView<impl Host>) -> i64 {
    let recipe = view.recipe;
    let is_in_place =
        recipe.buffer_at != ABSENT && view.argument(recipe.buffer_at) == view.layout.in_place;
    let amount = if is_in_place { &recipe.in_place } else { &recipe.amount };
    if amount.type_at == ABSENT {
        return 0;
    }
    match sends(view) {
        None => return UNKNOWN,
        Some(false) => return 0,
        Some(true) => {}
    }
    let count = match amount.count {
        Count::One => 1,
        Count::Scalar if recipe.large_counts => view.argument(amount.count_at) as i64,
        Count::Scalar => view.int(amount.count_at).into(),
        Count::OwnEntry => own_entry(view, amount).unwrap_or(UNKNOWN),
        _ if amount.many_types => return summed(view, amount),
        _ => summed(view, amount),
    };
    let partitions =
        if recipe.partitions_at == ABSENT { 1 } else { view.int(recipe.partitions_at) };
    sized(view, count.wrapping_mul(partitions.into()), view.handle(amount.type_at))
}

#[inline(always)]
fn own_entry(view: &CallView<impl Host>, amount: &Amount) -> Option<i64> {
    let rank = u32::try_from(view.query(&view.layout.comm_rank, view.comm())).ok()?;
    Some(view.element(view.argument(amount.count_at), rank, view.recipe.large_counts)? as i64)
}

/// Returns whether the standard has this rank look at its count and type. If not, they may be
/// garbage.
#[inline(always)]
fn sends(view: &CallView<impl Host>) -> Option<bool> {
    let (recipe, layout) = (view.recipe, view.layout);
    let peer = view.int(recipe.peer_at);
    Some(match recipe.peer {
        Peer::None => true,
        _ if peer == layout.proc_null => false,
        Peer::Destination => true,
        Peer::ReceivingRoot => peer != layout.root,
        Peer::SendingRoot if peer == layout.root => true,
        // On an intercommunicator any other number names a rank of the other group.
        Peer::SendingRoot => {
            let rank = view.query(&layout.comm_rank, view.comm());
            let is_inter = view.query(&layout.comm_is_inter, view.comm());
            if rank < 0 || is_inter < 0 {
                return None;
            }
            is_inter == 0 && rank == peer.into()
        }
    })
}

#[inline(always)]
fn sized(view: &CallView<impl Host>, count: i64, datatype: u64) -> i64 {
    if count <= 0 {
        return count.max(UNKNOWN);
    }
    match view.type_size(datatype) {
        ..0 => UNKNOWN,
        size => count.wrapping_mul(size),
    }
}

/// Sums up an array of counts. The result is in bytes if each count has its own type.
#[inline(always)]
fn summed<H: Host>(view: &CallView<H>, amount: &Amount) -> i64 {
    let layout = view.layout;
    let (length, absent) = match amount.count {
        Count::PerNeighbour => comms::find(view, view.comm()).map_or((UNKNOWN, 0), |comm| {
            (comm.topology.neighbours.get(), comm.topology.absent.get())
        }),
        Count::PerMember => (view.query(&layout.comm_size, view.comm()), 0),
        // Both libraries make the remote group of an intracommunicator its own.
        _ => (view.query(&layout.comm_remote_size, view.comm()), 0),
    };
    sum(view, length, move |index| {
        if index < u64::BITS && absent >> index & 1 != 0 {
            return Some(0);
        }
        let count =
            view.element(view.argument(amount.count_at), index, view.recipe.large_counts)? as i64;
        if amount.many_types {
            return Some(sized(view, count, view.handle_in(amount.type_at, index)?));
        }
        Some(count)
    })
}

/// Adds up `length` terms. The sum is unknown if any term is.
#[inline(always)]
fn sum<H: Host>(view: &CallView<H>, length: i64, term: impl Fn(u32) -> Option<i64>) -> i64 {
    let Ok(length) = u32::try_from(length) else { return UNKNOWN };
    // The sum starts from a number that the verifier cannot know. That of Linux 6.18 follows a known one
    // through every round.
    let origin = view.call.start_ns as i64;
    let (mut total, mut failed) = (origin, 0u64);
    let ran = H::repeat(length, |index| match term(index) {
        Some(term @ 0..) => {
            total = total.wrapping_add(term);
            ControlFlow::Continue(())
        }
        _ => {
            failed = 1;
            ControlFlow::Break(())
        }
    });
    if ran && failed == 0 { total.wrapping_sub(origin) } else { UNKNOWN }
}
