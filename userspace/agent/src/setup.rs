//! The memory that the agent needs before it can count. The collector has a thread of the target
//! call the functions here, one at a time, and only where the memory is not there yet.

use core::sync::atomic::{AtomicU64, Ordering};

use sonde_common::agent::{Area, Header, MAX_AREAS, SHARED_FILE_NAME, SLOTS, State, slot_offset};

use crate::arch::PAGE_BYTES;
use crate::arena::{FIRST_VIEW_BYTES, Views};
use crate::system::{self, MemoryFile, READ_EXECUTE};

#[unsafe(export_name = "sonde_agent_state")]
static mut STATE: State = bytemuck::zeroed();

/// A forked child finds it zeroed, so its calls never go to its parent's figures.
#[repr(C)]
pub struct Root {
    /// The address of the [`Header`]. It is set last.
    header: AtomicU64,
    /// The collector sets it once the shared file has its size.
    is_ready: AtomicU64,
    /// The address of the vDSO's `clock_gettime`, or 0.
    pub clock: AtomicU64,
    pub views: [Views; SLOTS],
}

/// `None` where the process has no shared memory of its own.
#[inline(always)]
pub fn root() -> Option<(&'static Root, *mut Header)> {
    // SAFETY: the word is 0 or the address of a page that is never unmapped, and zeroes make a `Root`.
    let root = unsafe { ((&raw const STATE.root).read_volatile() as *const Root).as_ref()? };
    let is_ready = root.is_ready.load(Ordering::Acquire) != 0;
    is_ready.then(|| (root, root.header.load(Ordering::Relaxed) as *mut Header))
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
    // SAFETY: one thread at a time is here, and the page is as in `root`.
    let root = unsafe {
        if STATE.root == 0 {
            STATE.root = system::map_page_wiped_on_fork()?;
        }
        &*(STATE.root as *const Root)
    };
    let file = MemoryFile::create(SHARED_FILE_NAME)?;
    for (slot, views) in root.views.iter().enumerate() {
        views.start(file.map(slot_offset(slot), FIRST_VIEW_BYTES.into())?);
    }
    root.clock.store(clock, Ordering::Relaxed);
    root.header.store(file.map(0, PAGE_BYTES)?, Ordering::Release);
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
