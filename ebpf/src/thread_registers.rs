//! A task iterator that reports the registers of the target's threads, without stopping or waking
//! them.

use aya_ebpf::helpers::generated::{bpf_seq_write, bpf_task_pt_regs};
use bytemuck::Zeroable;
use sonde_common::mpi::frames::ThreadRegisters;

use crate::helpers::{field, read_kernel};
use crate::state::config;
use crate::tasks;

/// The kernel's `bpf_iter__task`. The first field of `meta` is the file to write to.
#[repr(C)]
pub struct TaskIterator {
    meta: *const u64,
    task: u64,
}

impl TaskIterator {
    /// Returns the addresses of the task and of its user registers. After the last task there is none.
    #[inline(always)]
    pub fn task(&self) -> Option<(u64, u64)> {
        let task = self.task;
        // SAFETY: the argument is a task that is not null.
        (task != 0).then(|| (task, unsafe { bpf_task_pt_regs(task as *mut _) } as u64))
    }
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn thread_registers(context: &TaskIterator) -> i32 {
    if let Some((task, registers)) = context.task()
        && let Some((process, thread)) = tasks::member(task)
    {
        let mut record =
            ThreadRegisters { pid: process.pid.get(), thread, ..ThreadRegisters::zeroed() };
        record.thread_pointer = field(task, config!(offsets.task_thread_pointer));
        read_kernel(&mut record.registers, registers);
        // SAFETY: the context holds the iterator's file.
        unsafe {
            bpf_seq_write(
                *context.meta as *mut _,
                (&raw const record).cast(),
                size_of::<ThreadRegisters>() as u32,
            );
        }
    }
    0
}
