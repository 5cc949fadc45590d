//! The pointer-chasing loops of the cache benchmark. Safe code would add bounds checks to what they
//! time.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

/// A slot holds the pointer to the next, and a word for the read-write kernel to change.
pub const SLOT_BYTES: usize = 16;

/// An anonymous mapping whose pages are untouched at first.
pub struct Buffer {
    memory: NonNull<c_void>,
    bytes: usize,
}

/// A closed cycle of pointers through a buffer.
pub struct Chain<'a> {
    at: *mut usize,
    _buffer: &'a mut Buffer,
}

impl Buffer {
    pub fn new(bytes: usize) -> Result<Self> {
        let (length, access) = (
            NonZeroUsize::new(bytes).context("the size is 0")?,
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
        );
        // SAFETY: the kernel picks a free address.
        let memory = unsafe { mmap_anonymous(None, length, access, MapFlags::MAP_PRIVATE) };
        Ok(Self {
            memory: memory.with_context(|| format!("cannot allocate {bytes} bytes"))?,
            bytes,
        })
    }

    /// Asks for huge pages or forbids them. A kernel without them refuses either advice, and uses
    /// small pages.
    pub fn with_huge_pages(self, wanted: bool) -> Self {
        let advice = if wanted { MmapAdvise::MADV_HUGEPAGE } else { MmapAdvise::MADV_NOHUGEPAGE };
        // SAFETY: the range is this buffer, and the advice changes no contents.
        let _ = unsafe { madvise(self.memory, self.bytes, advice) };
        self
    }

    pub fn on_node(self, node: u32) -> Result<Self> {
        let mut mask = vec![0u64; node as usize / 64 + 2];
        mask[node as usize / 64] = 1 << (node % 64);
        // SAFETY: the range is this buffer, and the mask has that many bits.
        let result = unsafe {
            libc::syscall(
                libc::SYS_mbind,
                self.memory.as_ptr(),
                self.bytes,
                libc::MPOL_BIND,
                mask.as_ptr(),
                mask.len() * 64,
                0,
            )
        };
        ensure!(
            result == 0,
            "cannot take memory from node {node}: {}",
            std::io::Error::last_os_error()
        );
        Ok(self)
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the mapping is that long, zeroed at first, and this buffer's alone.
        unsafe { std::slice::from_raw_parts_mut(self.memory.as_ptr().cast(), self.bytes) }
    }

    /// Links the slots at `offsets` into a cycle, in that order. It returns `None` if there are no
    /// offsets, or if one is misaligned or out of bounds.
    pub fn link(&mut self, offsets: impl Iterator<Item = usize>) -> Option<Chain<'_>> {
        let (base, bytes) = (self.memory.as_ptr().cast::<usize>(), self.bytes);
        let mut slots = offsets.map(|offset| {
            (offset % SLOT_BYTES == 0 && offset < bytes.checked_sub(SLOT_BYTES - 1)?)
                .then_some(base.wrapping_byte_add(offset))
        });
        let first = slots.next()??;
        let mut last = first;
        for slot in slots.chain([Some(first)]) {
            // SAFETY: each slot is aligned and inside the buffer.
            unsafe { last.write(slot?.expose_provenance()) };
            last = slot?;
        }
        Some(Chain { at: first, _buffer: self })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this, and whatever borrowed it is gone.
        let _ = unsafe { munmap(self.memory, self.bytes) };
    }
}

impl Chain<'_> {
    /// Takes `steps` more steps along the chain, from the slot at which the last call stopped.
    pub fn follow<const WRITES: bool>(&mut self, steps: usize) {
        let mut at = self.at;
        for _ in 0..steps {
            // SAFETY: every slot that can be reached points at a slot, and has a second word.
            unsafe {
                if WRITES {
                    at.add(1).write_volatile(steps);
                }
                at = std::ptr::with_exposed_provenance_mut(at.read_volatile());
            }
        }
        self.at = at;
    }
}
