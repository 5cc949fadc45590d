//! Messages by size and by peer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analyze::Analysis;
use crate::analyze::table::Table;
use crate::analyze::table::Unit::*;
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
        .plain("op", |(bin, _)| &bin.op)
        .plain("collective", |(bin, _)| bin.collective)
        .with("ranks_from", Count, |(bin, _)| bin.ranks_from)
        .with("ranks_to", Count, move |(bin, _)| end(bin.ranks_from))
        .with("bytes_from", Bytes, |(bin, _)| bin.bytes_from)
        .with("bytes_to", Bytes, move |(bin, _)| end(bin.bytes_from))
        .with("calls", Count, |(_, sums)| sums.tally.calls)
        .with("bytes", Bytes, |(bin, sums)| bin.bytes_from.map(|_| sums.tally.bytes))
        .with("time_ns", Nanoseconds, |(_, sums)| (!sums.lacks_times).then_some(sums.tally.time_ns))
        .plain("calls_estimated", |(_, sums)| sums.calls_are_estimates)
        .done()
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
        .plain("from", |(from, ..)| from.rank.rank)
        .plain("to", |(_, to, _)| to)
        .with("messages", Count, |(.., tally)| tally.calls)
        .with("bytes", Bytes, |(.., tally)| {
            (tally.unsized_calls < tally.calls).then_some(tally.bytes)
        })
        .with("unsized_calls", Count, |(.., tally)| tally.unsized_calls)
        .plain("calls_estimated", |(from, ..)| from.rank.in_bursts)
        .plain("world", |(from, ..)| from.world)
        .done()
}
