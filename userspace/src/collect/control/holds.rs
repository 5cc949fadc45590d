//! Probes the dynamic loader, so that a process waits until the code that it loaded is probed.
//!
//! Every process maps the loader, so these probes go to the target's family alone.

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::task::Pid;

use super::live_target::LiveTarget;
use crate::arch::placement::after_branches_to;
use crate::kernel::perf::PerfEventFd;
use crate::kernel::uprobes::{self, Link, Point};
use crate::symbols::elf::Elf;
use crate::symbols::table::Symbols;
use crate::target::modules::{Module, ModuleId};

/// The loader calls this empty function after each change, for debuggers to break on.
const REPORT: &str = "_dl_debug_state";

pub struct Holds {
    is_on: bool,
    seen: HashSet<ModuleId>,
    /// Each process has an event from [`uprobes::pin`], which keeps its probes its own.
    pins: HashMap<Pid, PerfEventFd>,
    links: Vec<Link>,
}

impl Holds {
    pub fn new(live: &LiveTarget, are_needed: bool) -> Self {
        let (seen, pins, links) = Default::default();
        // With the whole system for a target, the probes would hold everything that starts.
        Self { is_on: are_needed && !live.is_system_wide(), seen, pins, links }
    }

    pub fn born(&mut self, pid: Pid) {
        if self.is_on {
            self.pins.extend(uprobes::pin(pid).map(|pin| (pid, pin)));
        }
    }

    pub fn died(&mut self, pid: Pid) {
        self.pins.remove(&pid);
    }

    pub fn mapped(&mut self, live: &mut LiveTarget, module: &Module) -> Result<()> {
        let Some(elf) = module.elf().filter(|_| self.is_on && self.seen.insert(module.id)) else {
            return Ok(());
        };
        if let Some(points) = reports(elf) {
            self.links.push(live.attach("loader_reports", elf, &points)?);
        }
        Ok(())
    }

    pub fn take_links(&mut self) -> Vec<Link> {
        std::mem::take(&mut self.links)
    }
}

/// Finds where to probe, if `elf` is a dynamic loader.
fn reports(elf: &Elf) -> Option<Vec<Point>> {
    if elf.is_executable || elf.entry == 0 || !elf.mentions(REPORT) {
        return None;
    }
    let report = Symbols::read([elf]).find(REPORT)?.address;
    let text = elf.section_range(".text").unwrap_or_default();
    let mut addresses =
        after_branches_to(&elf.read(text.start, text.end - text.start), text.start, report);
    if addresses.is_empty() {
        addresses.push(report);
    }
    let point = |address| Some(Point { file_offset: elf.code_offset_of(address)?, cookie: 0 });
    addresses.into_iter().map(point).collect()
}
