//! `sonde doctor`: tries what a recording would do.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use nix::unistd::Uid;
use rustix::thread::{CapabilitySet, capabilities};
use sonde_common::mpi::frames::ThreadRegisters;
use sonde_common::task::Pid;

use super::privileges::{NO_ADMINISTRATOR, is_administrator};
use crate::collect::memory::hardware;
use crate::collect::method;
use crate::collect::mpi::library::{self, Library};
use crate::collect::options::Options;
use crate::collect::request::Privileges;
use crate::collect::settings::Settings;
use crate::collect::sources::ebpf::{CounterLayout, Ebpf};
use crate::kernel::numa::{self, Topology};
use crate::kernel::perf::sideband::Sideband;
use crate::kernel::perf::{PerfEventFd, Subject, named};
use crate::kernel::pmu;
use crate::kernel::system::{kernel_release, setting};
use crate::profile::Method;
use crate::render::words::inert;
use crate::symbols::elf::Elf;
use crate::target::predict::predict_libraries;
use crate::target::user;

enum Verdict {
    Works,
    /// Recording works without what was checked.
    Limited,
    Broken,
}

struct Check {
    verdict: Verdict,
    subject: &'static str,
    text: String,
}

fn needed(subject: &'static str, outcome: Result<String>) -> Check {
    match outcome {
        Ok(text) => Check { verdict: Verdict::Works, subject, text },
        Err(error) => Check { verdict: Verdict::Broken, subject, text: format!("{error:#}") },
    }
}

fn wanted(subject: &'static str, outcome: Result<String>) -> Check {
    let verdict = if outcome.is_ok() { Verdict::Works } else { Verdict::Limited };
    Check { verdict, ..needed(subject, outcome) }
}

/// Exits with 1 if recording cannot work.
pub async fn run(privileges: Privileges) -> Result<u8> {
    let (mut checks, needs_ebpf) = (vec![rights(privileges)], privileges == Privileges::Require);
    match Uid::effective().is_root().then(programs) {
        Some(Ok(more)) => checks.extend(more),
        Some(Err(error)) if needs_ebpf => checks.push(needed("eBPF", Err(error))),
        Some(Err(error)) => {
            checks.extend([wanted("eBPF", Err(error))].into_iter().chain(without_ebpf()?))
        }
        None => {
            checks.push(wanted(
                "eBPF",
                Err(anyhow!("not tried without root; run `sudo sonde doctor`")),
            ));
            checks.extend(if needs_ebpf { Vec::new() } else { without_ebpf()? });
        }
    }
    checks.push(wanted("MPI", mpi()));
    checks.push(wanted("counters", counters()));
    checks.push(wanted(
        "NUMA",
        Topology::read(Path::new(numa::SYSTEM))
            .map(|found| format!("nodes with memory: {:?}", found.memory_nodes)),
    ));
    let sampling = hardware::groups(Path::new(pmu::DEVICES), 1).and_then(|groups| {
        let opened = groups.iter().try_for_each(|group| crate::kernel::perf::sampler::check(group));
        opened
            .map(|()| "PEBS or IBS".into())
            .context("the kernel lists PEBS or IBS, but refuses them")
    });
    checks.push(wanted(
        "memory sampling",
        sampling.context("by the timer alone, so without latencies"),
    ));

    let mut out = io::stdout().lock();
    writeln!(out, "sonde {} on Linux {}\n", env!("CARGO_PKG_VERSION"), kernel_release())?;
    for Check { verdict, subject, text } in &checks {
        let verdict = match verdict {
            Verdict::Works => "ok",
            Verdict::Limited => "limited",
            Verdict::Broken => "BROKEN",
        };
        let lines: Vec<_> = text.lines().map(inert).collect();
        writeln!(out, "{verdict:8} {subject:16} {}", lines.join(&format!("\n{:26}", "")))?;
    }
    Ok(checks.iter().any(|check| matches!(check.verdict, Verdict::Broken)).into())
}

fn rights(privileges: Privileges) -> Check {
    const ASKS: &str = "`sonde record` will ask sudo to start its collector";
    let without = |reason| {
        wanted("privileges", Err(anyhow!("{reason}, so `sonde record` runs without root")))
    };
    match (privileges, which::which("sudo").is_ok()) {
        _ if Uid::effective().is_root() => needed("privileges", Ok("running as root".into())),
        (Privileges::Require, true) => needed("privileges", Ok(ASKS.into())),
        (Privileges::Require, false) => needed(
            "privileges",
            Err(anyhow!("root is required, and there is no sudo; run sonde as root")),
        ),
        (Privileges::None, _) => without("--privileges is none"),
        (Privileges::Auto, false) => without("there is no sudo"),
        (Privileges::Auto, true) if is_administrator() => {
            needed("privileges", Ok(format!("{ASKS}, and runs without root if that fails")))
        }
        (Privileges::Auto, true) => without(NO_ADMINISTRATOR),
    }
}

