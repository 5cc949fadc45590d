//! The job that a launcher spread over hosts, and which parts of it a profile lacks.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use super::Profile;
use super::worlds::WorldNumbers;

/// This limit is above the size of any cluster, and low enough to expand a list of hosts in memory.
const MAX_NODES: usize = 1 << 20;
const MAX_NODE_NAME: usize = 255;
const MAX_BRACKETS: usize = 8;

/// A message spells out this many items of a list.
const SHOWN: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// The id is the same on all hosts of the job.
    pub id: String,
    /// The launcher started this many ranks.
    pub size: Option<u32>,
    /// These are the job's hosts, as Slurm lists them: `a[01-03,7],b`.
    pub nodes: Option<String>,
    /// This host has this name in `nodes`.
    pub node: Option<String>,
}

/// Returns sentences that name the hosts and the ranks that the profile lacks.
pub fn gaps(profile: &Profile) -> Vec<String> {
    let jobs = || profile.runs.iter().filter_map(|run| run.job.as_ref());
    let here: HashSet<_> = jobs().filter_map(|job| job.node.as_ref()).collect();
    let listed = jobs().find_map(|job| job.nodes.as_deref()).and_then(expand).unwrap_or_default();
    let hosts: Vec<_> = listed.iter().filter(|node| !here.contains(node)).cloned().collect();
    let hosts = (!hosts.is_empty()).then(|| {
        format!("{} of the job's {} hosts: {}", hosts.len(), listed.len(), some_of(&hosts))
    });

    let started = profile.runs.iter().flat_map(|run| run.ranks.iter().copied());
    let launched = absent(started.collect(), jobs().filter_map(|job| job.size).max(), "the job");
    let ranks = launched.map_or_else(|| absent_from_worlds(profile), |ranks| vec![ranks]);
    hosts.into_iter().chain(ranks).map(|what| format!("the figures are missing {what}")).collect()
}

fn absent_from_worlds(profile: &Profile) -> Vec<String> {
    let numbers = WorldNumbers::of(profile);
    let mut worlds = BTreeMap::<_, (BTreeSet<_>, Option<u32>)>::new();
    for rank in &profile.mpi.ranks {
        let (present, size) = worlds.entry(numbers.get(rank)).or_default();
        present.extend(rank.rank);
        *size = rank.world_size.max(*size);
    }
    let is_alone = worlds.len() == 1;
    let mut gaps = worlds.into_iter().filter_map(|(number, (present, size))| {
        let owner = if is_alone { "the job".into() } else { format!("world {number}") };
        absent(present, size, &owner)
    });
    let mut shown: Vec<_> = gaps.by_ref().take(SHOWN).collect();
    let rest = gaps.count();
    shown.extend((rest > 0).then(|| format!("ranks in {rest} more of the worlds")));
    shown
}

fn absent(present: BTreeSet<u32>, size: Option<u32>, owner: &str) -> Option<String> {
    let (size, mut next, mut ranges) = (size?, 0, Vec::new());
    for &rank in present.range(..size).chain([&size]) {
        match rank - next {
            0 => {}
            1 => ranges.push(next.to_string()),
            _ => ranges.push(format!("{next}-{}", rank - 1)),
        }
        next = rank.saturating_add(1);
    }
    let count = size as usize - present.range(..size).count();
    (count > 0).then(|| format!("{count} of {owner}'s {size} ranks: {}", some_of(&ranges)))
}

/// Joins the first few names for a message, and counts the rest.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(SHOWN).map(AsRef::as_ref).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// Expands a Slurm host list into its names. It returns `None` if the list is malformed or too
/// long.
fn expand(list: &str) -> Option<Vec<String>> {
    let (mut nodes, mut in_brackets) = (Vec::new(), false);
    let ends_pattern = |letter| {
        in_brackets = letter == '[' || in_brackets && letter != ']';
        letter == ',' && !in_brackets
    };
    for pattern in list.split(ends_pattern) {
        if pattern.matches(']').count() > MAX_BRACKETS || nodes.len() >= MAX_NODES {
            return None;
        }
        let mut names = vec![String::new()];
        for piece in pattern.split_inclusive(']') {
            let (text, ranges) = piece.split_once('[').unwrap_or((piece, ""));
            let ends = match ranges {
                "" => vec![String::new()],
                _ => numbers(ranges.strip_suffix(']')?)?,
            };
            let longest = |names: &[String]| names.iter().map(String::len).max().unwrap_or(0);
            if nodes.len() + names.len() * ends.len() > MAX_NODES
                || longest(&names) + text.len() + longest(&ends) > MAX_NODE_NAME
            {
                return None;
            }
            let longer = |name| ends.iter().map(move |end| format!("{name}{text}{end}"));
            names = names.into_iter().flat_map(longer).collect();
        }
        nodes.append(&mut names);
    }
    Some(nodes)
}

fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut all = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = Some(first.len()).filter(|&width| width <= MAX_NODE_NAME)?;
        let each = (first.parse::<u64>().ok()?..=last.parse().ok()?).take(MAX_NODES + 1);
        all.extend(each.map(|number| format!("{number:0width$}")));
        if all.len() > MAX_NODES {
            return None;
        }
    }
    Some(all).filter(|all| !all.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn node_lists_have_ranges_padding_and_several_brackets() {
        let names = |list| expand(list).map(|names| names.join(" "));
        assert_eq!(names("a[08-10,3],b").unwrap(), "a08 a09 a10 a3 b");
        assert_eq!(names("r[1-2]n[1-2]-ib").unwrap(), "r1n1-ib r1n2-ib r2n1-ib r2n2-ib");
        assert_eq!(names("a[1-"), None);
        assert_eq!(names("a[1-2000][1-2000]"), None);
    }

    #[test]
    fn absent_ranks_come_as_ranges() {
        let text = absent([1, 2, 6, 99].into(), Some(9), "the job").unwrap();
        assert_eq!(text, "6 of the job's 9 ranks: 0, 3-5, 7-8");
        assert_eq!(absent([0, 1].into(), Some(2), "the job"), None);
        assert!(absent([].into(), Some(u32::MAX), "the job").is_some());
    }
}
