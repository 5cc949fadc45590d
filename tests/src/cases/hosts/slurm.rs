//! `sonde record` as each task under `srun`, with a Slurm of the test's own on a host of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::json;

use super::cluster::Host;
use super::{expect_plain_counts, files, final_report, recorder};
use crate::cases::HOST;
use crate::harness::user::{self, User};
use crate::harness::{Mpi, Run, Running, Scratch, Suite, machine, record_words, retry};

pub fn register(suite: &mut Suite) {
    suite.add_for_each_mpi(HOST, a_step_counts_as_a_plain_run_does);
    suite.add(HOST, a_step_without_root_counts_the_same);
    suite.add(HOST, a_terminated_step_leaves_a_whole_profile);
    suite.add(HOST, an_aborted_step_leaves_its_last_snapshot);
    suite.add(HOST, a_task_may_be_mpirun);
    suite.add(HOST, a_missing_host_is_named);
}

const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";

struct Slurm<'a> {
    /// Dropping a daemon ends it, and all that it has started.
    daemons: Vec<Running>,
    host: Host<'a>,
    root: PathBuf,
    settings: PathBuf,
}

impl<'a> Slurm<'a> {
    fn start(scratch: &'a Scratch) -> Result<Self> {
        let (root, host) = (machine::slurm()?, Host::new(scratch, "gamma")?);
        // Slurm resolves no address on a host that has only loopback's.
        host.ip("address add 10.0.0.1/24 dev lo")?;
        let (folder, plugins) =
            (scratch.folder().display(), root.join(LIBRARIES).join("slurm-wlm"));
        let settings = format!(
            "ClusterName=test\nSlurmctldHost=gamma(10.0.0.1)\nPluginDir={}\n\
             AuthInfo=socket={folder}/munge\nStateSaveLocation={folder}/state\n\
             SlurmdSpoolDir={folder}/spool\nSlurmctldPidFile={folder}/slurmctld.pid\n\
             SlurmdPidFile={folder}/slurmd.pid\nMailProg=/bin/true\nTmpFS={folder}\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n\
             SlurmdParameters=config_overrides\nNodeName=gamma NodeAddr=10.0.0.1 CPUs=4\n\
             PartitionName=all Nodes=gamma Default=YES\n",
            plugins.display()
        );
        fs::write(scratch.path("slurm.conf"), settings)?;
        // No cgroup is used, but the plugin for v2 would ask the machine's systemd for one.
        fs::write(scratch.path("cgroup.conf"), "CgroupPlugin=cgroup/v1\n")?;
        fs::write(scratch.path("key"), [7; 64])?;
        fs::set_permissions(scratch.path("key"), Permissions::from_mode(0o600))?;
        fs::create_dir(scratch.path("spool"))?;

        let mut slurm =
            Self { daemons: Vec::new(), host, root, settings: scratch.path("slurm.conf") };
        let files = ["socket=munge", "key-file=key", "pid-file=munge.pid", "seed-file=seed"];
        let files =
            files.map(|option| format!("--{}", option.replace('=', &format!("={folder}/"))));
        let mut munged =
            slurm.command("sbin/munged").args(["--foreground", "--force"]).args(files).start()?;
        munged.wait_for_file(&scratch.path("munge.pid"))?;
        let controller = slurm.command("sbin/slurmctld").arg("-D").start()?;
        retry(|| {
            let sockets = fs::read_to_string(format!("/proc/{}/net/tcp", controller.pid()))?;
            ensure!(sockets.lines().count() > 1, "slurmctld does not listen");
            Ok(())
        })?;
        let stepd = slurm.program("sbin/slurmstepd");
        let node = slurm.command("sbin/slurmd").args(["-D", "-d"]).arg(stepd).start()?;
        slurm.daemons = vec![node, controller, munged];
        retry(|| {
            let outcome = slurm.command("bin/sinfo").args(["-h", "-o", "%t"]).succeed()?;
            ensure!(outcome.stdout == "idle\n", "the node is not up: {outcome}");
            Ok(())
        })?;
        Ok(slurm)
    }

    /// Some of Debian's releases give the daemons a suffix, and a link once they are installed.
    fn program(&self, name: &str) -> PathBuf {
        let suffixed = self.root.join(format!("usr/{name}-wlm"));
        if suffixed.exists() { suffixed } else { self.root.join("usr").join(name) }
    }

    fn command(&self, name: &str) -> Command {
        let libraries = self.root.join(LIBRARIES);
        let mut command = self.host.command(self.program(name));
        command.env("LD_LIBRARY_PATH", format!("{0}:{0}/slurm-wlm", libraries.display()));
        command.env("SLURM_CONF", &self.settings);
        command
    }

