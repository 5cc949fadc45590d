//! Findings about threads that wait: for I/O, locks, time, a CPU, or each other in OpenMP.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::{Finding, RunScale, with_noun};
use crate::analyze::Analysis;
use crate::analyze::amount::time;
use crate::analyze::program_line::program_line;
use crate::analyze::table::total;
use crate::analyze::wall::tables::{WaitingLine, allowed_cpus, cpu_list, waiting_lines};
use crate::analyze::wall::{Part, TimedThread, openmp};
use crate::profile::waits::WaitKind;
use crate::profile::{Id, Process};

/// How long the working threads have lost to one cause.
struct Delay {
    /// The run might be shorter by this much.
    saving_ns: f64,
    lost_ns: u64,
    /// This sentence has the figures behind the saving. It lacks its end, which names the cause.
    evidence: String,
    /// In an MPI job, this is the process of the rank that has lost most.
    process: Option<Id<Process>>,
}

/// Ranks keep step, so the one that loses most sets the pace. Other threads are taken to share their
/// work, so their mean counts.
fn delay<'a>(
    analysis: &'a Analysis<'a>,
    scale: RunScale,
    lost_ns: impl Fn(&TimedThread) -> u64,
) -> Option<Delay> {
    let (profile, ranks) = (analysis.profile, analysis.ranks_by_process());
    let mut groups = BTreeMap::<_, (u64, u64, usize)>::new();
    for own in analysis.wall().working() {
        let process = Some(profile.threads[own.id].process).filter(|id| ranks.contains_key(id));
        let (lost, wall, threads) = groups.entry(process).or_default();
        (*lost, *wall) = (total([*lost, lost_ns(own)]), total([*wall, own.split.wall_ns()]));
        *threads += 1;
    }
    // A rank's threads also live before and after its app time.
    let longest_ns = analysis.wall().working().map(|own| own.split.wall_ns()).max()? as f64;
    let saving = |&(lost_ns, wall_ns, _): &(u64, u64, usize)| {
        lost_ns as f64 / (wall_ns as f64 / longest_ns.max(scale.wall_ns)).max(1.0)
    };
    let (&process, sums) = groups.iter().max_by(|a, b| saving(a.1).total_cmp(&saving(b.1)))?;
    let &(lost_ns, wall_ns, threads) = sums;
    let who = match (process.map(|id| ranks[&id].1), threads) {
        (Some(rank), 1) => format!("Rank {rank} spends"),
        (Some(rank), _) => format!("The {} of rank {rank} spend", with_noun(threads, "thread")),
        (None, 1) => "The working thread spends".into(),
        (None, _) => format!("The {} spend", with_noun(threads, "working thread")),
    };
    let evidence = format!("{who} {} of {}", time(lost_ns as f64), time(wall_ns as f64));
    Some(Delay { saving_ns: scale.if_significant(saving(sums))?, lost_ns, evidence, process })
}

/// Finds the delay from one part of the wall time, and the line that has most of it.
fn blocked<'a>(
    analysis: &'a Analysis<'a>,
    scale: RunScale,
    (part, kind): (Part, WaitKind),
) -> Option<(Delay, WaitingLine<'a>)> {
    let delay = delay(analysis, scale, |own| own.split[part].saturating_sub(own.joining[part]))?;
    let is_delayed = |own: &TimedThread| {
        let process = analysis.profile.threads[own.id].process;
        own.is_working && delay.process.is_none_or(|late| late == process)
    };
    let line = waiting_lines(analysis, is_delayed)
        .into_iter()
        .find(|line| line.kind == kind && !line.is_join)?;
    Some((delay, line))
}

fn at_line<'a>(
    (delay, line): (Delay, WaitingLine<'a>),
    [kind, title, cause, advice]: [&'static str; 4],
) -> Finding<'a> {
    // A line's time includes what sonde has added to its context switches.
    let here_ns = line.time_ns.min(delay.lost_ns) as f64;
    let here = line.source_line.module.map(|_| format!(", {} of it here", time(here_ns)));
    Finding {
        kind,
        title: title.into(),
        evidence: format!("{} {cause}{}.", delay.evidence, here.unwrap_or_default()),
        advice,
        saving_ns: Some(delay.saving_ns),
        source_line: line.source_line,
    }
}

pub fn io<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let found = blocked(analysis, scale, (Part::Io, WaitKind::Io))?;
    let (cause, advice) = match found.1.running_ns > found.1.time_ns / 2 {
        true => (
            "in system calls for I/O, mostly on a CPU",
            "Read and write in larger pieces, through a buffer; or move less data.",
        ),
        false => (
            "waiting for I/O",
            "Sync and write less often, use a faster device, or overlap the I/O with work.",
        ),
    };
    Some(at_line(found, ["io", "Time goes to I/O", cause, advice]))
}

pub fn lock<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let found = blocked(analysis, scale, (Part::Lock, WaitKind::Lock))?;
    let cause = "waiting for a lock, a condition or another thread";
    let advice = "Do less while the lock is held, or give each thread data of its own.";
    Some(at_line(found, ["lock", "Threads wait for each other", cause, advice]))
}

