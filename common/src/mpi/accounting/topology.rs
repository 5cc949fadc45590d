//! Works out a rank's neighbours from the arguments of a topology's constructor.

use core::ops::ControlFlow;

use super::host::Host;
use super::view::CallView;
use crate::mpi::layout::UNKNOWN;
use crate::mpi::recipe::OperationKind;
use crate::mpi::traffic::Topology;
use crate::shared::Shared;

pub const NONE: Topology =
    Topology { neighbours: UNKNOWN, absent: 0, coordinates: 0, coordinate_bits: 0 };

/// Each dimension has two neighbours, and each neighbour a bit of [`Topology::absent`].
const MAX_DIMENSIONS: u32 = u64::BITS / 2;

/// Fills in `own`, which starts as [`NONE`]. It returns a colour, which tells a sub-grid from its
/// siblings.
#[inline(always)]
pub fn learn(
    view: &CallView<impl Host>,
    rank: i64,
    parent: Option<&Shared<Topology>>,
    own: &Shared<Topology>,
) -> u64 {
    let (rank, mut colour) = (u32::try_from(rank).ok(), 0);
    let neighbours = match view.recipe.kind {
        OperationKind::CartCreate => rank.and_then(|rank| cartesian(view, rank, own)),
        OperationKind::CartSub => {
            parent.and_then(|parent| sub_grid(view, parent, own, &mut colour))
        }
        OperationKind::GraphCreate => rank.and_then(|rank| graph_degree(view, rank)),
        OperationKind::AdjacentCreate => Some(view.int(4).into()),
        _ => None,
    };
    own.neighbours.set(neighbours.unwrap_or(UNKNOWN));
    colour
}

/// Reads `Cart_create(old, ndims, dims, periods, ...)`, and returns the number of neighbours. Ranks
/// fill the grid in row-major order.
#[inline(always)]
fn cartesian<H: Host>(view: &CallView<H>, mut rest: u32, own: &Shared<Topology>) -> Option<i64> {
    let dimensions = u32::try_from(view.int(1)).ok().filter(|&count| count <= MAX_DIMENSIONS)?;
    own.coordinate_bits.set((u64::BITS / dimensions.max(2)).into());
    let known = all::<H>(dimensions, move |round| {
        let dimension = dimensions - 1 - round;
        let extent = view.int_in(2, dimension)? as u32;
        let position = rest.checked_rem(extent)?;
        rest /= extent;
        own.absent.set(own.absent.get() << 2);
        if view.int_in(3, dimension)? == 0 {
            let edges = u64::from(position == 0) | u64::from(position + 1 == extent) << 1;
            own.absent.set(own.absent.get() | edges);
        }
        let bits = own.coordinate_bits.get();
        own.coordinates.set(with_coordinate(own.coordinates.get(), bits, position.into()));
        Some(())
    });
    known.then_some(i64::from(dimensions) * 2)
}

/// Reads `Cart_sub(comm, remain_dims, ...)`, and returns the number of neighbours along the
/// dimensions that remain.
#[inline(always)]
fn sub_grid<H: Host>(
    view: &CallView<H>,
    parent: &Shared<Topology>,
    own: &Shared<Topology>,
    colour: &mut u64,
) -> Option<i64> {
    let dimensions = u32::try_from(parent.neighbours.get())
        .ok()
        .filter(|_| parent.coordinate_bits.get() != 0)?
        / 2;
    own.neighbours.set(0);
    own.coordinate_bits.set(parent.coordinate_bits.get());
    let known = all::<H>(dimensions, |round| {
        let (dimension, bits) = (dimensions - 1 - round, parent.coordinate_bits.get());
        let position = parent.coordinates.get().wrapping_shr(dimension * bits as u32);
        if view.int_in(1, dimension)? == 0 {
            *colour = with_coordinate(*colour, bits, position);
        } else {
            own.neighbours.set(own.neighbours.get() + 2);
            let edges = parent.absent.get().wrapping_shr(dimension * 2) & 3;
            own.absent.set(own.absent.get() << 2 | edges);
            own.coordinates.set(with_coordinate(own.coordinates.get(), bits, position));
        }
        Some(())
    });
    known.then_some(own.neighbours.get())
}

#[inline(always)]
fn with_coordinate(coordinates: u64, bits: u64, position: u64) -> u64 {
    let mask = 1u64.wrapping_shl(bits as u32) - 1;
    coordinates.wrapping_shl(bits as u32) | position & mask
}

/// Reads a rank's degree from `Graph_create(old, nnodes, index, ...)`, where `index` holds running
/// sums of the degrees.
#[inline(always)]
fn graph_degree(view: &CallView<impl Host>, rank: u32) -> Option<i64> {
    let before = if rank == 0 { 0 } else { view.int_in(2, rank - 1)? };
    Some(view.int_in(2, rank)?.wrapping_sub(before).into())
}

/// Returns whether `step` succeeds in each of the rounds.
#[inline(always)]
fn all<H: Host>(rounds: u32, mut step: impl FnMut(u32) -> Option<()>) -> bool {
    let mut failed = 0u64;
    let ran = H::repeat(rounds, |round| {
        if step(round).is_some() {
            return ControlFlow::Continue(());
        }
        failed = 1;
        ControlFlow::Break(())
    });
    ran && failed == 0
}
