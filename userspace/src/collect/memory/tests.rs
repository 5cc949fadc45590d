//! Which object an access goes to, as blocks come and go.

use std::path::Path;

use bytemuck::Zeroable;
use sonde_common::sample::{Access, Allocation, Free, Header, Mmap, Mremap, Munmap};
use sonde_common::task::Image;

use super::collector::MemoryCollector;
use crate::collect::aggregate::replay::{Replay, header};
use crate::collect::sources::records::Body;
use crate::kernel::numa::{self, Topology};
use crate::profile::memory::AccessSource;
use crate::profile::memory::ObjectKind::{self, Heap, Mapping, Stack, Unknown};
use crate::target::processes::ProcessChange;

const AT: u64 = 0x7000_0000;
const BYTES: u64 = 1 << 20;

/// Each record is one nanosecond after the last, and the first is at the time 10.
fn replay(records: &[(u32, Body<'static>)]) -> Replay {
    let topology = Topology::read(Path::new(numa::SYSTEM)).unwrap();
    let mut replay = Replay::new(1, |diagnostics| {
        vec![Box::new(MemoryCollector::new(
            AccessSource::Hardware,
            topology,
            Default::default(),
            diagnostics,
        ))]
    });
    replay.start(1, 1, "target");
    for (time_ns, &(thread, body)) in (10..).zip(records) {
        replay.record(header(time_ns, 1, thread), body);
    }
    replay
}

/// Gives the kind of each object that was accessed, with its samples.
fn accessed(replay: &mut Replay) -> Vec<(ObjectKind, u64)> {
    let memory = replay.snapshot().memory;
    let mut sums = std::collections::BTreeMap::new();
    for (access, totals) in &memory.accesses {
        *sums.entry(memory.objects[access.object].kind).or_default() += totals.samples;
    }
    sums.into_iter().collect()
}

/// A mapping for a thread's stack is another object than a plain one, so a test can tell them apart.
fn mmap(flags: i32) -> Body<'static> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    Body::Mmap(Mmap { address: AT, bytes: BYTES, protection: libc::PROT_WRITE, flags })
}

fn munmap() -> Body<'static> {
    Body::Munmap(Munmap { address: AT, bytes: BYTES })
}

fn allocation(address: u64, old_address: u64, called_ns: u64) -> Body<'static> {
    Body::Allocation(Allocation { address, bytes: 64, old_address, called_ns })
}

fn access(address: u64) -> Body<'static> {
    Body::Access(Access { address, ..Access::zeroed() })
}

#[test]
fn an_address_belongs_to_the_block_that_is_there_at_the_time() {
    let records =
        [mmap(0), access(AT), munmap(), access(AT), mmap(libc::MAP_STACK), access(AT), access(AT)];
    let mut replay = replay(&records.map(|body| (2, body)));
    assert_eq!(accessed(&mut replay), [(Stack, 2), (Mapping, 1), (Unknown, 1)]);
}

#[test]
fn a_hardware_sample_weighs_as_its_period() {
    let every = |address, period| Body::Access(Access { address, period, ..Access::zeroed() });
    let mut records = vec![(2, mmap(0))];
    records.extend([(2, every(AT, 900)), (2, every(AT + BYTES, 100))].repeat(10));
    assert_eq!(accessed(&mut replay(&records)), [(Mapping, 18), (Unknown, 2)]);
}

#[test]
fn a_late_munmap_spares_the_mapping_that_another_thread_has_got_there() {
    let records = [
        (2, mmap(0)),
        (3, mmap(libc::MAP_STACK)),
        (2, munmap()),
        (3, access(AT)),
        (3, munmap()),
        (3, access(AT)),
    ];
    assert_eq!(accessed(&mut replay(&records)), [(Stack, 1), (Unknown, 1)]);
}

#[test]
fn a_late_mremap_moves_its_own_block_and_spares_the_new_one() {
    let moved =
        Mremap { address: 2 * AT, bytes: BYTES, old_address: AT, old_bytes: BYTES, flags: 0 };
    let records = [
        (2, mmap(0)),
        (3, mmap(libc::MAP_STACK)),
        (2, Body::Mremap(moved)),
        (3, access(AT)),
        (2, access(2 * AT)),
        (2, access(2 * AT)),
    ];
    assert_eq!(accessed(&mut replay(&records)), [(Stack, 1), (Mapping, 2)]);
}

#[test]
fn a_mapping_that_replaces_another_on_purpose_goes_with_the_next_munmap() {
    let fixed = mmap(libc::MAP_STACK | libc::MAP_FIXED);
    let records = [(2, mmap(0)), (3, fixed), (2, munmap()), (3, access(AT))];
    assert_eq!(accessed(&mut replay(&records)), [(Unknown, 1)]);
}

#[test]
fn a_late_realloc_spares_the_block_that_another_thread_has_got_there() {
    let records = [
        (2, allocation(AT, 0, 9)),
        (3, allocation(AT, 0, 10)),
        (2, allocation(2 * AT, AT, 10)),
        (3, access(AT)),
        (3, Body::Free(Free { address: AT })),
        (3, access(AT)),
    ];
    assert_eq!(accessed(&mut replay(&records)), [(Heap, 1), (Unknown, 1)]);
}

#[test]
fn a_realloc_that_moves_a_block_frees_its_old_address() {
    let records = [allocation(AT, 0, 9), allocation(2 * AT, AT, 11), access(AT), access(2 * AT)];
    assert_eq!(accessed(&mut replay(&records.map(|body| (2, body)))), [(Heap, 1), (Unknown, 1)]);
}

#[test]
fn the_objects_of_forked_children_keep_their_samples_when_they_are_summed() {
    let mut replay = replay(&[(2, mmap(0))]);
    for round in 0..3 {
        for child in 10 * round + 10..10 * round + 20 {
            replay.start(20, child, "worker");
            replay.record(Header { forked_from: Image(1), ..header(21, child, child) }, access(AT));
            replay.event(22, child, ProcessChange::Ended);
        }
        replay.snapshot();
    }
    assert_eq!(accessed(&mut replay), [(Mapping, 30)]);
    // The parent, the one child that has kept its row, and the sum of the others each have one.
    let objects = replay.snapshot().memory.objects;
    assert_eq!(Vec::from_iter(objects.iter().map(|object| object.bytes)), [Some(BYTES); 3]);
}
