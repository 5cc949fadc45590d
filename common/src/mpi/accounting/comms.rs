//! Remembers what constructors said about communicators. The libraries keep these facts where no
//! short walk finds them.

use bytemuck::Zeroable;

use super::view::View;
use super::{Host, topology};
use crate::mpi::recipe::OperationKind;
use crate::mpi::tables::Key;
use crate::mpi::traffic::{Comm, CommKey, CommMembership, Group, MAX_GROUPS};
use crate::task::Process;

#[inline(always)]
fn key(view: &View<impl Host>, handle: u64) -> CommKey {
    CommKey { handle, image: view.call.site.image, reserved: 0 }
}

#[inline(always)]
pub fn find(view: &View<impl Host>, comm: u64) -> Option<&'static mut Comm> {
    view.host.find(&key(view, comm))
}

/// A rank that was probed late has missed constructors, and could not agree with the others on names.
#[inline(always)]
pub fn learn_world(view: &View<impl Host>, world: u64, size: u32, late: bool) {
    if let Some(comm) = view.host.find_or(&key(view, world), CommKey::EMPTY) {
        (comm.group, comm.size, comm.topology) = (Group::WORLD, size, topology::NONE);
        comm.lineage = if late { Group::UNKNOWN } else { Group::WORLD };
    }
}

/// After a constructor. With the table full a new handle stays unknown, and the report counts the
/// calls that use it.
#[inline(never)]
pub fn learn(view: &View<impl Host>, process: &mut Process) {
    let kind = view.recipe.kind;
    let parent = find(view, view.comm())
        .filter(|_| !matches!(kind, OperationKind::Subgroup | OperationKind::Connect));
    if kind == OperationKind::NeighbourCount {
        if let (Some(comm), Some(count)) = (parent, view.int_in(2, 0)) {
            comm.topology.neighbours = count.into();
        }
        return;
    }
    // Ranks that get no communicator count the call too.
    let parent: &Comm = parent.map_or(CommKey::EMPTY, |parent| {
        parent.children += 1;
        parent
    });
    let Some(handle) = view.handle_in(view.recipe.result_at, 0) else { return };
    let Some(comm) = view.host.find_or(&key(view, handle), CommKey::EMPTY) else { return };
    let mut lineage = parent.lineage.derive(parent.children.into());
    let is_traced = parent.lineage != Group::UNKNOWN;
    if kind == OperationKind::Duplicate {
        // It may not be complete yet, so the library is not asked.
        (comm.group, comm.size, comm.children) = (parent.group, parent.size, 0);
        comm.lineage = if is_traced { lineage } else { Group::UNKNOWN };
        comm.topology = if parent.size == 0 { topology::NONE } else { parent.topology };
        return;
    }
    *comm = Comm { topology: topology::NONE, ..Comm::zeroed() };
    let (rank, size) =
        (view.ask(&view.layout.comm_rank, handle), view.ask(&view.layout.comm_size, handle));
    let rank = if rank < size { rank } else { -1 };
    comm.size = size.max(0) as u32;
    let colour = topology::learn(view, rank, &parent.topology, &mut comm.topology);
    if rank < 0 || !(is_traced || kind == OperationKind::Subgroup) || process.groups >= MAX_GROUPS {
        return;
    }
    lineage = lineage.derive(size as u64).derive(if kind == OperationKind::Split {
        view.int(1) as u64
    } else {
        colour
    });
    if kind == OperationKind::SplitByType {
        lineage = lineage.local();
    }
    let membership = CommMembership { group: lineage, image: process.image, rank: rank as u32 };
    if view.host.find_or(&membership, &comm.size).is_some() {
        process.groups += 1;
        (comm.group, comm.lineage) = (lineage, lineage);
    }
}
