//! What a mapping or an allocation does to a process's objects.

use sonde_common::sample::{Allocation, Free, Mmap, Mremap, Munmap};

use super::Seen;
use super::blocks::Layer;
use super::objects::{Identity, Objects, THREAD_STACKS};
use super::pages::PAGE_BYTES;
use crate::collect::records::Body;
use crate::profile::memory::ObjectKind;
use crate::target::spaces::Place;

/// How far up the stack an allocator's own name is looked for.
const ALLOCATOR_FRAMES: usize = 6;

pub fn apply(seen: &Seen, objects: &mut Objects) {
    let event = &seen.record.header;
    let pages = |start: u64, bytes: u64| {
        start..start.saturating_add(bytes.div_ceil(PAGE_BYTES).saturating_mul(PAGE_BYTES))
    };
    let (range, is_fixed, identity) = match seen.record.body {
        Body::Mmap(Mmap { address, bytes, protection, flags }) => {
            (pages(address, bytes), flags & libc::MAP_FIXED != 0, mapping(seen, protection, flags))
        }
        Body::Mremap(Mremap { address, bytes, old_address, old_bytes, flags }) => {
            let identity = objects.unmap(event, pages(old_address, old_bytes));
            (pages(address, bytes), flags & libc::MREMAP_FIXED as u64 != 0, identity)
        }
        Body::Munmap(Munmap { address, bytes }) => {
            objects.unmap(event, pages(address, bytes));
            return;
        }
        Body::Allocation(Allocation { address, bytes, old_address, called_ns }) => {
            objects.free(event.image, old_address, called_ns);
            let range = address..address.saturating_add(bytes);
            return objects.add(
                event,
                Layer::Allocated,
                range,
                (ObjectKind::Heap, None, seen.stack),
            );
        }
        Body::Free(Free { address }) => return objects.free(event.image, address, event.time_ns),
        Body::Tick(_) | Body::Access(_) | Body::Fault(_) => return,
    };
    objects.make_room(event, &range, is_fixed);
    if let Some(identity) = identity {
        objects.add(event, Layer::Mapped, range, identity);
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
