//! sonde's eBPF programs, one module for each family.

#![no_std]
#![no_main]
#![feature(core_intrinsics)]
#![expect(internal_features, reason = "the BPF target's `AtomicU64` only loads and stores")]
#![expect(unsafe_code, reason = "every kernel helper is an unsafe call")]

mod arch;
mod calls;
mod counters;
mod glimpse;
mod helpers;
mod loader;
mod memory;
mod mpi;
mod samples;
mod state;
mod tasks;
mod wait;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier would refuse a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
