//! `sonde doctor`: tries what a recording would do.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nix::unistd::Uid;
use sonde_common::mpi::frames::ThreadRegisters;
use sonde_common::task::Pid;

use crate::collect::memory::hardware;
use crate::collect::mpi::library::{self, Library};
use crate::collect::options::Options;
use crate::collect::settings::Settings;
use crate::collect::sources::ebpf::{CounterLayout, Ebpf};
use crate::kernel::numa::{self, Topology};
use crate::kernel::perf::sideband::Sideband;
use crate::kernel::perf::{PerfEventFd, Subject, named};
use crate::kernel::pmu;
use crate::kernel::system::kernel_release;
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
pub async fn run() -> Result<u8> {
    let mut checks = vec![needed("privileges", privileges())];
    if Uid::effective().is_root() {
        checks.extend(kernel()?);
    } else {
        let text = "not tried without root; run `sudo sonde doctor`".into();
        checks.push(Check { verdict: Verdict::Limited, subject: "eBPF", text });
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

fn privileges() -> Result<String> {
    if Uid::effective().is_root() {
        return Ok("running as root".into());
    }
    which::which("sudo").ok().context("not root, and there is no sudo; run sonde as root")?;
    Ok("`sonde record` will ask sudo to start its collector".into())
}

fn kernel() -> Result<Vec<Check>> {
    let perf = needed("perf events", Sideband::new(0).map(|_| "available".into()));
    let load = |ebpf: Arc<Ebpf>| {
        ["clock_sample", "fault_sample", "access_sample"]
            .into_iter()
            .try_for_each(|name| ebpf.programs.perf_program(name).map(drop))?;
        ebpf.programs.each_task::<ThreadRegisters>("thread_registers")?;
        Ok(ebpf)
    };
    let ebpf =
        match Ebpf::load(&Settings::new(&Options::default())?, Some(CounterLayout::default()))
            .and_then(load)
        {
            Ok(ebpf) => ebpf,
            Err(error) => return Ok(vec![perf, needed("eBPF", Err(error))]),
        };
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
