//! The counter collector's keys and values.

use bytemuck::{Pod, Zeroable};

use crate::task::{Image, Pid};

/// The most events in one recording.
pub const MAX_EVENTS: usize = 24;

/// Returns the slot of the map `COUNTERS` that has one of a CPU's counters.
#[inline(always)]
pub fn counter_slot(cpu: u32, counter: usize) -> u32 {
    cpu * MAX_EVENTS as u32 + counter as u32
}

/// One reading of a counter, laid out as the kernel's `bpf_perf_event_value`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Reading {
    pub value: u64,
    pub enabled_ns: u64,
    /// This is less than `enabled_ns` if events took turns on the counters.
    pub running_ns: u64,
}

/// The key of `COUNTER_SUMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Key {
    pub image: Image,
    /// This is 0 while no thread of the target is on the CPU.
    pub pid: Pid,
    pub thread: Pid,
    pub cpu: u32,
}

/// The value of `COUNTER_SUMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CounterTotals {
    pub first_ns: u64,
    /// How often the thread left the CPU, and how long it had it in all.
    pub turns: u64,
    pub ran_ns: u64,
    /// How long the thread waited for this CPU after another thread of the target had displaced it.
    pub queued_ns: u64,
    pub readings: [Reading; MAX_EVENTS],
}
