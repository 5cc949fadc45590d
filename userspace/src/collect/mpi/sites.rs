//! Turns an operation and its callers into a site.

use hashbrown::HashSet;
use sonde_common::mpi::recipe::{OperationKind, Volume};

use super::operations::Operation;
use crate::collect::aggregate::locations::Locations;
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
    /// not probed, have no outer call to hide them.
    pub fn id(
        &mut self,
        operation: &Operation,
        callers: &[Option<ModuleAddress>],
        locations: &mut Locations,
    ) -> Option<Id<Site>> {
        if let Some(Some(ModuleAddress { module, .. })) = callers.first()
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
            stack:
                callers.iter().take(self.depth).map(|&caller| locations.native(caller)).collect(),
            polls: operation.recipe.kind == OperationKind::Poll,
            collective: operation.is_blocking_collective,
        }))
    }
}
