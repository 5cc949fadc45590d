//! Finds the MPI call that a thread is in on its stack.

use sonde_common::mpi::frames::Part;

use super::bindings::Bindings;
use super::operations::{self, Operation};
use super::sites::Sites;
use crate::arch::flow::{Target, called_before};
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::unwind::Walk;
use crate::profile::Id;
use crate::profile::mpi::Site;
use crate::target::processes::ModuleAddress;

/// The outermost MPI call on a stack.
pub struct Sighting {
    pub operation: &'static Operation,
    pub site: Id<Site>,
    /// The stack has this many frames inside the MPI function's own.
    pub depth: usize,
}

pub fn find(
    walk: &Walk,
    bindings: &Bindings,
    sites: &mut Sites,
    locations: &mut Locations,
) -> Option<Sighting> {
    let frames = &walk.frames;
    // A return probe, of whatever tool, replaces the return address. Then the stack ends here.
    if let Some(operation) = frames.last().and_then(operation_at) {
        let site = sites.id(operation, None, [locations.native(None)])?;
        return Some(Sighting { operation, site, depth: frames.len() - 1 });
    }
    let mut calls = frames.windows(2).enumerate().rev();
    let (depth, operation) =
        calls.find_map(|(inner, pair)| Some((inner, called(&pair[0], &pair[1])?)))?;
    let frame = |index: usize| walk.frame_of(index).map(|own| frames[own]);
    let is_caller = |&index: &usize| {
        frame(index)
            .is_none_or(|code| !bindings.contain(&code) && code.python_part() == Part::CALLER)
    };
    let callers: Vec<_> =
        (walk.location_of(depth) + 1..walk.locations.len()).filter(is_caller).collect();
    let innermost = callers.first().and_then(|&index| frame(index));
    let site =
        sites.id(operation, innermost, callers.iter().map(|&index| walk.locations[index]))?;
    Some(Sighting { operation, site, depth })
}

fn operation_named(name: &[u8]) -> Option<&'static Operation> {
    operations::named(name.strip_prefix(b"P").unwrap_or(name).strip_prefix(b"MPI_")?)
}

fn operation_at(ModuleAddress { module, address }: &ModuleAddress) -> Option<&'static Operation> {
    operation_named(module.symbols().name(module.symbols().at(*address)?))
}

/// A function that ends in a jump is no longer on the stack, but the call still names it.
fn called(callee: &ModuleAddress, caller: &ModuleAddress) -> Option<&'static Operation> {
    operation_at(callee).or_else(|| match called_before(caller.module.elf()?, caller.address + 1) {
        Target::Slot(slot) => operation_named(caller.module.import(slot)?),
        Target::Code(address) => operation_at(&ModuleAddress { address, ..*caller }),
        Target::Unknown => None,
    })
}
