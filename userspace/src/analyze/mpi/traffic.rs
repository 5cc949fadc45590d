//! Messages by size and by peer.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analyze::Analysis;
use crate::analyze::table::Table;
use crate::analyze::table::Unit::*;
use crate::profile::mpi::{Bin, Tally};
use crate::profile::seating::Seating;

pub fn sizes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let mut bins = BTreeMap::<&Bin, Tally>::new();
    for (bin, tally) in analysis.profile.mpi.ranks.iter().flat_map(|rank| &rank.traffic.sizes) {
        bins.entry(bin).or_default().add(tally);
    }
    let mut bins: Vec<_> = bins.into_iter().collect();
    bins.sort_by_key(|(_, tally)| Reverse(tally.time_ns));
    let end = |start: Option<u64>| Some(start?.saturating_mul(2).saturating_sub(1));
    Table::of(bins)
        .plain("op", |(bin, _)| &bin.op)
        .plain("collective", |(bin, _)| bin.collective)
        .with("ranks_from", Count, |(bin, _)| bin.ranks_from)
        .with("ranks_to", Count, move |(bin, _)| end(bin.ranks_from))
        .with("bytes_from", Bytes, |(bin, _)| bin.bytes_from)
        .with("bytes_to", Bytes, move |(bin, _)| end(bin.bytes_from))
        .with("calls", Count, |(_, tally)| tally.calls)
        .with("bytes", Bytes, |(bin, tally)| bin.bytes_from.map(|_| tally.bytes))
        .with("time_ns", Nanoseconds, |(_, tally)| tally.time_ns)
        .done()
}

pub fn peers<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (seating, mut pairs) = (Seating::of(analysis.profile), Vec::new());
    for rank in &analysis.profile.mpi.ranks {
        let mut own = BTreeMap::<_, Tally>::new();
        for (peer, tally) in &rank.traffic.peers {
            own.entry(seating.world_rank(rank, *peer)).or_default().add(tally);
        }
        pairs.extend(own.into_iter().map(|(to, tally)| (rank.rank, to, tally)));
    }
    pairs.sort_by_key(|&(from, to, tally)| (Reverse((tally.bytes, tally.calls)), from, to));
    Table::of(pairs)
        .plain("from", |(from, ..)| from)
        .plain("to", |(_, to, _)| to)
        .with("messages", Count, |(.., tally)| tally.calls)
        .with("bytes", Bytes, |(.., tally)| {
            (tally.unsized_calls < tally.calls).then_some(tally.bytes)
        })
        .with("unsized_calls", Count, |(.., tally)| tally.unsized_calls)
        .done()
}
