//! How much memory each process has had, and which lines have allocated it.

use std::cmp::Reverse;

use hashbrown::HashMap;

use super::objects::{MergedObject, ObjectCatalogue};
use crate::analyze::Analysis;
use crate::analyze::columns::Col;
use crate::analyze::table::{Table, TableBuilder, percent, total};
use crate::profile::memory::HeapUse;
use crate::profile::{Id, Process, Profile};

/// Adds the columns about a process's resident memory.
pub fn resident<'a, R: Copy + 'a>(
    table: TableBuilder<'a, R>,
    profile: &'a Profile,
    of: impl Fn(R) -> Id<Process> + Copy + 'a,
) -> TableBuilder<'a, R> {
    let [peaks, growths] = [&profile.memory.peak_rss_bytes, &profile.memory.rss_growth_bytes]
        .map(|all| all.iter().copied().collect::<HashMap<_, _>>());
    table
        .column(Col::PeakRssBytes, move |row| peaks.get(&of(row)).copied())
        .column(Col::RssGrowthBytes, move |row| growths.get(&of(row)).copied())
}

pub fn processes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let (profile, ranks) = (analysis.profile, analysis.ranks_by_process());
    let mut heaps = HashMap::<_, HeapUse>::new();
    for object in profile.memory.objects.iter() {
        object.heap.iter().for_each(|heap| heaps.entry(object.process).or_default().add(heap));
    }
    let mut peaks: Vec<_> =
        profile.memory.peak_rss_bytes.iter().filter(|(id, _)| profile.shows(*id)).collect();
    peaks.sort_by_key(|&&(id, bytes)| (Reverse(bytes), id));
    let rows =
        peaks.into_iter().map(|&(id, _)| (id, ranks.get(&id).copied(), heaps.get(&id).copied()));
    let table = Table::of(rows)
        .column(Col::Host, |(id, ..)| profile.host_of(id))
        .column(Col::Pid, |(id, ..)| profile.processes[id].pid)
        .column(Col::Name, |(id, ..)| &profile.processes[id].name)
        .column(Col::World, |(_, rank, _)| Some(rank?.0))
        .column(Col::Rank, |(_, rank, _)| Some(rank?.1));
    resident(table, profile, |(id, ..)| id)
        .column(Col::BytesAtPeak, |(.., heap)| Some(heap?.bytes_at_peak))
        .column(Col::UnfreedBytes, |(.., heap)| heap?.unfreed_bytes)
        .build()
}

pub fn sites<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let catalogue = ObjectCatalogue::of(analysis.shown());
    let row = |object: &MergedObject<'a>| Some((object.source_line, object.bytes, object.heap?));
    let mut rows: Vec<_> = catalogue.all().filter_map(row).collect();
    rows.sort_by_key(|(_, bytes, heap)| Reverse((heap.bytes_at_peak, *bytes)));
    let at_peak = total(rows.iter().map(|(.., heap)| heap.bytes_at_peak));
    Table::of(rows)
        .source_line(|(line, ..)| line)
        .column(Col::Bytes, |(_, bytes, _)| bytes)
        .column(Col::BytesAtPeak, |(.., heap)| heap.bytes_at_peak)
        .column(Col::Percent, move |(.., heap)| percent(heap.bytes_at_peak, at_peak))
        .column(Col::UnfreedBytes, |(.., heap)| heap.unfreed_bytes)
        .build()
}