pub fn sleep<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let found = blocked(analysis, scale, (Part::Sleep, WaitKind::Sleep))?;
    let advice = "Wait for the event itself, rather than for a fixed time.";
    Some(at_line(found, ["sleep", "Time spent sleeping", "asleep", advice]))
}

pub fn starved<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let scale = RunScale { own_ns: scale.wall_ns, ..scale };
    let delay = delay(analysis, scale, |own| own.totals.behind_others_ns)?;
    Some(Finding {
        kind: "starved",
        title: "Other programs took the job's CPUs".into(),
        evidence: format!("{} ready to run, while another program had the CPU.", delay.evidence),
        advice: "Ask for CPUs of your own, or see what else runs on them; the program is not at fault.",
        saving_ns: Some(delay.saving_ns),
        source_line: Default::default(),
    })
}

/// Reports the processes that have more working threads than allowed CPUs, where the job as a whole
/// may use more.
pub fn binding<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let (profile, allowed) = (analysis.profile, allowed_cpus(analysis.profile));
    let mut threads = HashMap::<_, usize>::new();
    for own in analysis.wall().working() {
        *threads.entry(profile.threads[own.id].process).or_default() += 1;
    }
    let is_bound = |process: &Id<Process>| {
        let host_cpus = profile.runs[profile.processes[*process].run].cpus as usize;
        allowed[process].len() < threads[process].min(host_cpus)
    };
    let queued_ns = |own: &TimedThread| {
        let is_bound = is_bound(&profile.threads[own.id].process);
        if is_bound { own.totals.behind_target_ns } else { 0 }
    };
    let delay = delay(analysis, scale, queued_ns)?;
    let worst = analysis.wall().working().max_by_key(|own| queued_ns(own))?;
    let process = profile.threads[worst.id].process;
    Some(Finding {
        kind: "binding",
        title: "More threads than allowed CPUs".into(),
        evidence: format!(
            "{} has {}, but may run only on CPU {}. {} waiting for each other's turns.",
            profile.processes[process].name,
            with_noun(threads[&process], "working thread"),
            cpu_list(&allowed[&process]),
            delay.evidence
        ),
        advice: "Give each process a CPU for each thread: mpirun --map-by slot:PE=N or --bind-to none, or srun -c N.",
        saving_ns: Some(delay.saving_ns),
        source_line: Default::default(),
    })
}

/// Teams of different ranks work side by side. Without ranks, they are taken to follow each other.
fn teams_at_once(analysis: &Analysis) -> f64 {
    let (teams, ranks) = (openmp::teams(analysis), analysis.profile.mpi.ranks.iter());
    ranks.filter(|rank| teams.contains_key(&rank.process)).count().max(1) as f64
}

pub fn openmp_imbalance<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let regions = openmp::regions(analysis).into_iter();
    let region = regions.max_by_key(|region| region.most_ns.saturating_sub(region.mean_ns))?;
    let [most_ns, mean_ns] =
        [region.most_ns, region.mean_ns].map(|ns| ns as f64 / teams_at_once(analysis));
    // Threads that take turns on a CPU may get uneven shares of the work, and still none waits.
    let waited_ns = delay(analysis, scale, |own| own.split[Part::Openmp])?.saving_ns;
    Some(Finding {
        kind: "openmp_imbalance",
        title: "OpenMP threads have uneven work".into(),
        evidence: format!(
            "In this region the busiest thread works for {}, and the mean thread for {}.",
            time(most_ns),
            time(mean_ns)
        ),
        advice: "Share the region's work more evenly, as with schedule(dynamic) or tasks.",
        saving_ns: Some(scale.if_significant((most_ns - mean_ns).min(waited_ns))?),
        source_line: region.source_line,
    })
}

pub fn serial<'a>(analysis: &'a Analysis<'a>, scale: RunScale) -> Option<Finding<'a>> {
    let (samples, teams) = (openmp::serial_samples(analysis), teams_at_once(analysis));
    let serial_ns = total(samples.iter().map(|&(_, time_ns, _)| time_ns)) as f64 / teams;
    let idle = |&(_, time_ns, size): &(_, u64, usize)| time_ns as f64 * (1.0 - 1.0 / size as f64);
    let &(busiest, _, size) = samples.iter().max_by_key(|&&(_, time_ns, _)| time_ns)?;
    Some(Finding {
        kind: "serial",
        title: "Much work outside OpenMP's regions".into(),
        evidence: format!(
            "For {}, or {:.0}% of the run, only one of {} has work.",
            time(serial_ns),
            100.0 * (serial_ns / scale.wall_ns).min(1.0),
            with_noun(size, "thread")
        ),
        advice: "Make this code parallel too, or run more ranks with fewer threads each.",
        saving_ns: Some(scale.if_significant(samples.iter().map(idle).sum::<f64>() / teams)?),
        source_line: program_line(analysis.profile, busiest.stack).unwrap_or_default(),
    })
}