/// Says what a recording gets from this process's own rights.
fn without_ebpf() -> Result<Vec<Check>> {
    let mut settings = Settings::new(&Options::default())?;
    let (rings, _changes, refusal) = method::open_rings(&mut settings, &Arc::default())?;
    let stacks = format!("stacks of up to {} KiB", rings.stack_bytes() >> 10);
    let events = match (refusal, rings.method()) {
        (Some(refusal), _) => Err(anyhow!("no samples and no counters, since {refusal}")),
        (None, Method::PerfUser) => {
            Err(anyhow!("samples and counters of user space alone, with {stacks}"))
        }
        (None, _) => Ok(format!("samples and counters, with {stacks}")),
    };
    let may_trace = capabilities(None)?.effective.contains(CapabilitySet::SYS_PTRACE);
    let agent = match setting("yama/ptrace_scope").filter(|&scope| !may_trace || scope > 2) {
        None | Some(0) => Ok("MPI calls, heap blocks and --calls".into()),
        Some(1) => Err(anyhow!(
            "MPI calls, heap blocks and --calls in a command, but not with -p: kernel.yama.ptrace_scope is 1"
        )),
        Some(scope) => Err(anyhow!(
            "no MPI calls, heap blocks or --calls: kernel.yama.ptrace_scope is {scope}"
        )),
    };
    Ok(vec![wanted("perf events", events), wanted("agent", agent)])
}

/// An error means that there is no eBPF to record with.
fn programs() -> Result<Vec<Check>> {
    let perf = needed("perf events", Ok(Sideband::new(0).map(|_| "available".into())?));
    let load = |ebpf: Arc<Ebpf>| {
        ["clock_sample", "fault_sample", "access_sample"]
            .into_iter()
            .try_for_each(|name| ebpf.programs.perf_program(name).map(drop))?;
        ebpf.programs.each_task::<ThreadRegisters>("thread_registers")?;
        Ok(ebpf)
    };
    let settings = Settings::new(&Options::default())?;
    let ebpf = Ebpf::load(&settings, Some(CounterLayout::default())).and_then(load)?;
    let uprobes = &ebpf.uprobes;
    let programs = [
        "loader_reports",
        "mpi_enter",
        "mpi_return",
        "mpi_poll_return",
        "call_enter",
        "allocator_enter",
        "allocator_return",
    ];
    let verified = programs.into_iter().try_for_each(|program| uprobes.verify(program));
    let batches = uprobes.has_multi().then(|| "uprobe_multi".into());
    Ok(vec![
        perf,
        needed("eBPF", verified.map(|()| "the kernel accepts sonde's programs".into())),
        needed("uprobes", uprobes.check_tracefs().map(|()| "available".into())),
        wanted(
            "batched probes",
            batches.context("no uprobe_multi, so detaching is slower; Linux 6.6 has it"),
        ),
    ])
}

fn counters() -> Result<String> {
    let mut forms = named::parse(Path::new(pmu::DEVICES), "instructions:u")?.forms.into_iter();
    let works = forms.any(|form| PerfEventFd::open(form, Subject::Thread(Pid(0)), None).is_ok());
    works
        .then(|| "hardware and software events".into())
        .context("software events only; a VM needs its host to pass the PMU through")
}

/// Describes the libraries behind the MPI tools on the path.
fn mpi() -> Result<String> {
    let tools = ["ompi_info", "mpichversion", "mpivars", "IMB-MPI1"].map(Into::into);
    let describe = |path: &Path| {
        let elf = Elf::open(user::open(path, None).ok()?).ok()?;
        let figures = library::lacking(&Library::recognise(&elf)?.layout(), true)
            .map_or("calls, times and bytes".into(), |lacking| {
                format!("calls and times, but no {lacking}")
            });
        Some(format!("{}: {figures}", path.display()))
    };
    let found: Vec<_> =
        predict_libraries(&tools).iter().filter_map(|path| describe(path)).collect();
    if found.is_empty() {
        bail!("no Open MPI or MPICH is on the path; sonde uses whichever the job loads");
    }
    Ok(found.join("\n"))
}
