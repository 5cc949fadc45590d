//! Sums MPI calls by site, operation and rank. docs/mpi.md defines each figure.

pub mod balance;
pub mod tables;
pub mod traffic;

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::spot::Spot;
use super::table::total;
use crate::profile::Profile;
use crate::profile::mpi::{self, Rank, Sums};

/// Some calls of one operation.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    pub sums: Sums,
    /// Measured, or for polls estimated. `None` if not one such poll was timed.
    pub time_ns: Option<u64>,
    /// A rank was probed late, or calls were lost.
    pub is_lower_bound: bool,
}

impl Figures {
    fn add(&mut self, other: &Self) {
        self.sums.add(&other.sums);
        self.time_ns = self.time_ns.into_iter().chain(other.time_ns).reduce(u64::saturating_add);
        self.is_lower_bound |= other.is_lower_bound;
    }
}

/// An operation, from one source line or from all.
pub struct Group<'a> {
    pub site: &'a mpi::Site,
    pub spot: Spot<'a>,
    pub all: Figures,
    /// By index in [`Sites::ranks`], in order. Empty for a whole operation.
    pub ranks: Vec<(usize, Figures)>,
}

pub struct Sites<'a> {
    /// In order, with their MPI time.
    pub ranks: Vec<(&'a Rank, u64)>,
    /// Most time first.
    pub sites: Vec<Group<'a>>,
    pub ops: Vec<Group<'a>>,
    pub app_ns: u64,
    pub mpi_ns: u64,
}

impl<'a> Sites<'a> {
    pub fn of(profile: &'a Profile) -> Self {
        let mut ranks: Vec<_> = profile.mpi.ranks.iter().map(|rank| (rank, 0u64)).collect();
        ranks.sort_by_key(|(rank, _)| (rank.rank.is_none(), rank.rank, rank.process));
        let mut sites = by_line(profile, &ranks);

        let mut timed_by_op = HashMap::<_, Sums>::new();
        sites
            .iter()
            .for_each(|group| timed_by_op.entry(&group.site.op).or_default().add(&group.all.sums));
        let mut ops = HashMap::new();
        for group in &mut sites {
            let others = [std::mem::take(&mut group.all).sums, timed_by_op[&group.site.op]];
            for (rank, figures) in &mut group.ranks {
                figures.time_ns = time_ns(&figures.sums, &others);
                ranks[*rank].1 = ranks[*rank].1.saturating_add(figures.time_ns.unwrap_or(0));
                group.all.add(figures);
            }
            let op = ops
                .entry(&group.site.op)
                .or_insert_with(|| Group::new(group.site, Spot::default()));
            op.all.add(&group.all);
        }
        let mut ops: Vec<_> = ops.into_values().collect();
        for groups in [&mut sites, &mut ops] {
            groups.sort_by_key(|group| {
                (
                    Reverse((group.all.time_ns, group.all.sums.calls)),
                    &group.site.op,
                    group.spot.key(),
                )
            });
        }
        let app_ns = total(ranks.iter().map(|(rank, _)| rank.app_ns));
        Self { mpi_ns: total(ranks.iter().map(|&(_, time)| time)), app_ns, ranks, sites, ops }
    }
}

pub fn notes(profile: &Profile) -> Vec<String> {
    let snapshots = Some(profile.mpi.snapshots()).filter(|&count| count > 0);
    let snapshots = snapshots.map(|count| {
        format!("MPI_Pcontrol asked for {count} reports; `sonde report --snapshot N` shows each")
    });
    let untimed = (profile.mpi.untimed && !profile.mpi.ranks.is_empty())
        .then(|| "with --entry-only, MPI calls have no times, peers or bins".into());
    snapshots.into_iter().chain(untimed).collect()
}

