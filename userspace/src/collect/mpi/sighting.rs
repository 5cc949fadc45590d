//! Finds the MPI call that a thread is in on its stack.

use super::bindings::Bindings;
use super::operations::{self, Operation};
use super::sites::Sites;
use crate::arch::flow::{Target, called_before};
use crate::collect::places::Places;
use crate::profile::Id;
use crate::profile::mpi::Site;
use crate::target::spaces::Place;

/// The outermost MPI call on a stack.
pub struct Sighting {
    pub operation: &'static Operation,
    pub site: Id<Site>,
    /// How many frames the stack has inside the MPI function's own.
    pub depth: usize,
}

/// `frames` are innermost first.
pub fn find(
    frames: Vec<Place>,
    bindings: &Bindings,
    sites: &mut Sites,
    places: &mut Places,
) -> Option<Sighting> {
    // A return probe, of whatever tool, replaces the return address. Then the stack ends here.
    if let Some(operation) = frames.last().and_then(operation_at) {
        let site = sites.id(operation, &[None], places)?;
        return Some(Sighting { operation, site, depth: frames.len() - 1 });
    }
    let mut calls = frames.windows(2).enumerate().rev();
    let (depth, operation) =
        calls.find_map(|(inner, pair)| Some((inner, called(&pair[0], &pair[1])?)))?;
    let callers = frames.into_iter().skip(depth + 1).filter(|place| !bindings.contain(place));
    let site = sites.id(operation, &callers.map(Some).collect::<Vec<_>>(), places)?;
    Some(Sighting { operation, site, depth })
}

fn operation_named(name: &[u8]) -> Option<&'static Operation> {
    operations::named(name.strip_prefix(b"P").unwrap_or(name).strip_prefix(b"MPI_")?)
}

fn operation_at(Place { module, address }: &Place) -> Option<&'static Operation> {
    operation_named(module.symbols().name(module.symbols().at(*address)?))
}

/// A function that ends in a jump is no longer on the stack, but the call still names it.
fn called(callee: &Place, caller: &Place) -> Option<&'static Operation> {
    operation_at(callee).or_else(|| match called_before(caller.module.elf()?, caller.address + 1) {
        Target::Slot(slot) => operation_named(caller.module.import(slot)?),
        Target::Code(address) => operation_at(&Place { address, ..*caller }),
        Target::Unknown => None,
    })
}
