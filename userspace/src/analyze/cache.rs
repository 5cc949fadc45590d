//! The tables of the cache benchmark.

use super::Analysis;
use super::columns::Col;
use super::table::Table;

pub fn points<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let cache = &analysis.profile.cache;
    Table::of(&cache.points)
        .column(Col::Pattern, |point| point.walk.pattern())
        .column(Col::Stride, |point| point.walk.stride)
        .column(Col::PagesPerBlock, |point| point.walk.pages_per_block)
        .column(Col::Kernel, |point| if point.writes { "read-write" } else { "read" })
        .column(Col::Bytes, |point| point.bytes)
        .column(Col::Thread, |point| point.thread)
        .column(Col::Ns, |point| point.ns)
        .column(Col::Event, |_| cache.event.as_deref())
        .column(Col::EventsPerAccess, |point| point.events)
        .build()
}

pub fn levels<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let levels = (1..).zip(analysis.profile.cache.levels()).filter(|(_, (_, ns))| ns.is_some());
    Table::of(levels)
        .column(
            Col::Level,
            |(number, (bytes, _)): (u32, _)| {
                if bytes.is_some() { format!("L{number}") } else { "memory".into() }
            },
        )
        .column(Col::Bytes, |(_, (bytes, _))| bytes)
        .column(Col::Ns, |(_, (_, ns))| ns)
        .build()
}

pub fn nodes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    Table::of(&analysis.profile.cache.nodes)
        .column(Col::CpuNode, |row| row.0)
        .column(Col::MemoryNode, |row| row.1)
        .column(Col::Ns, |row| row.2)
        .build()
}
