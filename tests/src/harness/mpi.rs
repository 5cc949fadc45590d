//! The MPI libraries: Debian's two, their newer versions, and MPICH's descendants.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Run, Workload, machine};

/// The environment of every command.
pub const SETTINGS: [(&str, &str); 17] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    // There may be more ranks than CPUs.
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    // Jobs use shared memory and loopback only. A search for other hardware is slow in a guest, too.
    ("HWLOC_PLUGINS_PATH", "/none"),
    ("HYDRA_IFACE", "lo"),
    ("I_MPI_FABRICS", "shm"),
    ("I_MPI_HYDRA_BOOTSTRAP", "fork"),
    ("I_MPI_HYDRA_IFACE", "lo"),
    ("I_MPI_PIN", "0"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("OMPI_MCA_osc", "^ucx"),
    ("OMPI_MCA_pml", "ob1"),
    ("UCX_TLS", "self,sm"),
];

/// With these, the launchers bind each rank to a CPU.
pub const BINDING: [(&str, &str); 2] = [
    ("HYDRA_BINDING", "hwthread"),
    ("OMPI_MCA_hwloc_base_binding_policy", "hwthread:overload-allowed"),
];

/// The newer libraries would ask for the compilers that built them.
pub const COMPILERS: [(&str, &str); 4] =
    [("MPICH_CC", "gcc"), ("MPICH_FC", "gfortran"), ("OMPI_CC", "gcc"), ("OMPI_FC", "gfortran")];

#[derive(Clone, Copy)]
pub enum Mpi {
    Open,
    Mpich,
    Open5,
    Mpich5,
    /// MPICH 5 with the standard MPI ABI.
    Abi,
    Intel,
    IntelAbi,
    Mvapich,
}

impl Mpi {
    pub const DEBIAN: &[Self] = &[Self::Open, Self::Mpich];
    pub const ALL: &[Self] = &[Self::Open, Self::Mpich, Self::Open5, Self::Mpich5, Self::Abi];
    pub const DESCENDANTS: &[Self] = &[Self::Intel, Self::IntelAbi, Self::Mvapich];

    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "openmpi",
            Self::Mpich => "mpich",
            Self::Open5 => "openmpi5",
            Self::Mpich5 => "mpich5",
            Self::Abi => "abi",
            Self::Intel => "intel",
            Self::IntelAbi => "intel_abi",
            Self::Mvapich => "mvapich",
        }
    }

    /// A name that [`machine::program`] finds, if it is installed.
    fn program(self, name: &str) -> String {
        let name = match self {
            Self::Open | Self::Mpich => return format!("{name}.{}", self.name()),
            Self::Abi if name == "mpicc" => "mpich5/bin/mpicc_abi".into(),
            Self::Abi => format!("mpich5/bin/{name}"),
            Self::Intel | Self::IntelAbi if name == "mpirun" => "intel/bin/mpiexec".into(),
            Self::IntelAbi => format!("intel/bin/{name}"),
            _ => format!("{}/bin/{name}", self.name()),
        };
        machine::tool(&name).map_or(name, |path| path.display().to_string())
    }

    pub fn workload(self, name: &str) -> Workload {
        let compiler = match name.rsplit('.').next() {
            Some("cpp") => "mpicxx",
            Some("F90") => "mpif90",
            _ => "mpicc",
        };
        let home = match self {
            Self::Mpich5 | Self::Abi => machine::tool("mpich5").ok(),
            Self::Intel | Self::IntelAbi => machine::tool("intel").ok(),
            Self::Mvapich => machine::tool("mvapich").ok(),
            _ => None,
        };
        let path = home.map(|home| format!("-Wl,-rpath,{}/lib", home.display()));
        let abi = matches!(self, Self::IntelAbi).then_some("-mpi-abi");
        Workload::new(&self.program(compiler), name).flags(path).flags(abi)
    }

    /// The words that start a program on this many ranks.
    pub fn launch(self, ranks: u32, program: impl Into<OsString>) -> Result<[OsString; 4]> {
        let launcher = machine::program(&self.program("mpirun"))?;
        let launcher = if matches!(self, Self::Open5 | Self::Intel | Self::IntelAbi | Self::Mvapich)
        {
            in_own_network(&launcher)?
        } else {
            launcher
        };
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

/// A script that runs `launcher`: some libraries keep to loopback only where there is nothing else.
fn in_own_network(launcher: &Path) -> Result<PathBuf> {
    // Each case has its own script, so that none is rewritten while another case runs it.
    let script = machine::shared()?.join(format!("mpirun-{}", std::process::id()));
    let launcher = launcher.display();
    let inner = r#"ip link set lo up && exec "$0" "$@""#;
    fs::write(
        &script,
        format!("#!/bin/sh\nexec unshare --net sh -c '{inner}' '{launcher}' \"$@\"\n"),
    )?;
    fs::set_permissions(&script, Permissions::from_mode(0o755))?;
    Ok(script)
}
