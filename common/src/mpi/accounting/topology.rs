//! Works out a rank's neighbours from the arguments of a topology's constructor.

use core::ops::ControlFlow;

use super::Host;
use super::view::View;
use crate::mpi::layout::UNKNOWN;
use crate::mpi::recipe::OperationKind;
use crate::mpi::traffic::Topology;

pub const NONE: Topology =
    Topology { neighbours: UNKNOWN, absent: 0, coordinates: 0, coordinate_bits: 0 };

/// Each has two neighbours, and each neighbour a bit of [`Topology::absent`].
const MAX_DIMENSIONS: u32 = u64::BITS / 2;

/// Fills in `own`, which starts as [`NONE`]. Gives what tells a sub-grid from its siblings.
#[inline(always)]
pub fn learn(view: &View<impl Host>, rank: i64, parent: &Topology, own: &mut Topology) -> u64 {
    let (rank, mut colour) = (u32::try_from(rank).ok(), 0);
    let neighbours = match view.recipe.kind {
        OperationKind::CartCreate => rank.and_then(|rank| cartesian(view, rank, own)),
        OperationKind::CartSub => sub_grid(view, parent, own, &mut colour),
        OperationKind::GraphCreate => rank.and_then(|rank| graph_degree(view, rank)),
        OperationKind::AdjacentCreate => Some(view.int(4).into()),
        _ => None,
    };
    own.neighbours = neighbours.unwrap_or(UNKNOWN);
    colour
}

/// From `Cart_create(old, ndims, dims, periods, ...)`. Ranks fill the grid in row-major order.
#[inline(always)]
fn cartesian<H: Host>(view: &View<H>, mut rest: u32, own: &mut Topology) -> Option<i64> {
    let dimensions = u32::try_from(view.int(1)).ok().filter(|&count| count <= MAX_DIMENSIONS)?;
    own.coordinate_bits = (u64::BITS / dimensions.max(2)).into();
    let known = all::<H>(dimensions, move |round| {
        let dimension = dimensions - 1 - round;
        let extent = view.int_in(2, dimension)? as u32;
        let position = rest.checked_rem(extent)?;
        rest /= extent;
        own.absent <<= 2;
        if view.int_in(3, dimension)? == 0 {
            own.absent |= u64::from(position == 0) | u64::from(position + 1 == extent) << 1;
        }
        add_coordinate(&mut own.coordinates, own.coordinate_bits, position.into());
        Some(())
    });
    known.then_some(i64::from(dimensions) * 2)
}

/// From `Cart_sub(comm, remain_dims, ...)`: the neighbours along the dimensions that remain.
#[inline(always)]
fn sub_grid<H: Host>(
    view: &View<H>,
    parent: &Topology,
    own: &mut Topology,
    colour: &mut u64,
) -> Option<i64> {
    let dimensions =
        u32::try_from(parent.neighbours).ok().filter(|_| parent.coordinate_bits != 0)? / 2;
    (own.neighbours, own.coordinate_bits) = (0, parent.coordinate_bits);
    let known = all::<H>(dimensions, |round| {
        let (dimension, bits) = (dimensions - 1 - round, parent.coordinate_bits);
        let position = parent.coordinates.wrapping_shr(dimension * bits as u32);
        if view.int_in(1, dimension)? == 0 {
            add_coordinate(colour, bits, position);
        } else {
            own.neighbours += 2;
            own.absent = own.absent << 2 | parent.absent.wrapping_shr(dimension * 2) & 3;
            add_coordinate(&mut own.coordinates, bits, position);
        }
        Some(())
    });
    known.then_some(own.neighbours)
}

#[inline(always)]
fn add_coordinate(coordinates: &mut u64, bits: u64, position: u64) {
    let mask = 1u64.wrapping_shl(bits as u32) - 1;
    *coordinates = coordinates.wrapping_shl(bits as u32) | position & mask;
}

/// From `Graph_create(old, nnodes, index, ...)`, where `index` holds running sums of the degrees.
#[inline(always)]
fn graph_degree(view: &View<impl Host>, rank: u32) -> Option<i64> {
    let before = if rank == 0 { 0 } else { view.int_in(2, rank - 1)? };
    Some(view.int_in(2, rank)?.wrapping_sub(before).into())
}

/// Whether `step` succeeds in each of the rounds.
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
