//! The ring buffer of a perf event.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::PerfEventFd;

pub struct Ring {
    pub event: PerfEventFd,
    memory: NonNull<c_void>,
    page: usize,
    bytes: usize,
}

impl Ring {
    pub fn new(event: PerfEventFd, bytes: usize) -> Result<Self> {
        let page = rustix::param::page_size();
        let bytes = bytes.next_power_of_two().max(page);
        let length = NonZeroUsize::MIN.saturating_add(page + bytes - 1);
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks a free address.
        let memory = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, &event, 0) }
            .context("cannot map a perf ring buffer")?;
        Ok(Self { event, memory, page, bytes })
    }

    /// Takes all records out of the ring, and returns their bytes back to back.
    pub fn drain(&mut self) -> Vec<u8> {
        let control = self.memory.cast::<perf_event_mmap_page>().as_ptr();
        // SAFETY: the first page is the control page, and the kernel treats both words as atomic.
        let (head, tail) = unsafe {
            (
                AtomicU64::from_ptr(&raw mut (*control).data_head),
                AtomicU64::from_ptr(&raw mut (*control).data_tail),
            )
        };
        let (start, end) = (tail.load(Ordering::Relaxed), head.load(Ordering::Acquire));
        let (offset, length) = (start as usize % self.bytes, end.wrapping_sub(start) as usize);
        let before_wrap = length.min(self.bytes - offset);
        let mut records = Vec::with_capacity(length);
        for (offset, length) in [(offset, before_wrap), (0, length - before_wrap)] {
            // SAFETY: the kernel leaves the bytes between tail and head alone, and never lets
            // them outgrow the ring.
            records.extend_from_slice(unsafe {
                let data = self.memory.cast::<u8>().add(self.page + offset);
                std::slice::from_raw_parts(data.as_ptr(), length)
            });
        }
        tail.store(end, Ordering::Release);
        records
    }
}

impl AsRawFd for Ring {
    fn as_raw_fd(&self) -> RawFd {
        self.event.as_fd().as_raw_fd()
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this, and no reference into it outlives `drain`.
        let _ = unsafe { munmap(self.memory, self.page + self.bytes) };
    }
}
