//! Finds the MPI call that a thread is in on its stack.

use super::bindings::Bindings;
use super::operations::{self, Operation};
use super::sites::Sites;
use crate::collect::places::Places;
use crate::profile::Id;
use crate::profile::mpi::Site;
use crate::symbols::flow::{Target, called_before};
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
    let mut calls = frames.windows(2).enumerate().rev();
    let (depth, operation) =
        calls.find_map(|(inner, pair)| Some((inner, called(&pair[0], &pair[1])?)))?;
    let callers = frames.into_iter().skip(depth + 1).filter(|place| !bindings.contain(place));
    let site = sites.id(operation, &callers.map(Some).collect::<Vec<_>>(), places)?;
    Some(Sighting { operation, site, depth })
}

/// A function that ends in a jump is no longer on the stack, but the call still names it.
fn called(callee: &Place, caller: &Place) -> Option<&'static Operation> {
    let operation = |name: &[u8]| {
        operations::named(name.strip_prefix(b"P").unwrap_or(name).strip_prefix(b"MPI_")?)
    };
    let name_at = |Place { module, address }: &Place| {
        operation(module.symbols().name(module.symbols().at(*address)?))
    };
    name_at(callee).or_else(|| match called_before(caller.module.elf()?, caller.address + 1) {
        Target::Slot(slot) => operation(caller.module.import(slot)?),
        Target::Code(address) => name_at(&Place { address, ..*caller }),
        Target::Unknown => None,
    })
}
