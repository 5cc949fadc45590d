//! Messages by size and by peer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analyze::Analysis;
use crate::analyze::columns::Col;
use crate::analyze::table::Table;
use crate::profile::communicators::Communicators;
use crate::profile::mpi::{Bin, MessageTotals};

/// The calls of all ranks in one bin.
#[derive(Clone, Copy, Default)]
struct BinSums {
    totals: MessageTotals,
    /// A rank with entry probes has calls here. Its times come from samples, which cannot be split
    /// by message size.
    lacks_times: bool,
    calls_are_estimates: bool,
}

pub fn sizes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mut bins = BTreeMap::<&Bin, BinSums>::new();
    for figures in &analysis.mpi().ranks {
        for (bin, totals) in &figures.rank.traffic.sizes {
            let sums = bins.entry(bin).or_default();
            sums.totals.add(totals);
            sums.lacks_times |= figures.rank.sampled;
            sums.calls_are_estimates |= figures.rank.in_bursts;
        }
    }
    let mut bins: Vec<_> = bins.into_iter().collect();
    bins.sort_by_key(|(_, sums)| Reverse(sums.totals.time_ns));
    let end = |start: Option<u64>| Some(start?.saturating_mul(2).saturating_sub(1));
    Table::of(bins)
        .column(Col::Op, |(bin, _)| &bin.op)
        .column(Col::Collective, |(bin, _)| bin.collective)
        .column(Col::RanksFrom, |(bin, _)| bin.ranks_from)
        .column(Col::RanksTo, move |(bin, _)| end(bin.ranks_from))
        .column(Col::BytesFrom, |(bin, _)| bin.bytes_from)
        .column(Col::BytesTo, move |(bin, _)| end(bin.bytes_from))
        .column(Col::Calls, |(_, sums)| sums.totals.calls)
        .column(Col::Bytes, |(bin, sums)| bin.bytes_from.map(|_| sums.totals.bytes))
        .column(Col::TimeNs, |(_, sums)| (!sums.lacks_times).then_some(sums.totals.time_ns))
        .column(Col::CallsEstimated, |(_, sums)| sums.calls_are_estimates)
        .build()
}

pub fn peers<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (communicators, mut pairs) = (Communicators::of(analysis.profile), Vec::new());
    for sender in &analysis.mpi().ranks {
        let mut by_peer = BTreeMap::<_, MessageTotals>::new();
        for (peer, totals) in &sender.rank.traffic.peers {
            by_peer.entry(communicators.world_rank(sender.rank, *peer)).or_default().add(totals);
        }
        pairs.extend(by_peer.into_iter().map(|(to, totals)| (sender, to, totals)));
    }
    pairs.sort_by_key(|&(from, to, totals)| {
        (Reverse((totals.bytes, totals.calls)), from.world, from.rank.rank, to)
    });
    Table::of(pairs)
        .column(Col::From, |(from, ..)| from.rank.rank)
        .column(Col::To, |(_, to, _)| to)
        .column(Col::Messages, |(.., totals)| totals.calls)
        .column(Col::Bytes, |(.., totals)| {
            (totals.unsized_calls < totals.calls).then_some(totals.bytes)
        })
        .column(Col::UnsizedCalls, |(.., totals)| totals.unsized_calls)
        .column(Col::CallsEstimated, |(from, ..)| from.rank.in_bursts)
        .column(Col::World, |(from, ..)| from.world)
        .build()
}
