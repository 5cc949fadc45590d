//! The options that pick some hosts, worlds, ranks, processes or threads.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use hashbrown::HashSet;

use crate::profile::worlds::WorldNumbers;
use crate::profile::{Process, Profile};

#[derive(clap::Args)]
#[command(next_help_heading = "Only a part of the job")]
pub struct Selection {
    /// These MPI worlds, as the table mpi_ranks numbers them
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = range)]
    world: Vec<RangeInclusive<u32>>,
    /// These MPI ranks of each world, such as 0,4-7
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = range)]
    rank: Vec<RangeInclusive<u32>>,
    /// The processes with these ids or names
    #[arg(long, visible_alias = "process", value_name = "LIST", value_delimiter = ',')]
    pid: Vec<String>,
    /// The threads with these ids or names
    #[arg(long, visible_alias = "thread", value_name = "LIST", value_delimiter = ',')]
    tid: Vec<String>,
    /// These hosts
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    host: Vec<String>,
}

fn range(text: &str) -> Result<RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range =
        first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).context("it is a number, or a range such as 4-7")
}

/// Tells whether a number is in any of the ranges. An option that was not given admits everything.
fn admits(ranges: &[RangeInclusive<u32>], number: Option<u32>) -> bool {
    ranges.is_empty()
        || number.is_some_and(|number| ranges.iter().any(|range| range.contains(&number)))
}

fn names(words: &[String], id: u32, name: &str) -> bool {
    words.iter().any(|word| word == name || word.trim().parse() == Ok(id))
}

impl Selection {
    /// Returns the name and the value of each option that was given.
    pub fn options(&self) -> Vec<(&'static str, String)> {
        let spell = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let [world, rank] =
            [&self.world, &self.rank].map(|all| Vec::from_iter(all.iter().map(spell)));
        let all = [
            ("world", &world),
            ("rank", &rank),
            ("pid", &self.pid),
            ("tid", &self.tid),
            ("host", &self.host),
        ];
        all.into_iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(name, list)| (name, list.join(",")))
            .collect()
    }

    /// Narrows a profile to the processes and threads that match all of the given options.
    pub fn apply(&self, profile: &mut Profile) -> Result<()> {
        let Self { world, rank, pid, tid, host } = self;
        let any_process = world.is_empty() && rank.is_empty();
        if any_process && pid.is_empty() && tid.is_empty() && host.is_empty() {
            return Ok(());
        }
        let numbers = WorldNumbers::of(profile);
        let ranks = profile.mpi.ranks.iter().filter(|own| {
            admits(world, numbers.get(own).try_into().ok()) && admits(rank, own.rank)
        });
        let ranks: HashSet<_> = ranks.map(|own| own.process).collect();
        let sampled =
            profile.threads.iter().map(|thread| (thread.process, thread.tid, &*thread.name));
        let counted = profile.counters.rows.iter().map(|(owner, _)| (owner.process, owner.tid, ""));
        let threads = sampled.chain(counted).filter(|&(_, id, name)| names(tid, id, name));
        let (owners, tids): (HashSet<_>, HashSet<_>) =
            threads.map(|(process, id, _)| (process, id)).unzip();

        let matches = |&(id, process): &(_, &Process)| {
            (any_process || ranks.contains(&id))
                && (pid.is_empty() || names(pid, process.pid, &process.name))
                && (tid.is_empty() || owners.contains(&id))
                && (host.is_empty() || host.contains(&profile.runs[process.run].host))
        };
        let processes: HashSet<_> =
            profile.processes.with_ids().filter(matches).map(|(id, _)| id).collect();
        ensure!(
            !processes.is_empty(),
            "nothing in the profile matches; the tables mpi_ranks, processes and cpu_threads list what it has"
        );
        profile.narrow(processes, (!tid.is_empty()).then_some(&tids));
        let parts = self.options().into_iter().map(|(name, list)| format!("{name} {list}"));
        profile.part = Some(Vec::from_iter(parts).join(", "));
        Ok(())
    }
}
