//! What sonde costs its target. A probe's cost is measured on sonde's own empty functions.

use std::fs::File;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use sonde_common::config::State;
use sonde_common::task::Pid;

use super::recording::Recording;
use crate::arch::stubs::Stub;
use crate::kernel::proc;
use crate::kernel::uprobes::{Link, Point, Scope, Uprobes};
use crate::profile::{Overhead, OverheadSource};
use crate::symbols::elf::Elf;

const ROUNDS: usize = 5;
const CALLS: u32 = 100;

/// sonde's own binary, as it is mapped.
pub struct Stubs {
    elf: Elf,
    /// Run-time addresses minus file offsets.
    shift: u64,
}

impl Stubs {
    pub fn locate() -> Result<Self> {
        let here = crate::arch::stubs::emulated as Stub as usize as u64;
        let mappings = proc::mappings(Pid(std::process::id()));
        let code = mappings.iter().find(|mapped| mapped.range.contains(&here));
        let code = code.context("cannot find sonde's own code in /proc")?;
        let elf = Elf::open(File::open("/proc/self/exe")?)?;
        Ok(Self { elf, shift: code.range.start.wrapping_sub(code.file_offset) })
    }

    /// Each stub comes with the cookie of its probe.
    pub fn probe(
        &self,
        uprobes: &Uprobes,
        program: &'static str,
        stubs: &[(Stub, u64)],
    ) -> Result<Link> {
        let point = |&(stub, cookie): &(Stub, u64)| Point {
            file_offset: (stub as usize as u64).wrapping_sub(self.shift),
            cookie,
        };
        let points: Vec<_> = stubs.iter().map(point).collect();
        let mut link = uprobes.attach(program, &self.elf.file, &points, Scope::Chosen)?;
        link.is_own = true;
        Ok(link)
    }
}

/// The median of a few rounds.
pub fn cost_ns(stub: Stub) -> u64 {
    let mut rounds = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        for _ in 0..CALLS {
            black_box(stub)();
        }
        (start.elapsed() / CALLS).as_nanos() as u64
    });
    rounds.sort_unstable();
    rounds[ROUNDS / 2]
}

/// For new code to be probed, for a caller's frame, and for room among the samples.
pub fn waits(recording: &Recording) -> Vec<Overhead> {
    let waits = recording.get(State::Waits);
    let each_ns = recording.get(State::WaitedNs).checked_div(waits).unwrap_or(0);
    rows([(crate::profile::OverheadSource::Waiting, waits, each_ns)])
}

/// Adds `more` to `rows`, so that each source has one row.
pub fn add(rows: &mut Vec<Overhead>, more: Vec<Overhead>) {
    for new in more {
        let Some(row) = rows.iter_mut().find(|row| row.source == new.source) else {
            rows.push(new);
            continue;
        };
        let time_ns = row
            .hits
            .saturating_mul(row.each_ns)
            .saturating_add(new.hits.saturating_mul(new.each_ns));
        row.hits = row.hits.saturating_add(new.hits);
        row.each_ns = time_ns / row.hits.max(1);
    }
}

pub fn rows(costs: impl IntoIterator<Item = (OverheadSource, u64, u64)>) -> Vec<Overhead> {
    let hit = costs.into_iter().filter(|&(_, hits, _)| hits > 0);
    hit.map(|(source, hits, each_ns)| Overhead { source, hits, each_ns }).collect()
}
