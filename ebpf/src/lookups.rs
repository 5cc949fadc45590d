//! Programs that the collector runs by itself, to look something up in the kernel.

use core::ffi::c_void;

use aya_ebpf::helpers::generated::{bpf_find_vma, bpf_snprintf};
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use sonde_common::lookups::{KernelName, RealInode};

use crate::helpers::{current_task, field};
use crate::state::config;

#[map]
static KERNEL_NAME: Array<KernelName> = Array::with_max_entries(1, 0);

#[map]
static REAL_INODE: Array<RealInode> = Array::with_max_entries(1, 0);

static FORMAT: [u8; 4] = *b"%ps\0";

/// This is far quicker than to read all of `/proc/kallsyms`.
#[raw_tracepoint]
pub fn name_kernel_address(context: RawTracePointContext) {
    let (mut address, Some(name)) = (context.arg::<u64>(0), KERNEL_NAME.get_ptr_mut(0)) else {
        return;
    };
    let bytes = size_of::<KernelName>() as u32;
    // SAFETY: the helper writes at most the given size, and the format takes one word.
    unsafe { bpf_snprintf(name.cast(), bytes, FORMAT.as_ptr().cast(), &raw mut address, 8) };
}

/// Looks at the collector's own mapping at an address. No system call tells what lies below an overlay.
#[raw_tracepoint]
pub fn find_real_inode(context: RawTracePointContext) {
    extern "C" fn found(_task: u64, mapping: u64, _: u64) -> u64 {
        let file = field(mapping, config!(offsets.vma_file));
        let inode = field(file, config!(offsets.file_inode));
        let system = field(inode, config!(offsets.inode_system));
        let real = RealInode {
            number: field(inode, config!(offsets.inode_number)),
            device: field(system, config!(offsets.system_device)),
            magic: field(system, config!(offsets.system_magic)),
        };
        let _ = REAL_INODE.set(0, real, 0);
        0
    }
    let (task, mut unused) = (current_task() as *mut _, 0u64);
    // SAFETY: `found` has the signature that the helper calls.
    unsafe {
        bpf_find_vma(task, context.arg(0), found as *mut c_void, (&raw mut unused).cast(), 0)
    };
}
