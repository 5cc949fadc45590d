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
    tally: MessageTotals,
    /// A rank with entry probes has calls here, and samples do not tell their sizes.
    lacks_times: bool,
    calls_are_estimates: bool,
}

pub fn sizes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mut bins = BTreeMap::<&Bin, BinSums>::new();
    for own in &analysis.mpi().ranks {
        for (bin, tally) in &own.rank.traffic.sizes {
            let sums = bins.entry(bin).or_default();
            sums.tally.add(tally);
            sums.lacks_times |= own.rank.sampled;
            sums.calls_are_estimates |= own.rank.in_bursts;
        }
    }
    let mut bins: Vec<_> = bins.into_iter().collect();
    bins.sort_by_key(|(_, sums)| Reverse(sums.tally.time_ns));
    let end = |start: Option<u64>| Some(start?.saturating_mul(2).saturating_sub(1));
    Table::of(bins)
        .column(Col::Op, |(bin, _)| &bin.op)
        .column(Col::Collective, |(bin, _)| bin.collective)
        .column(Col::RanksFrom, |(bin, _)| bin.ranks_from)
        .column(Col::RanksTo, move |(bin, _)| end(bin.ranks_from))
        .column(Col::BytesFrom, |(bin, _)| bin.bytes_from)
        .column(Col::BytesTo, move |(bin, _)| end(bin.bytes_from))
        .column(Col::Calls, |(_, sums)| sums.tally.calls)
        .column(Col::Bytes, |(bin, sums)| bin.bytes_from.map(|_| sums.tally.bytes))
        .column(Col::TimeNs, |(_, sums)| (!sums.lacks_times).then_some(sums.tally.time_ns))
        .column(Col::CallsEstimated, |(_, sums)| sums.calls_are_estimates)
        .build()
}

pub fn peers<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (communicators, mut pairs) = (Communicators::of(analysis.profile), Vec::new());
    for sender in &analysis.mpi().ranks {
        let mut own = BTreeMap::<_, MessageTotals>::new();
        for (peer, tally) in &sender.rank.traffic.peers {
            own.entry(communicators.world_rank(sender.rank, *peer)).or_default().add(tally);
        }
        pairs.extend(own.into_iter().map(|(to, tally)| (sender, to, tally)));
    }
    pairs.sort_by_key(|&(from, to, tally)| {
        (Reverse((tally.bytes, tally.calls)), from.world, from.rank.rank, to)
    });
    Table::of(pairs)
        .column(Col::From, |(from, ..)| from.rank.rank)
        .column(Col::To, |(_, to, _)| to)
        .column(Col::Messages, |(.., tally)| tally.calls)
        .column(Col::Bytes, |(.., tally)| {
            (tally.unsized_calls < tally.calls).then_some(tally.bytes)
        })
        .column(Col::UnsizedCalls, |(.., tally)| tally.unsized_calls)
        .column(Col::CallsEstimated, |(from, ..)| from.rank.in_bursts)
        .column(Col::World, |(from, ..)| from.world)
        .build()
}