    fn srun(&self, mpi: Mpi, tasks: u32) -> Result<Command> {
        let mut command = self.command("bin/srun");
        command.arg(if matches!(mpi, Mpi::Open) { "--mpi=pmix" } else { "--mpi=pmi2" });
        command.args(["-n", &tasks.to_string()]).args(recorder("mpi")?);
        Ok(command)
    }
}

fn a_step_counts_as_a_plain_run_does(scratch: &Scratch, mpi: Mpi) -> Result<()> {
    let slurm = Slurm::start(scratch)?;
    let outcome = slurm.srun(mpi, 3)?.arg(mpi.workload("ring.c").build()?).succeed()?;
    ensure!(outcome.stderr.matches("For all hosts").count() == 1, "not one summary: {outcome}");
    ensure!(files(scratch)? == ["gamma.sonde"], "{:?}", files(scratch)?);
    let report = scratch.report()?;
    report.one("runs", json!({}))?.expect(json!({"job": "slurm-1.0", "partial": false}))?;
    report.expect_rows("notes", 0)?;
    expect_plain_counts(&report, mpi, 3)
}

/// Cancelling a job ends it as its time limit does: SIGTERM to every process, and SIGKILL later.
fn a_step_without_root_counts_the_same(scratch: &Scratch) -> Result<()> {
    let (slurm, mpi) = (Slurm::start(scratch)?, Mpi::Mpich);
    let (own, program) =
        (User::new(scratch)?, scratch.copy(&mpi.workload("ring.c").build()?, "ring")?);
    let mut command = slurm.command("bin/srun");
    // Slurm's own files may be closed to the user, so each task gives up root.
    command.args(["--mpi=pmi2", "-n", "3", "setpriv"]).args(user::identity());
    command.env("SONDE_PRIVILEGES", "auto").arg(&own.sonde);
    command
        .args(record_words("mpi,cpu,waits,memory,counters", &["-F", "99"]))
        .arg(program)
        .succeed()?;
    let report = scratch.report()?;
    report.note("recording without root")?;
    expect_plain_counts(&report, mpi, 3)
}

fn a_terminated_step_leaves_a_whole_profile(scratch: &Scratch) -> Result<()> {
    let (slurm, mpi) = (Slurm::start(scratch)?, Mpi::Mpich);
    let mut running = slurm.srun(mpi, 2)?.arg(mpi.workload("steady.c").build()?).start()?;
    running.wait_for_file(&scratch.path("ready"))?;
    slurm.command("bin/scancel").arg("1").succeed()?;
    running.finish()?.exited_with(128 + 15)?;
    final_report(scratch)?.one("mpi_sites", json!({"op": "Barrier", "calls": 26})).map(drop)
}

/// Slurm answers `MPI_Abort` with SIGKILL to all that the step has started.
fn an_aborted_step_leaves_its_last_snapshot(scratch: &Scratch) -> Result<()> {
    let (slurm, mpi) = (Slurm::start(scratch)?, Mpi::Mpich);
    let running = slurm.srun(mpi, 2)?.arg(mpi.workload("aborts.c").build()?).arg("go").start()?;
    let has_the_calls = || {
        scratch.report()?.one("mpi_sites", json!({"op": "Allreduce", "calls": 2 * 11})).map(drop)
    };
    retry(has_the_calls)?;
    fs::write(scratch.path("go"), "")?;
    let outcome = running.finish()?.exited()?;
    ensure!(outcome.stderr.contains("MPI_Abort"), "the job did not abort: {outcome}");
    has_the_calls()
}

fn a_task_may_be_mpirun(scratch: &Scratch) -> Result<()> {
    let (slurm, mpi) = (Slurm::start(scratch)?, Mpi::Mpich);
    slurm.srun(mpi, 1)?.args(mpi.job(2, "ring.c")?).env("HYDRA_LAUNCHER", "fork").succeed()?;
    let report = scratch.report()?;
    report.one("mpi_sites", json!({"op": "Allreduce", "calls": 202, "ranks": 2}))?;
    report.expect_rows("notes", 0)
}

/// The case poses as one task of a step on three hosts, with the variables that Slurm would set.
fn a_missing_host_is_named(scratch: &Scratch) -> Result<()> {
    let step = [("JOB_ID", "9"), ("STEP_ID", "0"), ("STEP_NUM_TASKS", "3"), ("PROCID", "1")];
    let mut task = scratch.record("none", &[])?;
    task.envs(step.map(|(name, value)| (format!("SLURM_{name}"), value)));
    task.envs([("SLURM_STEP_NODELIST", "n[08-10]"), ("SLURMD_NODENAME", "n09")]);
    task.arg("true").succeed()?;
    let report = scratch.report()?;
    report.note("missing 2 of the job's 3 hosts: n08, n10")?;
    report.note("missing 2 of the job's 3 ranks: 0, 2").map(drop)
}
