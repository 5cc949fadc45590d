//! Remembers what constructors said about communicators. The libraries keep these facts where no
//! short walk finds them.

use bytemuck::Zeroable;

use super::host::Host;
use super::topology;
use super::view::CallView;
use crate::mpi::recipe::OperationKind;
use crate::mpi::tables::Key;
use crate::mpi::traffic::{Comm, CommKey, CommMembership, Group, MAX_GROUPS};
use crate::shared::Shared;
use crate::task::Process;

#[inline(always)]
fn key(view: &CallView<impl Host>, handle: u64) -> CommKey {
    CommKey { handle, image: view.call.site.image, reserved: 0 }
}

#[inline(always)]
pub fn find(view: &CallView<impl Host>, comm: u64) -> Option<&'static Shared<Comm>> {
    view.host.find(&key(view, comm))
}

/// Like [`find`], but a communicator whose constructor was not seen gets an entry that says nothing.
#[inline(always)]
pub fn find_or_add(view: &CallView<impl Host>, comm: u64) -> Option<&'static Shared<Comm>> {
    view.host.find_or(&key(view, comm), &Comm { topology: topology::NONE, ..Comm::zeroed() })
}

/// Notes `MPI_COMM_WORLD`. A rank that was probed `late` has missed constructors and could not
/// agree with the others on names, so it names nothing that is made from its world.
#[inline(always)]
pub fn learn_world(view: &CallView<impl Host>, world: u64, size: u32, late: bool) {
    if let Some(comm) = view.host.find_or(&key(view, world), CommKey::EMPTY) {
        comm.group.set(Group::WORLD);
        comm.lineage.set(if late { Group::UNKNOWN } else { Group::WORLD });
        comm.size.set(size);
        comm.topology.set(topology::NONE);
    }
}

/// Notes the communicator that a constructor has made. With the table full a new handle stays
/// unknown, and the report counts the calls that use it.
#[inline(never)]
pub fn learn<H: Host>(view: &CallView<H>, process: &Shared<Process>) {
    let kind = view.recipe.kind;
    let parent = find(view, view.comm())
        .filter(|_| !matches!(kind, OperationKind::Subgroup | OperationKind::Connect));
    if kind == OperationKind::NeighbourCount {
        if let (Some(comm), Some(count)) = (parent, view.int_in(2, 0)) {
            comm.topology.neighbours.set(count.into());
        }
        return;
    }
    // Ranks that get no communicator count the call too.
    let (inherited, child) = parent.map_or((Group::UNKNOWN, 0), |parent| {
        (parent.lineage.get(), H::fetch_add_u32(&parent.children, 1).wrapping_add(1))
    });
    let Some(handle) = view.handle_in(view.recipe.result_at, 0) else { return };
    let Some(comm) = view.host.find_or(&key(view, handle), CommKey::EMPTY) else { return };
    let serial = comm.serial.get().wrapping_add(1);
    let (mut lineage, is_traced) = (inherited.derive(child.into()), inherited != Group::UNKNOWN);
    if kind == OperationKind::Duplicate {
        // A duplicate may not be complete yet, so the library is not asked about it.
        let (group, size) =
            parent.map_or((Group::UNKNOWN, 0), |parent| (parent.group.get(), parent.size.get()));
        let topology =
            parent.filter(|_| size != 0).map_or(topology::NONE, |parent| parent.topology.get());
        let lineage = if is_traced { lineage } else { Group::UNKNOWN };
        return comm.set(Comm { group, lineage, children: 0, size, serial, topology });
    }
    comm.set(Comm { serial, topology: topology::NONE, ..Comm::zeroed() });
    let (rank, size) =
        (view.query(&view.layout.comm_rank, handle), view.query(&view.layout.comm_size, handle));
    let rank = if rank < size { rank } else { -1 };
    comm.size.set(size.max(0) as u32);
    let colour = topology::learn(view, rank, parent.map(|parent| &parent.topology), &comm.topology);
    if rank < 0 || !(is_traced || kind == OperationKind::Subgroup) {
        return;
    }
    let colour = if kind == OperationKind::Split { view.int(1) as u64 } else { colour };
    lineage = lineage.derive(size as u64).derive(colour);
    if kind == OperationKind::SplitByType {
        lineage = lineage.local();
    }
    let membership =
        CommMembership { group: lineage, image: process.image.get(), rank: rank as u32 };
    // Other threads may be making communicators too, so the name is counted before it is given.
    if H::fetch_add_u32(&process.groups, 1) < MAX_GROUPS
        && view.host.find_or(&membership, &comm.size.get()).is_some()
    {
        comm.group.set(lineage);
        comm.lineage.set(lineage);
    } else {
        H::fetch_add_u32(&process.groups, 1u32.wrapping_neg());
    }
}
