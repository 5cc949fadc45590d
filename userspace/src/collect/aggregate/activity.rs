//! Tells from a stack whether its thread is in MPI, in an OpenMP runtime, in I/O or in sonde.

use hashbrown::HashMap;
use sonde_common::arch::{awaits_child, status_in_call, system_call};
use sonde_common::sample::ThreadState;
use sonde_common::waits::Status;

use crate::collect::sources::records::Record;
use crate::profile::waits::Activity;
use crate::target::modules::{Module, ModuleId};
use crate::target::processes::ModuleAddress;

/// The C library's functions that do nothing but a system call for I/O. A sample that falls into the
/// entry or the exit of the kernel is taken only once the thread is back in one of them.
const IO_FUNCTIONS: [&str; 14] = [
    "read", "write", "pread64", "pwrite64", "readv", "writev", "lseek64", "open64", "close",
    "fstat64", "send", "recv", "sendto", "recvfrom",
];

/// Whose code a frame is in.
#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Program,
    /// This is the C library, the loader or the vDSO, which work for whoever has called them.
    System,
    Mpi,
    Openmp,
    Sonde,
}

enum Binary {
    Whole(Owner),
    /// An executable may have MPI or an OpenMP runtime linked in, so its functions' names decide.
    Mixed,
}

#[derive(Default)]
pub struct Classifier {
    binaries: HashMap<ModuleId, Binary>,
    io_functions: HashMap<ModuleId, Vec<std::ops::Range<u64>>>,
}

/// What a stack shows. The numbers are indexes of its frames.
#[derive(Clone, Copy, Default)]
pub struct Classification {
    pub activity: Activity,
    /// This is the frame of a parallel region's function.
    pub region: Option<usize>,
    pub team: Option<TeamRole>,
}

/// What a thread that has an OpenMP runtime on its stack is to its team.
#[derive(Clone, Copy)]
pub enum TeamRole {
    /// The program has called the runtime from this frame.
    Opener(usize),
    /// The runtime has started the thread, and this is its outermost frame.
    Worker(usize),
}

impl Classifier {
    /// `record` is the sample that `frames` are from, if there is one.
    pub fn classify(
        &mut self,
        frames: &[ModuleAddress],
        record: Option<&Record>,
    ) -> Classification {
        let owners: Vec<_> = frames.iter().map(|frame| self.owner(frame)).collect();
        let innermost = owners.iter().copied().find(|&owner| owner != Owner::System);
        let activity = match innermost {
            Some(Owner::Sonde) => Activity::Sonde,
            _ if owners.contains(&Owner::Mpi) => Activity::Mpi,
            Some(Owner::Openmp) => Activity::Openmp,
            _ if record.is_some_and(|own| self.is_in_io(own, frames, &owners)) => Activity::Io,
            _ if record.is_some_and(is_join) => Activity::Join,
            _ => Activity::Program,
        };
        let outermost = owners.iter().rposition(|&owner| owner == Owner::Openmp);
        let region = outermost
            .and_then(|runtime| owners[..runtime].iter().rposition(|&own| own == Owner::Program));
        let team = outermost.map(|runtime| match owners.get(runtime + 1) {
            Some(Owner::Program) => TeamRole::Opener(runtime + 1),
            _ => TeamRole::Worker(runtime),
        });
        Classification { activity, region, team }
    }

    fn owner(&mut self, frame: &ModuleAddress) -> Owner {
        let module = frame.module;
        match self.binaries.entry(module.id).or_insert_with(|| examine(module)) {
            Binary::Whole(owner) => *owner,
            Binary::Mixed => {
                let symbols = module.symbols();
                symbols.at(frame.address).map_or(Owner::Program, |at| owner_of(symbols.name(at)))
            }
        }
    }

    fn is_in_io(&mut self, record: &Record, frames: &[ModuleAddress], owners: &[Owner]) -> bool {
        let registers = record.stack.as_ref().map(|stack| &stack.context.registers);
        let call = registers.and_then(|registers| Some((system_call(registers)?, registers)));
        match (record.header.state, call, frames.first()) {
            (ThreadState::KERNEL, Some((number, registers)), _) => {
                status_in_call(number, registers) == Status::IO
            }
            // A plain perf event does not tell the system call.
            (ThreadState::USER | ThreadState::KERNEL, _, Some(frame))
                if owners.first() == Some(&Owner::System) =>
            {
                let known = self.io_functions.entry(frame.module.id).or_insert_with(|| {
                    let find = |name| Some(frame.module.symbols().find(name)?.range());
                    IO_FUNCTIONS.into_iter().filter_map(find).collect()
                });
                known.iter().any(|code| code.contains(&frame.address))
            }
            _ => false,
        }
    }
}

fn is_join(record: &Record) -> bool {
    let registers = record.stack.as_ref().map(|stack| &stack.context.registers);
    record.header.state == ThreadState::OFF_CPU && registers.is_some_and(awaits_child)
}

/// Tells whether a module is the C library, the loader or the vDSO.
pub fn is_system_library(module: &Module) -> bool {
    let name = module.file_name();
    ["libc.so", "libc-2", "libpthread", "ld-", "[vdso]"].iter().any(|own| name.starts_with(own))
}

fn examine(module: &Module) -> Binary {
    let defines = |name| {
        module.elf().is_some_and(|elf| elf.mentions(name)) && module.symbols().find(name).is_some()
    };
    let owner = match () {
        () if module.is_sonde() => Owner::Sonde,
        () if is_system_library(module) => Owner::System,
        () if defines("PMPI_Send") => Owner::Mpi,
        () if defines("GOMP_parallel") || defines("__kmpc_fork_call") => Owner::Openmp,
        () => Owner::Program,
    };
    let is_executable = module.elf().is_some_and(|elf| elf.is_executable);
    match owner {
        Owner::Mpi | Owner::Openmp if is_executable => Binary::Mixed,
        _ => Binary::Whole(owner),
    }
}

fn owner_of(function: &[u8]) -> Owner {
    let starts =
        |starts: &[&str]| starts.iter().any(|start| function.starts_with(start.as_bytes()));
    if starts(&["GOMP_", "gomp_", "__kmp"]) {
        Owner::Openmp
    } else if starts(&["MPI_", "PMPI_"]) {
        Owner::Mpi
    } else {
        Owner::Program
    }
}
