//! The end of every system call on the host. One program serves all measurements, since each program
//! there costs every process.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use sonde_common::arch::{MMAP, MREMAP, MUNMAP, file_use};

use crate::arch::saved_system_call;
use crate::state::config;
use crate::{files, memory};

#[btf_tracepoint(function = "sys_exit")]
pub fn system_call_left(context: BtfTracePointContext) {
    let number = saved_system_call(context.arg(0));
    if let Some(used) = file_use(number).filter(|_| config!(times_files) != 0) {
        files::leave(used, context.arg(1));
    } else if matches!(number, MMAP | MREMAP | MUNMAP) && config!(follows_memory) != 0 {
        memory::mapping_changed(context.arg(0), context.arg(1));
    }
}
