//! Measures what a hit of a probe costs, on empty functions in sonde's own binary.

use std::fs::File;
use std::hint::black_box;
use std::time::Instant;

use anyhow::{Context, Result};
use sonde_common::task::Pid;

use crate::arch::stubs::Stub;
use crate::kernel::proc;
use crate::kernel::uprobes::{Link, Point, Scope, Uprobes};
use crate::symbols::elf::Elf;

const ROUNDS: usize = 5;
const CALLS: u32 = 100;

/// sonde's own binary, as it is mapped.
pub struct Stubs {
    elf: Elf,
    /// This is the difference between run-time addresses and file offsets.
    shift: u64,
}

impl Stubs {
    fn locate() -> Result<Self> {
        let here = crate::arch::stubs::emulated as Stub as usize as u64;
        let mappings = proc::mappings(Pid(std::process::id()));
        let code = mappings.iter().find(|mapped| mapped.range.contains(&here));
        let code = code.context("cannot find sonde's own code in /proc")?;
        let elf = Elf::open(File::open("/proc/self/exe")?)?;
        Ok(Self { elf, shift: code.range.start.wrapping_sub(code.file_offset) })
    }

    /// Each stub comes with the cookie of its probe.
    pub fn probe(uprobes: &Uprobes, program: &'static str, stubs: &[(Stub, u64)]) -> Result<Link> {
        let own = Self::locate()?;
        let point = |&(stub, cookie): &(Stub, u64)| Point {
            file_offset: (stub as usize as u64).wrapping_sub(own.shift),
            cookie,
        };
        let points: Vec<_> = stubs.iter().map(point).collect();
        let mut link = uprobes.attach(program, &own.elf.file, &points, Scope::Chosen)?;
        link.is_own = true;
        Ok(link)
    }
}

pub fn cost_ns(stub: Stub) -> u64 {
    time_ns(|| black_box(stub)())
}

/// Gives the time that `work` takes, as the median of a few rounds.
pub fn time_ns<T>(work: impl Fn() -> T) -> u64 {
    let mut rounds = [(); ROUNDS].map(|()| {
        let start = Instant::now();
        for _ in 0..CALLS {
            work();
        }
        (start.elapsed() / CALLS).as_nanos() as u64
    });
    rounds.sort_unstable();
    rounds[ROUNDS / 2]
}
