//! sonde's eBPF programs. `calls`, `counters`, `events`, `files`, `loader`, `lookups`, `memory`,
//! `mpi`, `samples`, `scheduler`, `tasks` and `thread_registers` have the programs, and the others have
//! what those share.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target's `AtomicU64` only loads and stores")]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

mod arch;
mod calls;
mod counters;
mod events;
mod files;
mod helpers;
mod loader;
mod lookups;
mod maps;
mod memory;
mod mpi;
mod notices;
mod python;
mod returns;
mod samples;
mod scheduler;
mod stack;
mod state;
mod system_calls;
mod tasks;
mod thread_registers;
mod wait;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// This is never linked in, since the verifier would refuse a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
