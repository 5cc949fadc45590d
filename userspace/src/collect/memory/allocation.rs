//! What a mapping or an allocation does to a process's objects.

use sonde_common::sample::{Allocation, Free, Mmap, Mremap, Munmap};

use super::blocks::Layer;
use super::mappings::THREAD_STACKS;
use super::objects::{Identity, Objects};
use super::pages::PAGE_BYTES;
use crate::collect::aggregate::Sample;
use crate::collect::sources::records::Body;
use crate::profile::memory::ObjectKind;
use crate::target::processes::ModuleAddress;

/// An allocator's own name is looked for in this many frames.
const ALLOCATOR_FRAMES: usize = 6;

pub fn apply(sample: &Sample, objects: &mut Objects) {
    let event = &sample.record.header;
    let pages = |start: u64, bytes: u64| {
        start..start.saturating_add(bytes.div_ceil(PAGE_BYTES).saturating_mul(PAGE_BYTES))
    };
    let (range, is_fixed, identity) = match sample.record.body {
        Body::Mmap(Mmap { address, bytes, protection, flags }) => (
            pages(address, bytes),
            flags & libc::MAP_FIXED != 0,
            mapping(sample, protection, flags),
        ),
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
                (ObjectKind::Heap, None, sample.stack),
            );
        }
        Body::Free(Free { address }) => return objects.free(event.image, address, event.time_ns),
        _ => return,
    };
    objects.make_room(event, &range, is_fixed);
    if let Some(identity) = identity {
        objects.add(event, Layer::Mapped, range, identity);
    }
}

/// Says what object a new mapping is. Files and shared memory get none, since `/proc` names them.
fn mapping(sample: &Sample, protection: i32, flags: i32) -> Option<Identity> {
    if flags & libc::MAP_ANONYMOUS == 0 || flags & libc::MAP_SHARED != 0 {
        return None;
    }
    let caller =
        sample.frames.iter().skip(1).find(|code| !code.module.file_name().starts_with("libucm"));
    let is_in_library = caller.is_some_and(|ModuleAddress { module, .. }| {
        module.elf().is_some_and(|elf| !elf.is_executable)
            && module.symbols().find_function(b"malloc").is_some()
    });
    Some(if flags & libc::MAP_STACK != 0 {
        (ObjectKind::Stack, Some(THREAD_STACKS.into()), None)
    } else if !is_in_library && !is_allocators_own(sample) {
        (ObjectKind::Mapping, None, sample.stack)
    } else if protection == libc::PROT_NONE {
        // This is room for many blocks, which have nothing to do with the one that ran out of it.
        (ObjectKind::Heap, Some("[thread arenas]".into()), None)
    } else {
        (ObjectKind::Heap, None, sample.stack)
    })
}

/// Tells whether the record comes from inside an allocator, which writes a header into each block.
pub fn is_allocators_own(sample: &Sample) -> bool {
    const NAMES: [&[u8]; 6] =
        [b"malloc", b"calloc", b"realloc", b"memalign", b"posix_memalign", b"sysmalloc"];
    let is_allocator = |code: &ModuleAddress| {
        let symbols = code.module.symbols();
        symbols.at(code.address).is_some_and(|symbol| NAMES.contains(&symbols.name(symbol)))
    };
    sample.frames.iter().take(ALLOCATOR_FRAMES).any(is_allocator)
}
