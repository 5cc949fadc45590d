//! What a launcher, such as `mpirun` or `srun`, tells each rank that it starts.

use std::hash::{DefaultHasher, Hash, Hasher};

use sonde_common::task::Pid;

use crate::kernel::proc::{self, Environment};
use crate::profile::job::Job;

/// Slurm numbers its own steps, such as the batch script, from here up.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

pub struct Launch {
    pub job: Job,
    pub rank: u32,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Launch {
    /// Returns `None` unless this process is a rank.
    pub fn of_this_process() -> Option<Self> {
        Self::of(Pid(std::process::id()), &|name| std::env::var(name).ok())
    }

    /// Returns a mark that the ranks that were started with `pid` share on every host, and that no
    /// others have.
    pub fn world_mark(pid: Pid, environment: &Environment) -> Option<String> {
        let launch = Self::of(pid, &|name| environment.get(name))?;
        // Hydra numbers the worlds that a job spawns. Open MPI gives each a namespace of its own.
        Some(digest((launch.job.id, proxy_option(pid, "--pgid"))))
    }

    /// Slurm's variables are tried after the MPI launchers' and Flux's, because those start their daemons
    /// with `srun`, and ranks inherit their variables.
    fn of(pid: Pid, text: Variables) -> Option<Self> {
        let number = |name| text(name)?.parse::<u32>().ok();
        let job = |id, size| Job { id, size, nodes: None, node: None };
        if let Some(rank) = number("OMPI_COMM_WORLD_RANK") {
            // Open MPI 4's namespace has 16 bits of chance; the other variable has 128.
            let marks = ["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"].map(text);
            let id = format!("openmpi-{}", digest(marks));
            return Some(Self { job: job(id, number("OMPI_COMM_WORLD_SIZE")), rank });
        }
        let rank = number("PMI_RANK").or(number("PMI_ID")).or(number("PMIX_RANK"));
        if let Some(rank) = rank.filter(|_| text("MPI_LOCALNRANKS").is_some()) {
            let marks = ["I_MPI_HYDRA_UUID", "PALS_APID", "SLURM_JOB_ID"].map(text);
            let id = format!("hydra-{}", digest((proxy_option(pid, "--control-port"), marks)));
            return Some(Self { job: job(id, number("PMI_SIZE")), rank });
        }
        if let Some((id, rank)) = text("FLUX_JOB_ID").zip(number("FLUX_TASK_RANK")) {
            // An id is unique within one instance of Flux, and instances nest.
            let marks = ["FLUX_JOB_ID_PATH", "SLURM_JOB_ID", "SLURM_STEP_ID"].map(text);
            let id = format!("flux-{}", digest((id, marks)));
            return Some(Self { job: job(id, number("FLUX_JOB_SIZE")), rank });
        }
        let step = number("SLURM_STEP_ID").filter(|&step| step < FIRST_SPECIAL_STEP);
        if let Some((step, rank)) = step.zip(number("SLURM_PROCID")) {
            let size = number("SLURM_STEP_NUM_TASKS");
            // A command that is typed into `srun --pty bash` is no rank.
            let is_shell = size == Some(1) && text("SLURM_PTY_PORT").is_some();
            let again = text("SLURM_RESTART_COUNT").map(|count| format!("-{count}"));
            let id = format!("slurm-{}.{step}{}", text("SLURM_JOB_ID")?, again.unwrap_or_default());
            let (nodes, node) = (text("SLURM_STEP_NODELIST"), text("SLURMD_NODENAME"));
            return (!is_shell).then_some(Self { job: Job { id, size, nodes, node }, rank });
        }
        // Slurm and Flux set these too on a Cray, so they come after those.
        if let Some((id, rank)) = text("PALS_APID").zip(number("PALS_RANKID")) {
            let id = format!("pals-{}", digest(id));
            return Some(Self { job: job(id, number("PMI_SIZE")), rank });
        }
        let id =
            format!("pmi-{}", digest(["PMIX_NAMESPACE", "PMI_JOBID", "PMI_KVSNAME"].map(text)));
        Some(Self { job: job(id, number("PMI_SIZE")), rank: rank? })
    }
}

/// Returns a short hash, which is the same in every process of one build of sonde.
pub fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:012x}", hasher.finish() >> 16)
}

/// Returns the value of an option of the nearest ancestor that has it. Hydra names the job only
/// over the PMI socket, which is the rank's. But it starts each host's proxy with the address of
/// `mpiexec`.
fn proxy_option(pid: Pid, option: &str) -> Option<Vec<u8>> {
    let parent = |&pid: &Pid| Some(proc::status(pid)?.parent);
    std::iter::successors(Some(pid), parent).skip(1).find_map(|pid| {
        proc::arguments(pid).into_iter().skip_while(|word| word != option.as_bytes()).nth(1)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &str) -> Option<(String, u32)> {
        let find = |name: &str| {
            let mut pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.to_owned())
        };
        Launch::of(Pid(std::process::id()), &find).map(|launch| (launch.job.id, launch.rank))
    }

    #[test]
    fn scripts_and_shells_under_slurm_are_no_ranks() {
        let task = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1";
        assert_eq!(launch(task), None);
        assert_eq!(launch(&format!("{task} SLURM_STEP_ID=4294967290")), None);
        assert_eq!(launch(&format!("{task} SLURM_STEP_ID=2 SLURM_PTY_PORT=9")), None);
        assert_eq!(launch(&format!("{task} SLURM_STEP_ID=2")), Some(("slurm-7.2".into(), 0)));
    }

    #[test]
    fn the_ranks_of_a_job_share_an_id_that_the_next_job_lacks() {
        let launchers = [
            ("hydra-", "MPI_LOCALNRANKS=2 I_MPI_HYDRA_UUID", "PMI_RANK"),
            (
                "flux-",
                "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_STEP_ID=0 FLUX_JOB_ID",
                "FLUX_TASK_RANK",
            ),
            ("pals-", "PALS_APID", "PALS_RANKID"),
        ];
        for (kind, job, rank) in launchers {
            let [first, second, next] = [("a", 0), ("a", 1), ("b", 0)]
                .map(|(id, number)| launch(&format!("{job}={id} {rank}={number}")).unwrap());
            assert!(
                first.0.starts_with(kind) && first.0 == second.0 && first.0 != next.0,
                "{kind}"
            );
            assert_eq!([first.1, second.1], [0, 1]);
        }
    }

    #[test]
    fn mpirun_in_an_allocation_gives_the_rank() {
        let daemon = "SLURM_JOB_ID=7 SLURM_PROCID=1 SLURM_STEP_ID=0";
        for rank in ["OMPI_COMM_WORLD_RANK=5", "MPI_LOCALNRANKS=4 PMI_RANK=5"] {
            assert_eq!(launch(&format!("{daemon} {rank}")).unwrap().1, 5);
        }
    }
}
