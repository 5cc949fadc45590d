//! The two MPI libraries, by their Debian names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Run, Workload, machine};

/// The environment of every command.
pub const SETTINGS: [(&str, &str); 12] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    // There may be more ranks than CPUs.
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    // Shared memory and loopback only. The search for other hardware is slow in a guest, too.
    ("HWLOC_PLUGINS_PATH", "/none"),
    ("HYDRA_IFACE", "lo"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_osc", "^ucx"),
    ("OMPI_MCA_pml", "ob1"),
    ("UCX_TLS", "self,sm"),
];

#[derive(Clone, Copy)]
pub enum Mpi {
    Open,
    Mpich,
}

impl Mpi {
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "openmpi",
            Self::Mpich => "mpich",
        }
    }

    pub fn workload(self, name: &str) -> Workload {
        let compiler = if name.ends_with(".cpp") { "mpicxx" } else { "mpicc" };
        Workload::new(&format!("{compiler}.{}", self.name()), name)
    }

    /// The words that start a program on this many ranks.
    pub fn launch(self, ranks: u32, program: impl Into<OsString>) -> Result<[OsString; 4]> {
        let launcher = machine::program(&format!("mpirun.{}", self.name()))?;
        Ok([launcher.into(), "-np".into(), ranks.to_string().into(), program.into()])
    }

    /// The words that start a workload with the usual flags.
    pub fn job(self, ranks: u32, name: &str) -> Result<[OsString; 4]> {
        self.launch(ranks, self.workload(name).build()?)
    }

    /// The MPI library that `binary` loads, by the name that it asks for.
    pub fn library_of(binary: &Path) -> Result<PathBuf> {
        let listing = Command::new(machine::program("ldd")?).arg(binary).succeed()?.stdout;
        let library = listing.split_whitespace().find(|word| word.contains("/libmpi"));
        Ok(library.with_context(|| format!("no MPI library among {listing}"))?.into())
    }
}
