//! Finds the MPI call that a thread is in on its stack.

use super::bindings::Bindings;
use super::operations::{self, Operation};
use super::sites::Sites;
use crate::arch::flow::{Target, called_before};
use crate::collect::aggregate::locations::Locations;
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

/// `frames` has the innermost first.
pub fn find(
    frames: Vec<ModuleAddress>,
    bindings: &Bindings,
    sites: &mut Sites,
    locations: &mut Locations,
) -> Option<Sighting> {
    // A return probe, of whatever tool, replaces the return address. Then the stack ends here.
    if let Some(operation) = frames.last().and_then(operation_at) {
        let site = sites.id(operation, &[None], locations)?;
        return Some(Sighting { operation, site, depth: frames.len() - 1 });
    }
    let mut calls = frames.windows(2).enumerate().rev();
    let (depth, operation) =
        calls.find_map(|(inner, pair)| Some((inner, called(&pair[0], &pair[1])?)))?;
    let callers = frames.into_iter().skip(depth + 1).filter(|code| !bindings.contain(code));
    let site = sites.id(operation, &callers.map(Some).collect::<Vec<_>>(), locations)?;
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
