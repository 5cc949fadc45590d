//! Futexes in memory that is shared with another process.

use std::ffi::c_void;
use std::fs::File;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use rustix::fs::{SealFlags, fcntl_get_seals};
use rustix::thread::futex;

const BYTES: usize = 4096;

/// A shared mapping of the first page of a memfd.
pub struct SharedWords(NonNull<c_void>);

// SAFETY: the memory is only used as atomics.
unsafe impl Send for SharedWords {}
// SAFETY: the memory is only used as atomics.
unsafe impl Sync for SharedWords {}

impl SharedWords {
    pub fn map(file: &File) -> Result<Self> {
        // Without the seal, the other process could shorten the file, and a read would raise
        // SIGBUS.
        let is_sealed = fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        ensure!(
            is_sealed && file.metadata()?.len() >= BYTES as u64,
            "the shared file is not sealed"
        );
        let (length, access) = (
            NonZeroUsize::MIN.saturating_add(BYTES - 1),
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
        );
        // SAFETY: the kernel picks a free address.
        let memory = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, file, 0) };
        Ok(Self(memory.context("cannot map the shared file")?))
    }

    /// Returns the word at `offset`, which is in bytes.
    pub fn at(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the index is within the mapping, which lasts as long as `self`.
        unsafe { self.0.cast::<AtomicU32>().add(offset % BYTES / 4).as_ref() }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: `map` mapped exactly this, and no reference into it outlives `self`.
        let _ = unsafe { munmap(self.0, BYTES) };
    }
}

/// Returns once `word` differs from `value`, when woken, or after `patience`.
pub fn wait(word: &AtomicU32, value: u32, patience: Duration) {
    let _ = futex::wait(word, futex::Flags::empty(), value, patience.try_into().ok().as_ref());
}

pub fn wake_all(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
}

/// The kernel's `robust_list_head`, and a list of one entry.
#[repr(C)]
struct RobustList {
    first: usize,
    /// The kernel adds this to an entry's address to find its futex.
    futex_offset: isize,
    pending: usize,
    entry: usize,
}

/// Keeps the calling thread's id in a word, until this is dropped or that thread dies.
///
/// The word is a robust futex. The C library's robust mutexes keep pointers beside theirs, where
/// the other process could change them. A thread has one robust list, so the owning thread must not
/// use those mutexes.
pub struct Ownership<'a> {
    word: &'a AtomicU32,
    /// As a raw pointer, it also keeps the value from being sent to another thread.
    list: *mut RobustList,
}

impl<'a> Ownership<'a> {
    /// Takes the word, unless its value is no longer `free`.
    pub fn take(word: &'a AtomicU32, free: u32) -> Option<Self> {
        let list =
            Box::into_raw(Box::new(RobustList { first: 0, futex_offset: 0, pending: 0, entry: 0 }));
        // SAFETY: the list is new, and `drop` takes it from the kernel before it frees it.
        let is_listed = unsafe {
            let entry = (&raw mut (*list).entry).expose_provenance();
            ((*list).first, (*list).entry) = (entry, list.expose_provenance());
            (*list).futex_offset = word.as_ptr().addr().wrapping_sub(entry) as isize;
            libc::syscall(libc::SYS_set_robust_list, list, 3 * size_of::<usize>()) == 0
        };
        let ownership = Self { word, list };
        let take = || word.compare_exchange(free, own_id(), Ordering::AcqRel, Ordering::Relaxed);
        (is_listed && take().is_ok()).then_some(ownership)
    }
}

fn own_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

impl Drop for Ownership<'_> {
    fn drop(&mut self) {
        let _ = self.word.compare_exchange(own_id(), 0, Ordering::AcqRel, Ordering::Relaxed);
        // SAFETY: a null head unregisters the list, so nothing refers to it when it is freed.
        unsafe {
            libc::syscall(libc::SYS_set_robust_list, 0usize, 3 * size_of::<usize>());
            drop(Box::from_raw(self.list));
        }
    }
}
