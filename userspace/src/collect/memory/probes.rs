//! Probes the C library, where memory is mapped and, on request, allocated.

use anyhow::Result;
use hashbrown::HashSet;
use sonde_common::sample::{Allocator, Mmap, Mremap, Munmap, Payload, RecordKind};

use crate::arch::placement::{Needs, after_only_call, after_system_calls, place};
use crate::collect::Recording;
use crate::kernel::uprobes::{Detaching, Link, Point};
use crate::symbols::elf::Elf;
use crate::symbols::table::Symbols;
use crate::target::modules::{Module, ModuleId};

const MAPPERS: [(&str, RecordKind); 3] =
    [("mmap", Mmap::KIND), ("mremap", Mremap::KIND), ("munmap", Munmap::KIND)];

/// UCX hooks the C library's, and some versions then come here. These call libc's `syscall`, which
/// returns with the registers as the kernel left them.
const UCX_MAPPERS: [(&str, RecordKind); 2] =
    [("ucm_orig_mmap_syscall", Mmap::KIND), ("ucm_orig_munmap_syscall", Munmap::KIND)];

const ALLOCATORS: [(&str, Allocator); 8] = [
    ("malloc", Allocator::MALLOC),
    ("valloc", Allocator::MALLOC),
    ("calloc", Allocator::CALLOC),
    ("realloc", Allocator::REALLOC),
    ("memalign", Allocator::MEMALIGN),
    ("aligned_alloc", Allocator::MEMALIGN),
    ("posix_memalign", Allocator::POSIX_MEMALIGN),
    ("free", Allocator::FREE),
];

#[derive(Default)]
pub struct Probes {
    seen: HashSet<ModuleId>,
    mappers: Vec<Link>,
    allocators: Vec<Link>,
    /// What was `allocators`, once a Go program has started.
    given_up: Option<Detaching>,
}

impl Probes {
    pub fn mapped(&mut self, recording: &mut Recording, module: &Module) -> Result<()> {
        let Some(elf) = module.elf().filter(|_| self.seen.insert(module.id)) else { return Ok(()) };
        let tracks_all = recording.settings.track_allocations;
        if tracks_all && elf.section_range(".gopclntab").is_some() {
            let allocators = std::mem::take(&mut self.allocators);
            self.given_up.get_or_insert_with(|| Detaching::start(allocators));
            recording.note("--track-allocations is off from the start of a Go program, which its return probes could crash".into());
        }
        // Few binaries call these two, and one that defines the others defines them too.
        if !(elf.mentions("mremap\0") || tracks_all && elf.mentions("posix_memalign\0")) {
            return Ok(());
        }
        let symbols = Symbols::read([elf]);
        let function = |name: &str| {
            symbols.find(name).map(|found| (elf.read(found.address, found.size), found.address))
        };
        let mut points = Vec::new();
        for (name, RecordKind(kind)) in MAPPERS {
            let addresses = function(name).map(|(code, start)| after_system_calls(&code, start));
            points.extend(
                addresses
                    .into_iter()
                    .flatten()
                    .filter_map(|address| point(elf, address, kind.into())),
            );
        }
        for (name, RecordKind(kind)) in UCX_MAPPERS {
            let address = function(name).and_then(|(code, start)| after_only_call(&code, start));
            points.extend(address.and_then(|address| point(elf, address, kind.into())));
        }
        self.mappers.push(recording.attach_to_target("mapping_changed", elf, &points)?);
        if !tracks_all || self.given_up.is_some() {
            return Ok(());
        }
        let (mut entries, mut offsets) = (Vec::new(), HashSet::new());
        for (name, Allocator(cookie)) in ALLOCATORS {
            let needs = Needs { arguments: 3, frame_bytes: 0, counts_repeats: false };
            let found = function(name)
                .and_then(|(code, start)| point(elf, place(&code, start, needs).address, cookie));
            entries.extend(found.filter(|point| offsets.insert(point.file_offset)));
        }
        let returns: Vec<_> =
            entries.iter().copied().filter(|point| point.cookie != Allocator::FREE.0).collect();
        self.allocators.push(recording.attach_to_target("allocator_return", elf, &returns)?);
        self.allocators.push(recording.attach_to_target("allocator_enter", elf, &entries)?);
        Ok(())
    }

    pub fn take_links(&mut self) -> impl Iterator<Item = Link> {
        self.given_up = None;
        self.mappers.drain(..).chain(self.allocators.drain(..))
    }
}

fn point(elf: &Elf, address: u64, cookie: u64) -> Option<Point> {
    Some(Point { file_offset: elf.code_offset_of(address)?, cookie })
}
