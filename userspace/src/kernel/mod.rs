//! The kernel's interfaces, made safe. This is the only home of `unsafe`.

#![expect(unsafe_code, reason = "no library wraps these system calls")]

mod bpf;
pub mod chase;
pub mod daemon;
pub mod entry_stub;
pub mod futex;
pub mod map;
pub mod memory;
pub mod numa;
mod offsets;
pub mod perf;
pub mod pmu;
pub mod proc;
pub mod processor;
pub mod programs;
pub mod signals;
pub mod stubs;
pub mod system;
pub mod ticks;
pub mod uprobes;
pub mod witness;
