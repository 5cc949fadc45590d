//! A task iterator that reports the registers of the target's threads, without stopping or waking
//! them.

use aya_ebpf::helpers::generated::{bpf_seq_write, bpf_task_pt_regs};
use bytemuck::Zeroable;
use sonde_common::mpi::frames::ThreadRegisters;

use crate::helpers::{field, read_kernel};
use crate::tasks;

/// The kernel's `bpf_iter__task`. The first field of `meta` is the file to write to.
#[repr(C)]
pub struct TaskIterator {
    meta: *const u64,
    task: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn thread_registers(context: &TaskIterator) -> i32 {
    let task = context.task;
    // The pointer is read back as a plain number, to which the verifier lets any offset be added.
    let address = || field((&raw const task) as u64, 0);
    if let Some((process, thread)) = (task != 0).then(|| tasks::member(address())).flatten() {
        let mut record =
            ThreadRegisters { pid: process.pid.get(), thread, ..ThreadRegisters::zeroed() };
        // SAFETY: the context holds a task that is not null, and the iterator's file.
        unsafe {
            read_kernel(&mut record.registers, bpf_task_pt_regs(task as *mut _) as u64);
            bpf_seq_write(
                *context.meta as *mut _,
                (&raw const record).cast(),
                size_of::<ThreadRegisters>() as u32,
            );
        }
    }
    0
}
