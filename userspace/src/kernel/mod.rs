//! Safe wrappers of the kernel's interfaces. In the binary, only this module and `arch` have
//! `unsafe` code.

#![expect(unsafe_code, reason = "no library wraps these system calls")]

mod bpf;
mod btf;
pub mod chase;
pub mod daemon;
pub mod futex;
mod loader;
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
pub mod system;
pub mod thread;
pub mod ticks;
pub mod uprobes;
pub mod witness;
