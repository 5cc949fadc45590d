//! Findings about MPI.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Finding, Scale, counted};
use crate::analyze::amount::{bytes, count, time};
use crate::analyze::mpi::Group;
use crate::analyze::mpi::balance::{Balance, latecomers};
use crate::analyze::spot::Spot;
use crate::analyze::table::{percent, total};
use crate::analyze::{Analysis, counters};
use crate::profile::mpi::Volume;

/// A call of this length is stuck however long the run was.
const LONG_WAIT_NS: u64 = 60_000_000_000;
const SHORT_WAIT_NS: u64 = 500_000_000;

/// For each rank that makes them.
const MANY_CALLS: u64 = 10_000;
const TINY_BYTES: u64 = 256;
/// What a tiny message takes beyond this is waiting for its peer, which fewer messages do not cure.
const LATENCY_NS: u64 = 20_000;

const MUCH_MPI_SHARE: f64 = 0.4;
const MUCH_MPI_NS: f64 = 1e9;

fn name(rank: Option<u32>) -> String {
    rank.map_or("an unknown rank".into(), |rank| format!("rank {rank}"))
}

pub fn stuck<'a>(analysis: &'a Analysis<'a>, _: Scale) -> Option<Finding<'a>> {
    let (profile, mut places, mut waiting) = (analysis.profile, BTreeMap::new(), 0);
    for &(rank, _) in &analysis.mpi().ranks {
        let enough_ns = (rank.app_ns / 4).clamp(SHORT_WAIT_NS, LONG_WAIT_NS);
        let long = rank.in_flight.iter().filter(|call| call.waited_ns >= enough_ns);
        let Some(call) = long.max_by_key(|call| call.waited_ns) else { continue };
        let site = &profile.mpi.sites[call.site];
        let spot = site.stack.first().map(|&at| Spot::of(&profile.code, at)).unwrap_or_default();
        let (.., ranks, waited_ns) =
            places.entry((&site.op, spot.key())).or_insert((&site.op, spot, rank.rank, 0, 0));
        (*ranks, *waited_ns, waiting) = (*ranks + 1, call.waited_ns.max(*waited_ns), waiting + 1);
    }
    // The odd ones out are the likeliest cause.
    let mut places: Vec<_> = places.into_values().collect();
    places.sort_by_key(|&(_, _, first, ranks, _)| (ranks, first));
    let describe = |&(op, spot, first, ranks, _): &(&String, Spot, _, usize, _)| {
        let who = if ranks == 1 { name(first) } else { counted(ranks, "rank") };
        format!("{who} in {op} at {}", spot.brief())
    };
    let longest_ns = places.iter().map(|&(.., waited_ns)| waited_ns).max()? as f64;
    let mut parts: Vec<_> = places.iter().take(3).map(describe).collect();
    parts.extend(
        places
            .get(3..)
            .filter(|rest| !rest.is_empty())
            .map(|rest| format!("others in {}", counted(rest.len(), "place"))),
    );
    let free = analysis.mpi().ranks.len() - waiting;
    parts.extend((free > 0).then(|| format!("{} in no such call", counted(free, "rank"))));
    Some(Finding {
        kind: "stuck",
        title: "Ranks stuck in a call".into(),
        evidence: format!("After {} there was still {}.", time(longest_ns), parts.join("; ")),
        advice: "Look for the matching call that the other ranks never made.",
        stake_ns: Some(longest_ns),
        spot: places[0].1,
    })
}

pub fn imbalance<'a>(analysis: &'a Analysis<'a>, scale: Scale) -> Option<Finding<'a>> {
    let (mpi, balance) = (analysis.mpi(), Balance::of(analysis.mpi())?);
    let (waits, ranks) = (latecomers(mpi), mpi.ranks.len() as f64);
    // Ranks that are late by turns have even totals. Ranks that wait in no call lose nothing that shows.
    let uneven_ns =
        (balance.most_ns.saturating_sub(balance.mean_ns) as f64).min(mpi.mpi_ns as f64 / ranks);
    let worst = waits.first().filter(|wait| wait.waited_ns as f64 / ranks >= uneven_ns / 4.0);
    let stake_ns = scale
        .if_it_matters(uneven_ns.max(worst.map_or(0.0, |wait| wait.waited_ns as f64 / ranks)))?;
    let mut evidence = format!(
        "Outside MPI, {} works for {} and the mean rank for {}.",
        name(balance.busiest),
        time(balance.most_ns as f64),
        time(balance.mean_ns as f64)
    );
    if let Some(wait) = worst {
        let (each, late) = (
            wait.waited_ns as f64 / (wait.group.ranks.len() - 1) as f64,
            mpi.ranks[wait.late].0.rank,
        );
        evidence += &format!(
            " In this {} the others wait {} each for {}.",
            wait.group.site.op,
            time(each),
            name(late)
        );
    }
    Some(Finding {
        kind: "imbalance",
        title: "Load imbalance".into(),
        evidence,
        advice: "Share the work before this call more evenly; `sonde report --rank N` shows what a rank does.",
        stake_ns: Some(stake_ns),
        spot: worst.map(|wait| wait.group).or(mpi.sites.first())?.spot,
    })
}

