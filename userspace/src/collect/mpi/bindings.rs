//! Knows the code that stands between a program and the C functions that are counted: the bindings
//! of Fortran and Python, and tools that wrap MPI by its profiling interface.

use hashbrown::HashMap;

use super::operations::{self, OPERATIONS};
use crate::symbols::table::{Symbol, Symbols};
use crate::target::modules::{Module, ModuleId};
use crate::target::processes::ModuleAddress;

/// Every binding has one of these. A program may have its own `mpi_init_`, but never the `p` form.
const MARKS: [&str; 4] = ["pmpi_init_", "pmpi_init_f08_", "pmpir_init_f08_", "mpi_init_f08_"];

/// Python calls this to import mpi4py's module.
const MPI4PY: &str = "PyInit_MPI";

/// Each module that has bindings is listed, with whether it has other code too.
#[derive(Clone, Default)]
pub struct Bindings(HashMap<ModuleId, bool>);

impl Bindings {
    /// Remembers the module if it has bindings, and tells whether it has.
    pub fn examine(&mut self, module: &Module, is_library: bool) -> bool {
        let hints = ["_init_\0", "_init_f08_\0", "PMPI_", MPI4PY];
        let Some(elf) = module.elf().filter(|elf| hints.iter().any(|hint| elf.mentions(hint)))
        else {
            return false;
        };
        let symbols = Symbols::read([elf]);
        if !elf.is_executable && symbols.find(MPI4PY).is_some() {
            self.0.insert(module.id, false);
            return true;
        }
        let is_fortran = MARKS.iter().any(|mark| symbols.find(mark).is_some());
        // A tool defines an MPI function, and passes the call on under the function's other name.
        let wraps = |(name, symbol): (&[u8], &Symbol)| {
            let operation = name.strip_prefix(b"MPI_").and_then(operations::named);
            operation.is_some_and(|operation| {
                let shifted = format!("PMPI_{}", operation.name);
                let own = symbols.find_function(shifted.as_bytes());
                own.map_or_else(
                    || symbols.imports(&shifted) || symbols.imports("dlsym"),
                    |own| own.address != symbol.address,
                )
            })
        };
        let is_tool = !is_fortran && symbols.iter().any(wraps);
        let calls_mpi =
            || OPERATIONS.iter().any(|each| symbols.imports(&format!("MPI_{}", each.name)));
        if is_fortran || is_tool {
            self.0.insert(module.id, is_library || elf.is_executable || is_tool && calls_mpi());
        }
        is_fortran || is_tool
    }

    pub fn are_in(&self, module: &Module) -> bool {
        self.0.contains_key(&module.id)
    }

    pub fn contain(&self, code: &ModuleAddress) -> bool {
        self.0.get(&code.module.id).is_some_and(|&is_mixed| {
            let symbols = || code.module.symbols();
            !is_mixed || symbols().at(code.address).is_some_and(|at| is_binding(symbols().name(at)))
        })
    }
}

/// In a static link, only its name tells a binding from the program's own routines.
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
