//! Knows the runtimes that work for a program, by the names of their binaries and functions.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    Mpi,
    Openmp,
    /// This is the C library, the loader, or the library of a language.
    System,
}

/// The names of each runtime's binaries start with these.
const BINARIES: [(Runtime, &[&str]); 3] = [
    (
        Runtime::Mpi,
        &[
            "libmpi.",
            "libmpi_",
            "libmpich",
            "libmpifort",
            "libmpicxx",
            "libopen-",
            "libopen_mpi",
            "libpmi",
            "mca_",
            "libmca_",
            "libucp",
            "libuct",
            "libucs",
            "libfabric",
        ],
    ),
    (Runtime::Openmp, &["libgomp", "libomp", "libiomp"]),
    (
        Runtime::System,
        &[
            "libc.so",
            "libc-2",
            "libm.so",
            "libm-2",
            "libpthread",
            "ld-",
            "[vdso]",
            "libgcc_s",
            "libstdc++",
            "libc++",
            "libgfortran",
            "libifcore",
        ],
    ),
];

/// The names of the processes that start a parallel job begin with these.
const LAUNCHERS: [&str; 8] =
    ["mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "hydra_", "srun"];

impl Runtime {
    pub fn of_binary(path: &str) -> Option<Self> {
        let name = path.rsplit('/').next()?;
        BINARIES.into_iter().find(|(_, starts)| starts_with_any(name, starts)).map(|(own, _)| own)
    }

    /// Knows the functions by which a program enters MPI or OpenMP, even where those are linked into it.
    pub fn entered_by(function: &str) -> Option<Self> {
        match () {
            () if starts_with_any(function, &["MPI_", "PMPI_"]) => Some(Self::Mpi),
            () => starts_with_any(function, &["GOMP_", "__kmpc_"]).then_some(Self::Openmp),
        }
    }

    /// Tells whether a function or a variable is named as MPI's and OpenMP's own are.
    pub fn has_inner_name(name: &str) -> bool {
        let starts =
            ["opal_", "ompi_", "mca_", "pmix_", "MPIR_", "MPID", "MPIU", "gomp_", "__kmp", "ucs_"];
        starts_with_any(name, &starts)
    }

    /// This stands for the code that no call of the program has led to.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpi => "[MPI runtime]",
            Self::Openmp => "[OpenMP runtime]",
            Self::System => "[system]",
        }
    }
}

pub fn is_launcher(process: &str) -> bool {
    starts_with_any(process, &LAUNCHERS)
}

fn starts_with_any(name: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.starts_with(start))
}
