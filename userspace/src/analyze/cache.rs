//! The tables of the cache benchmark.

use super::Analysis;
use super::table::Table;
use super::table::Unit::*;

pub fn points<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let cache = &analysis.profile.cache;
    Table::of(&cache.points)
        .plain("pattern", |point| point.walk.pattern())
        .plain("stride", |point| point.walk.stride)
        .plain("pages_per_block", |point| point.walk.pages_per_block)
        .plain("kernel", |point| if point.writes { "read-write" } else { "read" })
        .with("bytes", Bytes, |point| point.bytes)
        .plain("thread", |point| point.thread)
        .with("ns", Ratio, |point| point.ns)
        .plain("event", |_| cache.event.as_deref())
        .with("events_per_access", Ratio, |point| point.events)
        .done()
}

pub fn levels<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    let levels = (1..).zip(analysis.profile.cache.levels()).filter(|(_, (_, ns))| ns.is_some());
    Table::of(levels)
        .plain(
            "level",
            |(number, (bytes, _)): (u32, _)| {
                if bytes.is_some() { format!("L{number}") } else { "memory".into() }
            },
        )
        .with("bytes", Bytes, |(_, (bytes, _))| bytes)
        .with("ns", Ratio, |(_, (_, ns))| ns)
        .done()
}

pub fn nodes<'a>(analysis: &'a Analysis<'a>) -> Table<'a> {
    Table::of(&analysis.profile.cache.nodes)
        .plain("cpu_node", |row| row.0)
        .plain("memory_node", |row| row.1)
        .with("ns", Ratio, |row| row.2)
        .done()
}
