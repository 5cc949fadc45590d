//! Probes the C allocators, for `--track-allocations` without the agent.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashSet;
use sonde_common::heap::Signature;

use super::heap::patched::patched_functions;
use crate::arch::placement::{Needs, place};
use crate::collect::control::{Instrumenter, LiveTarget, ModuleOrigin};
use crate::kernel::uprobes::{Detaching, Link, Point};
use crate::symbols::table::Symbols;
use crate::target::agent::heap::allocator::C_FUNCTIONS;
use crate::target::modules::{Module, ModuleId};

#[derive(Default)]
pub struct AllocatorProbes {
    seen: HashSet<ModuleId>,
    links: Vec<Link>,
    /// The probes are taken out once a Go program has started.
    given_up: Option<Detaching>,
}

impl Instrumenter for AllocatorProbes {
    fn mapped(
        &mut self,
        live: &mut LiveTarget,
        module: &Arc<Module>,
        _: ModuleOrigin,
    ) -> Result<()> {
        let Some(elf) = module.elf().filter(|_| self.seen.insert(module.id)) else { return Ok(()) };
        if elf.section_range(".gopclntab").is_some() {
            let links = std::mem::take(&mut self.links);
            self.given_up.get_or_insert_with(|| Detaching::start(links));
            live.diagnostics.note("--track-allocations is off from the start of a Go program, which its return probes could crash".into());
        }
        // Few binaries call this one, and one that defines the others defines it too.
        if self.given_up.is_some()
            || !elf.mentions("posix_memalign\0")
            || !live.patched_functions(module, patched_functions).is_empty()
        {
            return Ok(());
        }
        let (symbols, mut offsets) = (Symbols::read([elf]), HashSet::new());
        let point = |(name, Signature(cookie))| {
            let (found, needs) = (
                symbols.find(name)?,
                Needs { arguments: 3, frame_bytes: 0, counts_repeats: false },
            );
            let address = place(&elf.read(found.address, found.size), found.address, needs).address;
            Some(Point {
                file_offset: elf.code_offset_of(address).filter(|&own| offsets.insert(own))?,
                cookie,
            })
        };
        let entries: Vec<_> = C_FUNCTIONS.into_iter().filter_map(point).collect();
        let returns: Vec<_> =
            entries.iter().copied().filter(|point| point.cookie != Signature::FREE.0).collect();
        self.links.push(live.attach("allocator_return", elf, &returns)?);
        self.links.push(live.attach("allocator_enter", elf, &entries)?);
        Ok(())
    }

    fn take_links(&mut self) -> Vec<Link> {
        self.given_up = None;
        std::mem::take(&mut self.links)
    }
}
