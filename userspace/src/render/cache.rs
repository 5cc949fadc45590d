//! The cache benchmark as a plot for the terminal, and as PAPI's files.

use std::io::{self, Write};

use super::words::{self, inert};
use crate::analyze::columns::Unit;
use crate::analyze::table::Cell;
use crate::profile::cache::Cache;

const BAR_WIDTH: f64 = 60.0;

pub fn plot(cache: &Cache, out: &mut dyn Write) -> io::Result<()> {
    let curve = cache.latencies();
    let (least, most) = curve
        .iter()
        .fold((f64::MAX, 0f64), |(least, most), point| (least.min(point.ns), most.max(point.ns)));
    let counted = cache
        .event
        .as_ref()
        .map(|event| format!(", and {} for each", inert(event)))
        .unwrap_or_default();
    writeln!(out, "{}", inert(&cache.machine))?;
    writeln!(out, "Latency of a random read by buffer size, on a log scale{counted}")?;
    for point in curve {
        let length =
            1.0 + (BAR_WIDTH - 1.0) * (point.ns / least).ln() / (most / least).max(2.0).ln();
        let size = words::cell(&Cell::Integer(point.bytes), Unit::Bytes);
        let events = point.events.map(|events| format!("  {events:8.4}")).unwrap_or_default();
        writeln!(out, "  {size:>9}  {:7.2} ns{events}  {}", point.ns, "#".repeat(length as usize))?;
    }
    Ok(())
}

pub fn papi_name(cache: &Cache, writes: bool) -> String {
    let event = cache.event.as_deref().unwrap_or("cat::latencies").replace('/', "_");
    format!("{event}.data.{}", if writes { "writes" } else { "reads" })
}

pub fn papi(cache: &Cache, writes: bool, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "# Core:{}", cache.cpus.iter().map(|cpu| format!(" {cpu}")).collect::<String>())?;
    writeln!(
        out,
        "#{}",
        (1..)
            .zip(&cache.level_bytes)
            .map(|(level, bytes)| format!(" L{level}:{bytes}"))
            .collect::<String>()
    )?;
    let points = || cache.points.iter().filter(|point| point.writes == writes);
    let mut walk = None;
    for first in points().filter(|point| point.thread == 0) {
        if walk.replace(first.walk) != Some(first.walk) {
            let (pattern, pages) =
                (first.walk.pattern(), first.walk.pages_per_block.unwrap_or(0) as f64);
            writeln!(
                out,
                "# PTRN={pattern}, STRIDE={}, PPB={pages:.6}, ThreadCount={}",
                first.walk.stride,
                cache.cpus.len()
            )?;
        }
        let threads =
            points().filter(|point| (point.walk, point.bytes) == (first.walk, first.bytes));
        writeln!(
            out,
            "{}{}",
            first.bytes,
            threads
                .map(|point| format!(" {:.4}", point.events.unwrap_or(point.ns)))
                .collect::<String>()
        )?;
    }
    Ok(())
}
