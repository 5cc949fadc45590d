//! Turns an operation and its callers into a site.

use hashbrown::HashSet;
use sonde_common::mpi::recipe::{OperationKind, Volume};

use super::operations::Operation;
use crate::profile::code::Location;
use crate::profile::mpi::{self, Site};
use crate::profile::{Id, Interner};
use crate::target::modules::ModuleId;
use crate::target::processes::ModuleAddress;

pub struct Sites {
    /// The calls that come from these modules are the library's own.
    pub internal: HashSet<ModuleId>,
    pub known: Interner<Site>,
    depth: usize,
}

impl Sites {
    pub fn new(depth: u32) -> Self {
        Self { internal: HashSet::new(), known: Interner::default(), depth: depth as usize }
    }

    /// The library's own calls get no site. Those of progress threads, and those inside calls that are
    /// not probed, have no outer call to hide them. `innermost` is the first of the callers, if that is native.
    pub fn id(
        &mut self,
        operation: &Operation,
        innermost: Option<ModuleAddress>,
        callers: impl IntoIterator<Item = Id<Location>>,
    ) -> Option<Id<Site>> {
        if let Some(ModuleAddress { module, .. }) = innermost
            && (self.internal.contains(&module.id) || module.file_name().starts_with("mca_"))
        {
            return None;
        }
        Some(self.known.id(Site {
            op: operation.name.clone(),
            volume: match operation.recipe.volume {
                Volume::None => None,
                Volume::Sent => Some(mpi::Volume::Sent),
                Volume::Io => Some(mpi::Volume::Io),
                Volume::Rma => Some(mpi::Volume::Rma),
            },
            stack: callers.into_iter().take(self.depth).collect(),
            polls: operation.recipe.kind == OperationKind::Poll,
            collective: operation.is_blocking_collective,
        }))
    }
}
