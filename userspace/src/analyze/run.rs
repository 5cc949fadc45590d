//! Tables about the recording itself.

use hashbrown::HashMap;

use super::columns::Col;
use super::table::{Table, percent, total};
use super::wall::tables::{allowed_cpus, cpu_list};
use super::{Analysis, calls, mpi};
use crate::profile::mpi::Probes;
use crate::profile::{Overhead, Profile, Run};

pub fn cost_ns(overhead: &Overhead) -> u64 {
    overhead.hits.saturating_mul(overhead.each_ns)
}

/// Returns for each run the time that sonde's overhead is a share of: the sum over its ranks or
/// threads, or else its duration. It returns `None` if the report shows only a part of the job.
pub fn busy_ns(profile: &Profile) -> Option<Vec<u64>> {
    let mut sums = vec![[0u64; 2]; profile.runs.len()];
    let ranks = profile.mpi.ranks.iter().map(|rank| (rank.process, 0, rank.app_ns));
    let samples = profile.cpu.samples.iter().map(|(sample, count)| {
        (profile.threads[sample.thread].process, 1, count.saturating_mul(profile.cpu.period_ns))
    });
    for (process, kind, time_ns) in ranks.chain(samples) {
        let sum = &mut sums[profile.processes[process].run.index()][kind];
        *sum = sum.saturating_add(time_ns);
    }
    let longest =
        |(run, [app_ns, cpu_ns]): (&Run, [u64; 2])| run.duration_ns.max(app_ns).max(cpu_ns);
    profile.only.is_none().then(|| profile.runs.iter().zip(sums).map(longest).collect())
}

pub fn runs<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    // The cost of probes is measured when the recording ends, so a partial profile lacks it.
    let overhead_ns = |run: &Run| (!run.partial).then(|| total(run.overhead.iter().map(cost_ns)));
    let busy_ns = busy_ns(profile);
    Table::of(profile.runs.with_ids())
        .column(Col::Host, |(_, run)| &run.host)
        .column(Col::Kernel, |(_, run)| &run.kernel)
        .column(Col::Command, |(_, run)| run.command.join(" "))
        .column(Col::StartedS, |(_, run)| run.started_s)
        .column(Col::DurationNs, |(_, run)| run.duration_ns)
        .column(Col::Partial, |(_, run)| run.partial)
        .column(Col::OverheadNs, move |(_, run)| overhead_ns(run))
        .column(Col::OverheadPercent, move |(id, run)| {
            percent(overhead_ns(run)?, busy_ns.as_ref()?[id.index()])
        })
        .column(Col::Failed, |(_, run)| run.failed)
        .column(Col::Job, |(_, run)| run.job_id())
        .build()
}

pub fn overhead<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let runs = analysis.profile.runs.iter();
    Table::of(runs.flat_map(|run| run.overhead.iter().map(move |overhead| (run, overhead))))
        .column(Col::Host, |(run, _)| &run.host)
        .column(Col::Source, |(_, overhead)| overhead.source.text())
        .column(Col::Hits, |(_, overhead)| overhead.hits)
        .column(Col::EachNs, |(_, overhead)| overhead.each_ns)
        .column(Col::TimeNs, |(_, overhead)| cost_ns(overhead))
        .build()
}

pub fn processes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let shown = analysis.profile.processes.with_ids().filter(|&(id, _)| analysis.profile.shows(id));
    let ranks = analysis.profile.mpi.ranks.iter();
    let probes: HashMap<_, _> = ranks.map(|rank| (rank.process, rank.probes)).collect();
    let allowed = allowed_cpus(analysis.profile);
    Table::of(shown)
        .column(Col::Host, |(_, process)| &analysis.profile.runs[process.run].host)
        .column(Col::Pid, |(_, process)| process.pid)
        .column(Col::Name, |(_, process)| &process.name)
        .column(Col::Probes, move |(id, _)| {
            probes.get(&id).map(|probes| match probes {
                Probes::Agent => "agent",
                Probes::Kernel => "kernel",
            })
        })
        .column(Col::AllowedCpus, move |(id, _)| allowed.get(&id).map(cpu_list))
        .build()
}

pub fn losses<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    Table::of(&analysis.profile.losses)
        .column(Col::Cause, |loss| loss.cause.text())
        .column(Col::Count, |loss| loss.count)
        .build()
}

pub fn notes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let notes =
        [analysis.profile.notes.clone(), calls::notes(analysis.profile), mpi::notes(analysis)]
            .concat();
    Table::of(0..notes.len()).column(Col::Text, move |row| notes[row].clone()).build()
}