fn is_frequent(group: &Group) -> bool {
    group.all.sums.calls / group.ranks.len().max(1) as u64 >= MANY_CALLS
}

pub fn polling<'a>(analysis: &'a Analysis<'a>, scale: Scale) -> Option<Finding<'a>> {
    let mpi = analysis.mpi();
    let polls = || mpi.sites.iter().filter(|group| group.site.polls && is_frequent(group));
    let (time_ns, top) =
        (total(polls().filter_map(|group| group.all.time_ns)) as f64, polls().next()?);
    Some(Finding {
        kind: "polling",
        title: "Time spent polling".into(),
        evidence: format!(
            "{} polls take about {} over all ranks; {} of them are this {}.",
            count(total(polls().map(|group| group.all.sums.calls))),
            time(time_ns),
            count(top.all.sums.calls),
            top.site.op
        ),
        advice: "Do more work between polls, or block in MPI_Wait or MPI_Probe when there is none.",
        stake_ns: Some(scale.if_it_matters(time_ns / mpi.ranks.len() as f64)?),
        spot: top.spot,
    })
}

pub fn tiny_messages<'a>(analysis: &'a Analysis<'a>, scale: Scale) -> Option<Finding<'a>> {
    let mpi = analysis.mpi();
    let mean_bytes =
        |group: &Group| group.all.sums.sized.sum.checked_div(group.all.sums.sized.count);
    let is_tiny = |group: &&Group| {
        matches!(group.site.volume, Some(Volume::Sent | Volume::Rma))
            && is_frequent(group)
            && mean_bytes(group).is_some_and(|bytes| bytes <= TINY_BYTES)
    };
    let cost_ns = |group: &Group| {
        group.all.time_ns.unwrap_or(0).min(group.all.sums.calls.saturating_mul(LATENCY_NS))
    };
    let top = mpi.sites.iter().filter(is_tiny).min_by_key(|group| Reverse(cost_ns(group)))?;
    let time_ns = total(mpi.sites.iter().filter(is_tiny).map(cost_ns)) as f64;
    // A message costs its receiver about as much again, in a call that has no size.
    let ends = if top.site.collective || top.site.op.starts_with("Sendrecv") { 1.0 } else { 2.0 };
    Some(Finding {
        kind: "tiny_messages",
        title: "Many tiny messages".into(),
        evidence: format!(
            "This {} is called {} times, with {} on average, for {} over all ranks.",
            top.site.op,
            count(top.all.sums.calls),
            bytes(mean_bytes(top)? as f64),
            time(top.all.time_ns? as f64)
        ),
        advice: "Pack the values into fewer, larger messages.",
        stake_ns: Some(
            scale
                .if_it_matters((ends * time_ns).min(mpi.mpi_ns as f64) / mpi.ranks.len() as f64)?,
        ),
        spot: top.spot,
    })
}

/// For a job that spends much time in MPI, whatever the reason.
pub fn communication<'a>(analysis: &'a Analysis<'a>, scale: Scale) -> Option<Finding<'a>> {
    let mpi = analysis.mpi();
    let (top, each_ns) = (mpi.sites.first()?, mpi.mpi_ns as f64 / mpi.ranks.len() as f64);
    let share = mpi.mpi_ns as f64 / mpi.app_ns.max(1) as f64;
    if share < MUCH_MPI_SHARE || each_ns < MUCH_MPI_NS {
        return None;
    }
    // Ranks spin while they wait, so one that is off its CPU has had it taken.
    let on_cpu = counters::cpu_ns(analysis.profile).map(|cpu_ns| cpu_ns / mpi.app_ns as f64);
    let starved = on_cpu.filter(|&on_cpu| on_cpu < 0.75);
    let mut evidence = format!(
        "Ranks spend {:.0}% of their time in MPI, and {:.0}% of that in this {}.",
        100.0 * share.min(1.0),
        percent(top.all.time_ns?, mpi.mpi_ns)?,
        top.site.op
    );
    evidence.extend(
        starved
            .map(|on_cpu| format!(" They are on a CPU only {:.0}% of the time.", 100.0 * on_cpu)),
    );
    Some(Finding {
        kind: "communication",
        title: "Much time in MPI".into(),
        evidence,
        advice: match (starved, top.site.volume) {
            (_, Some(Volume::Io)) => {
                "Write less often or in larger pieces, and use the collective forms."
            }
            (Some(_), _) => {
                "See what else runs on their CPUs, or what they sleep for: one late rank stalls its peers."
            }
            _ => {
                "Overlap it with work, by non-blocking calls; or give each rank more work, by using fewer."
            }
        },
        stake_ns: Some(scale.if_it_matters(each_ns)?),
        spot: top.spot,
    })
}
