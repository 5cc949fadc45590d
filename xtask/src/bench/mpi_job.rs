//! Runs an Open MPI job: plain, or under one of the profilers.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::lab::Lab;
use super::outcome::Outcome;
use super::perf;
use super::profile::Profile;
use crate::process::{Run, as_root};

const MPIRUN: &str = "/usr/bin/mpirun.openmpi";

/// Jobs use shared memory and loopback only: a search for fabrics adds time that varies from run to
/// run.
const OPTIONS: &str = "--allow-run-as-root --oversubscribe \
                       --mca pml ob1 --mca btl self,vader --mca oob_tcp_if_include lo";

/// The option that keeps mpiP from walking the stack, which is most of its cost.
pub const NO_SITES: &str = "-k 0";

/// The folder in which EZTrace is to put its traces.
const TRACES: &str = "traces";

pub struct Job<'a> {
    lab: &'a Lab,
    /// The arguments of mpirun. They are split at spaces, as bpftrace's `-c` does it.
    arguments: &'a str,
}

impl<'a> Job<'a> {
    pub fn new(lab: &'a Lab, arguments: &'a str) -> Self {
        Self { lab, arguments }
    }

    pub fn command(&self) -> Command {
        let mut mpirun = self.lab.command(MPIRUN);
        mpirun.args(self.words());
        mpirun
    }

    pub fn plain(&self) -> Result<Outcome> {
        Outcome::of(&mut self.command())
    }

    /// Runs the job under `sonde record` with these options.
    pub fn recorded(&self, options: &[&str]) -> Result<(Outcome, Profile)> {
        Profile::record(self.lab, options, &self.command_line())
    }

    pub fn under_sonde(&self, collector: &str) -> Result<(Outcome, Profile)> {
        self.recorded(&["--collect", collector])
    }

    /// Runs the job under `perf record`, and also returns the size of perf's file in bytes.
    pub fn under_perf(&self, options: &[&str]) -> Result<(Outcome, u64)> {
        perf::record(self.lab, options, &self.command_line())
    }

    pub fn under_mpip(&self, library: &Path, options: &str) -> Result<Outcome> {
        let mut mpirun = self.lab.command(MPIRUN);
        mpirun.env("MPIP", options).arg("-x").arg(format!("LD_PRELOAD={}", library.display()));
        let outcome = Outcome::of(mpirun.args(self.words()))?;
        // The loader only warns about a library that it cannot preload.
        ensure!(
            outcome.output.contains("Storing mpiP output"),
            "{} wrote no report; MPIP_LIB must be a libmpiP.so built for Open MPI",
            library.display()
        );
        Ok(outcome)
    }

    /// The job's program must be named by a path that starts with `./`.
    pub fn under_eztrace(&self) -> Result<Outcome> {
        let tracer = format!("eztrace -t openmpi -o {TRACES} ./");
        let arguments = self.arguments.replacen("./", &tracer, 1);
        let traces = self.lab.folder().join(TRACES);
        fs::create_dir(&traces)?;
        let outcome = Job::new(self.lab, &arguments).plain();
        let has_trace = fs::read_dir(traces)?.next().is_some();
        self.lab.remove(TRACES)?;
        let outcome = outcome?;
        ensure!(has_trace, "EZTrace wrote no trace");
        Ok(outcome)
    }

    /// Runs the job under an entry and a return probe on `function` that only count. They must count
    /// as many calls as the job prints after `label`.
    pub fn under_bare_probes(&self, function: &str, label: &str) -> Result<Outcome> {
        // bpftrace 0.17 traps every process that maps a probed file, so the job gets its own copy.
        let copy = "./libmpi-probed.so";
        let folder = Command::new("mpicc.openmpi").arg("--showme:libdirs").read()?;
        let library = Path::new(&folder).join("libmpi.so");
        fs::copy(&library, self.lab.folder().join(copy))
            .with_context(|| format!("cannot copy {}", library.display()))?;

        let script = format!(
            "uprobe:{copy}:{function} {{ @entries = count(); }} \
             uretprobe:{copy}:{function} {{ @returns = count(); }}"
        );
        let job = format!("{MPIRUN} -x LD_PRELOAD={copy} {OPTIONS} {}", self.arguments);
        let mut bpftrace = as_root("bpftrace")?;
        bpftrace.current_dir(self.lab.folder()).args(["-e", &script, "-c", &job]);
        let outcome = Outcome::of(&mut bpftrace)?;
        let calls = outcome.number_after(label)?;
        for counter in ["@entries:", "@returns:"] {
            let hits = outcome.number_after(counter)?;
            ensure!(hits == calls, "bpftrace printed {counter} {hits}, not {calls}");
        }
        Ok(outcome)
    }

    pub fn command_line(&self) -> Vec<&str> {
        [MPIRUN].into_iter().chain(self.words()).collect()
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        OPTIONS.split(' ').chain(self.arguments.split(' '))
    }
}
