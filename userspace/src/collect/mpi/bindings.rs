//! Knows the code that stands between a Fortran program and the C functions that are probed.

use hashbrown::HashMap;

use super::operations::OPERATIONS;
use crate::symbols::table::Symbols;
use crate::target::modules::{Module, ModuleId};
use crate::target::spaces::Place;

/// Every binding has one of these. A program may have its own `mpi_init_`, but never the `p` form.
const MARKS: [&str; 4] = ["pmpi_init_", "pmpi_init_f08_", "pmpir_init_f08_", "mpi_init_f08_"];

/// For each module that has bindings: whether it has other code too.
#[derive(Default)]
pub struct Bindings(HashMap<ModuleId, bool>);

impl Bindings {
    /// Whether it has any.
    pub fn examine(&mut self, module: &Module, is_library: bool) -> bool {
        let Some(elf) =
            module.elf().filter(|elf| elf.mentions("_init_\0") || elf.mentions("_init_f08_\0"))
        else {
            return false;
        };
        let symbols = Symbols::read([elf]);
        let has_any = MARKS.iter().any(|mark| symbols.find(mark).is_some());
        self.0.extend(has_any.then_some((module.id, is_library || elf.is_executable)));
        has_any
    }

    pub fn contain(&self, place: &Place) -> bool {
        self.0.get(&place.module.id).is_some_and(|&is_mixed| {
            let symbols = || place.module.symbols();
            !is_mixed
                || symbols().at(place.address).is_some_and(|at| is_binding(symbols().name(at)))
        })
    }
}

/// In a static link, only names tell.
fn is_binding(name: &[u8]) -> bool {
    let name = String::from_utf8_lossy(name).to_lowercase();
    let prefixes = ["mpi_", "pmpi_", "ompi_", "mpir_", "pmpir_"];
    let Some(rest) = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)) else {
        return false;
    };
    let rest = rest.trim_end_matches('_').trim_end_matches("_large");
    let suffixes = ["_f", "_f08", "_f08ts", "_cdesc"];
    let op = suffixes.iter().find_map(|suffix| rest.strip_suffix(suffix)).unwrap_or(rest);
    OPERATIONS.iter().any(|known| known.name.eq_ignore_ascii_case(op))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_own_routines_are_no_bindings() {
        let bindings =
            ["mpi_send_", "MPI_BCAST", "ompi_wait_f", "mpi_send_f08ts_large_", "MPIR_Send_cdesc"];
        assert!(bindings.iter().all(|name| is_binding(name.as_bytes())));
        assert!(
            !["mpi_setup_", "send_", "mpi_send_halo_"]
                .iter()
                .any(|name| is_binding(name.as_bytes()))
        );
    }
}