fn by_line<'a>(profile: &'a Profile, ranks: &[(&Rank, u64)]) -> Vec<Group<'a>> {
    let (mut groups, mut by_key) = (Vec::new(), HashMap::new());
    let mut group_of = |site: &'a mpi::Site| {
        let spots = || site.stack.iter().map(|&location| Spot::of(&profile.code, location));
        *by_key
            .entry((&site.op, spots().map(|spot| spot.key()).collect::<Vec<_>>()))
            .or_insert_with(|| {
                groups.push(Group::new(site, spots().next().unwrap_or_default()));
                groups.len() - 1
            })
    };
    let group_of: Vec<_> = profile.mpi.sites.iter().map(&mut group_of).collect();
    for (index, (rank, _)) in ranks.iter().enumerate() {
        for &(site, sums) in &rank.sites {
            let figures = Figures {
                sums,
                time_ns: None,
                is_lower_bound: rank.late || profile.mpi.incomplete,
            };
            let group = &mut groups[group_of[site.index()]];
            group.all.add(&figures);
            match group.ranks.last_mut() {
                Some((last, own)) if *last == index => own.add(&figures),
                _ => group.ranks.push((index, figures)),
            }
        }
    }
    groups.retain(|group| group.all.sums.calls > 0);
    groups
}

/// Calls that were not timed are taken to last as long as those that were: the rank's own at this
/// site, or failing that the first of `others` that has any.
fn time_ns(sums: &Sums, others: &[Sums]) -> Option<u64> {
    let untimed = sums.calls.saturating_sub(sums.timed.count);
    if untimed == 0 {
        return Some(sums.timed.sum);
    }
    let sample = [sums].into_iter().chain(others).find(|sums| sums.timed.count > 0)?.timed;
    let mean_ns = sample.sum as f64 / sample.count as f64;
    let estimate = sums.timed.sum.saturating_add((mean_ns * untimed as f64) as u64);
    // The span may end at the start of the last call.
    Some(estimate.min(sums.span_ns.saturating_add(mean_ns as u64)).max(sums.timed.sum))
}

impl<'a> Group<'a> {
    fn new(site: &'a mpi::Site, spot: Spot<'a>) -> Self {
        Self { site, spot, all: Figures::default(), ranks: Vec::new() }
    }

    /// The sample standard deviation of the ranks' times, over their mean.
    pub fn cov(&self) -> Option<f64> {
        let times = || self.ranks.iter().filter_map(|(_, figures)| Some(figures.time_ns? as f64));
        let count = times().count() as f64;
        let mean = self.all.time_ns? as f64 / count;
        let squares: f64 = times().map(|time| (time - mean).powi(2)).sum();
        Some(if count > 1.0 { (squares / (count - 1.0)).sqrt() / mean } else { 0.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::mpi::Spread;

    fn polls(calls: u64, timed: u64, sum: u64, span_ns: u64) -> Sums {
        Sums {
            calls,
            timed: Spread { count: timed, sum, ..Spread::default() },
            span_ns,
            ..Sums::default()
        }
    }

    #[test]
    fn polls_are_scaled_up_but_not_past_their_span() {
        assert_eq!(time_ns(&polls(1000, 10, 500, 1_000_000), &[]), Some(50_000));
        assert_eq!(time_ns(&polls(1000, 10, 500, 20_000), &[]), Some(20_050));
        assert_eq!(time_ns(&polls(7, 0, 0, 1_000_000), &[polls(9, 2, 60, 0)]), Some(210));
        assert_eq!(time_ns(&polls(7, 0, 0, 1_000_000), &[polls(9, 0, 0, 0)]), None);
    }

    #[test]
    fn cov_uses_the_sample_deviation() {
        let site = mpi::Site {
            op: "Wait".into(),
            volume: None,
            stack: Vec::new(),
            polls: false,
            collective: false,
        };
        let mut group = Group::new(&site, Spot::default());
        for (rank, time) in [2, 4, 6].into_iter().enumerate() {
            let figures = Figures { time_ns: Some(time), ..Figures::default() };
            group.all.add(&figures);
            group.ranks.push((rank, figures));
        }
        assert_eq!(group.cov(), Some(0.5));
    }
}
