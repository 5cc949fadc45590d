//! The list of cases, and how each one's result is reported.

use std::any::type_name_of_val;
use std::fmt;
use std::process::ExitCode;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Trial};

use super::{Mpi, Probes, Scratch, machine};

/// Where a case runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    /// An emulated machine: slow, but free to disturb, and with another kernel.
    Guest,
}

/// The error of a case that this machine cannot run.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// A case is named after its function's path.
#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
    /// The path of the cases that are being added.
    probes: Option<Probes>,
    /// Those cases are added for the other path too.
    has_twin: bool,
}

impl Suite {
    /// Adds the cases of `register` once for each of `paths`, which also ends their names.
    pub fn on_paths(&mut self, paths: &[Probes], register: impl Fn(&mut Self)) {
        for &probes in paths {
            (self.probes, self.has_twin) = (Some(probes), paths.len() > 1);
            register(self);
        }
        (self.probes, self.has_twin) = (None, false);
    }

    pub fn add(
        &mut self,
        places: &[Place],
        case: impl Fn(&Scratch) -> Result<()> + Send + 'static,
    ) {
        self.push(places, name_of(&case).to_owned(), case);
    }

    /// One case for each value, which also ends its name.
    pub fn add_for_each(
        &mut self,
        places: &[Place],
        values: impl IntoIterator<Item: Into<String>>,
        case: impl Fn(&Scratch, &str) -> Result<()> + Copy + Send + 'static,
    ) {
        for value in values.into_iter().map(Into::<String>::into) {
            let name = format!("{}::{}", name_of(&case), value.replace(' ', ","));
            self.push(places, name, move |scratch| case(scratch, &value));
        }
    }

    /// With Debian's libraries. A guest is slow, so there the two paths take one library each.
    pub fn add_for_each_mpi(
        &mut self,
        places: &[Place],
        case: impl Fn(&Scratch, Mpi) -> Result<()> + Copy + Send + 'static,
    ) {
        let is_shared_out = self.has_twin && machine::place() == Place::Guest;
        let libraries = match self.probes.filter(|_| is_shared_out) {
            Some(Probes::Agent) => &[Mpi::Open],
            Some(Probes::Kernel) => &[Mpi::Mpich],
            None => Mpi::DEBIAN,
        };
        self.push_for(places, libraries, case);
    }

    /// With the newer libraries too, on the host. The kernel path keeps to Debian's, to save time.
    pub fn add_for_all_mpi(
        &mut self,
        case: impl Fn(&Scratch, Mpi) -> Result<()> + Copy + Send + 'static,
    ) {
        let libraries = if self.probes == Some(Probes::Kernel) { Mpi::DEBIAN } else { Mpi::ALL };
        self.add_for_these(libraries, case);
    }

    pub fn add_for_these(
        &mut self,
        libraries: &[Mpi],
        case: impl Fn(&Scratch, Mpi) -> Result<()> + Copy + Send + 'static,
    ) {
        self.push_for(&[Place::Host], libraries, case);
    }

    fn push_for(
        &mut self,
        places: &[Place],
        libraries: &[Mpi],
        case: impl Fn(&Scratch, Mpi) -> Result<()> + Copy + Send + 'static,
    ) {
        for &mpi in libraries {
            let name = format!("{}::{}", name_of(&case), mpi.name());
            self.push(places, name, move |scratch| case(scratch, mpi));
        }
    }

    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        // Ranks spin while they wait, so jobs that share CPUs finish later than jobs that queue.
        arguments.test_threads.get_or_insert(1);
        libtest_mimic::run(&arguments, self.trials).exit_code()
    }

    fn push(
        &mut self,
        places: &[Place],
        name: String,
        case: impl Fn(&Scratch) -> Result<()> + Send + 'static,
    ) {
        if !places.contains(&machine::place()) {
            return;
        }
        let probes = self.probes;
        let name = probes.map_or(name.clone(), |probes| format!("{name}::{}", probes.name()));
        let run = move || {
            machine::require_root()?;
            let mut scratch = Scratch::new()?;
            scratch.probes = probes;
            case(&scratch)
        };
        self.trials.push(Trial::ignorable_test(name, move || match run() {
            Ok(()) => Ok(Completion::Completed),
            Err(error) => match error.downcast_ref::<Skip>() {
                Some(reason) => Ok(Completion::ignored_with(reason)),
                None => Err(format!("{error:#}").into()),
            },
        }));
    }
}

fn name_of<F>(case: &F) -> &'static str {
    type_name_of_val(case).trim_start_matches("sonde_tests::cases::")
}
