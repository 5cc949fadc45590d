//! The memory that the agent needs before it can count. The collector has a thread of the target
//! call the functions here, one at a time, and only where the memory is not there yet.

use core::sync::atomic::{AtomicU64, Ordering};

use sonde_common::agent::{Area, Header, MAX_AREAS, SHARED_FILE_NAME, SLOTS, State, slot_offset};

use crate::arch::PAGE_BYTES;
use crate::arena::{FIRST_VIEW_BYTES, Views};
use crate::system::{self, MemoryFile, READ_EXECUTE};

#[unsafe(export_name = "sonde_agent_state")]
static mut STATE: State = bytemuck::zeroed();

/// It has a page to itself, which a forked child finds zeroed. So the child's calls never go to its
/// parent's figures.
#[repr(C, align(4096))]
pub struct Root {
    /// The address at which the [`Header`] is mapped. It is set last.
    mapped_header: AtomicU64,
    /// The collector copies that here once the shared file has its size.
    header: AtomicU64,
    /// The address of the vDSO's `clock_gettime`, or 0.
    pub clock: AtomicU64,
    pub views: [Views; SLOTS],
}

// SAFETY: it has nothing but numbers.
static ROOT: Root = unsafe { core::mem::zeroed() };

/// `None` where the process has no shared memory of its own.
#[inline(always)]
pub fn root() -> Option<(&'static Root, *mut Header)> {
    let header = ROOT.header.load(Ordering::Acquire) as *mut Header;
    (!header.is_null()).then_some((&ROOT, header))
}

/// Maps the memory that is shared with the collectors, and says whether that worked.
///
/// The file is still empty, so nothing may touch it until the collector has given it its size. The
/// agent cannot, since a limit on file sizes would kill the process.
#[unsafe(no_mangle)]
extern "C" fn sonde_agent_share(clock: u64) -> u64 {
    share(clock).is_some().into()
}

fn share(clock: u64) -> Option<()> {
    let (root, address) = (&ROOT, (&raw const ROOT) as u64);
    system::wipe_on_fork(address)?;
    // SAFETY: one thread at a time is here.
    unsafe { STATE.root = address };
    let file = MemoryFile::create(SHARED_FILE_NAME)?;
    for (slot, views) in root.views.iter().enumerate() {
        views.start(file.map(slot_offset(slot), FIRST_VIEW_BYTES.into())?);
    }
    root.clock.store(clock, Ordering::Relaxed);
    root.mapped_header.store(file.map(0, PAGE_BYTES)?, Ordering::Release);
    Some(())
}

/// Maps `bytes` for trampolines somewhere from `lowest` to `highest`, and lists them under `key`.
/// The library starts at `library`. Gives their address, or 0.
#[unsafe(no_mangle)]
extern "C" fn sonde_agent_reserve(
    key: u64,
    bytes: u64,
    library: u64,
    lowest: u64,
    highest: u64,
) -> u64 {
    // SAFETY: one thread at a time is here, and no other code of the agent uses the list.
    let areas: &mut [Area; MAX_AREAS] = unsafe { &mut *(&raw mut STATE.areas) };
    let Some(area) = areas.iter_mut().find(|area| area.address == 0) else { return 0 };
    // The kernel's own choice is near other libraries. Above a program is its heap, which must be
    // able to grow, so the other tries are all below.
    let below = (16..31).filter_map(|bits| library.checked_sub(bytes.checked_add(1 << bits)?));
    for hint in [0].into_iter().chain(below) {
        let Some(address) = system::map_private(hint, bytes, READ_EXECUTE) else { break };
        if (lowest..=highest).contains(&address) {
            *area = Area { key, address };
            return address;
        }
        // SAFETY: it has just been mapped.
        unsafe { system::unmap(address, bytes) };
    }
    0
}
