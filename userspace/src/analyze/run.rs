//! Tables about the recording itself.

use std::rc::Rc;

use hashbrown::HashMap;

use super::columns::Col;
use super::overhead::Estimate;
use super::table::Table;
use super::wall::tables::{allowed_cpus, cpu_list};
use super::{Analysis, calls, counters, memory, mpi};
use crate::profile::mpi::Probes;

pub fn runs<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let profile = analysis.profile;
    let estimates: Rc<[_]> = Estimate::of_runs(profile).into();
    let shares = estimates.clone();
    Table::of(profile.runs.with_ids())
        .column(Col::Host, |(_, run)| &run.host)
        .column(Col::Kernel, |(_, run)| &run.kernel)
        .column(Col::Command, |(_, run)| run.command.join(" "))
        .column(Col::StartedS, |(_, run)| run.started_s)
        .column(Col::DurationNs, |(_, run)| run.duration_ns)
        .column(Col::Partial, |(_, run)| run.partial)
        .column(Col::OverheadNs, move |(id, _)| Some(estimates[id.index()]?.time_ns))
        .column(Col::OverheadPercent, move |(id, _)| shares[id.index()]?.percent)
        .column(Col::Failed, |(_, run)| run.failed)
        .column(Col::Job, |(_, run)| run.job_id())
        .column(Col::Method, |(_, run)| run.method.name())
        .build()
}

pub fn processes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let shown = analysis.profile.processes.with_ids().filter(|&(id, _)| analysis.profile.shows(id));
    let ranks = analysis.profile.mpi.ranks.iter();
    let probes: HashMap<_, _> = ranks.map(|rank| (rank.process, rank.probes)).collect();
    let allowed = allowed_cpus(analysis.profile);
    let table = Table::of(shown)
        .column(Col::Host, |(_, process)| &analysis.profile.runs[process.run].host)
        .column(Col::Pid, |(_, process)| process.pid)
        .column(Col::Name, |(_, process)| &process.name)
        .column(Col::Probes, move |(id, _)| {
            probes.get(&id).map(|probes| match probes {
                Probes::Agent => "agent",
                Probes::Kernel => "kernel",
            })
        })
        .column(Col::AllowedCpus, move |(id, _)| allowed.get(&id).map(cpu_list));
    memory::heap::resident(table, analysis.profile, |(id, _)| id).build()
}

pub fn losses<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    Table::of(&analysis.profile.losses)
        .column(Col::Cause, |loss| loss.cause.text())
        .column(Col::Count, |loss| loss.count)
        .build()
}

pub fn notes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let notes = [
        analysis.profile.notes.clone(),
        calls::notes(analysis.profile),
        mpi::notes(analysis),
        counters::notes(analysis.profile),
    ]
    .concat();
    Table::of(0..notes.len()).column(Col::Text, move |row| notes[row].clone()).build()
}
