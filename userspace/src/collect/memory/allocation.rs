//! What a mapping or an allocation does to a process's objects.

use sonde_common::sample::{Kind as Event, Sample};

use super::Seen;
use super::objects::{Identity, Layer, Objects, THREAD_STACKS};
use super::pages::PAGE_BYTES;
use crate::profile::memory::ObjectKind;
use crate::target::spaces::Place;

/// How far up the stack an allocator's own name is looked for.
const ALLOCATOR_FRAMES: usize = 6;

pub fn apply(seen: &Seen, objects: &mut Objects) {
    let Sample { kind, image, address, details: [bytes, second, third], .. } = *seen.sample;
    let pages = |start: u64, bytes: u64| {
        start..start.saturating_add(bytes.div_ceil(PAGE_BYTES).saturating_mul(PAGE_BYTES))
    };
    let (removed, added) = match kind {
        Event::MAP => (pages(address, bytes), mapping(seen, second as i32, third as i32)),
        Event::REMAP => {
            (pages(second, third), objects.remove(image, Layer::Mapped, pages(second, third)))
        }
        Event::UNMAP => (pages(address, bytes), None),
        Event::ALLOCATE | Event::FREE => {
            let old = if kind == Event::FREE { address } else { second };
            objects.remove(image, Layer::Allocated, old..old.saturating_add(1));
            let identity = (ObjectKind::Heap, None, seen.stack);
            return objects.add(
                image,
                Layer::Allocated,
                address..address.saturating_add(bytes),
                identity,
            );
        }
        _ => return,
    };
    objects.remove(image, Layer::Mapped, removed.clone());
    objects.remove(image, Layer::Allocated, removed);
    if let Some(identity) = added {
        objects.add(image, Layer::Mapped, pages(address, bytes), identity);
    }
}

/// `None` for files and shared memory, which have names of their own.
fn mapping(seen: &Seen, protection: i32, flags: i32) -> Option<Identity> {
    if flags & libc::MAP_ANONYMOUS == 0 || flags & libc::MAP_SHARED != 0 {
        return None;
    }
    let caller =
        seen.frames.iter().skip(1).find(|place| !place.module.file_name().starts_with("libucm"));
    let is_in_library = caller.is_some_and(|Place { module, .. }| {
        module.elf().is_some_and(|elf| !elf.is_executable)
            && module.symbols().find_function(b"malloc").is_some()
    });
    Some(if flags & libc::MAP_STACK != 0 {
        (ObjectKind::Stack, Some(THREAD_STACKS.into()), None)
    } else if !is_in_library && !is_allocators_own(seen) {
        (ObjectKind::Mapping, None, seen.stack)
    } else if protection == libc::PROT_NONE {
        // Room for many blocks, which have nothing to do with the one that ran out of it.
        (ObjectKind::Heap, Some("[thread arenas]".into()), None)
    } else {
        (ObjectKind::Heap, None, seen.stack)
    })
}

/// Whether an allocator did it, and not the program: it writes a header into each block.
pub fn is_allocators_own(seen: &Seen) -> bool {
    const NAMES: [&[u8]; 6] =
        [b"malloc", b"calloc", b"realloc", b"memalign", b"posix_memalign", b"sysmalloc"];
    let is_allocator = |place: &Place| {
        let symbols = place.module.symbols();
        symbols.at(place.address).is_some_and(|symbol| NAMES.contains(&symbols.name(symbol)))
    };
    seen.frames.iter().take(ALLOCATOR_FRAMES).any(is_allocator)
}
