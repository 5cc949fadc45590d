//! Names an address of the kernel's code. The collector runs this program by itself, which is far
//! quicker than to read all of `/proc/kallsyms`.

use aya_ebpf::helpers::generated::bpf_snprintf;
use aya_ebpf::macros::{map, raw_tracepoint};
use aya_ebpf::maps::Array;
use aya_ebpf::programs::RawTracePointContext;
use sonde_common::kernel_names::KernelName;

#[map]
static KERNEL_NAME: Array<KernelName> = Array::with_max_entries(1, 0);

static FORMAT: [u8; 4] = *b"%ps\0";

#[raw_tracepoint]
pub fn name_kernel_address(context: RawTracePointContext) {
    let (mut address, Some(name)) = (context.arg::<u64>(0), KERNEL_NAME.get_ptr_mut(0)) else {
        return;
    };
    let bytes = size_of::<KernelName>() as u32;
    // SAFETY: the helper writes at most the given size, and the format takes one word.
    unsafe { bpf_snprintf(name.cast(), bytes, FORMAT.as_ptr().cast(), &raw mut address, 8) };
}
