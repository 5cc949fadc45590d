//! The counter collector's keys and values.

use bytemuck::{Pod, Zeroable};

use crate::task::{Image, Pid};

/// The most events in one recording. Each has a map, from `EVENT_0` on, with a slot for each CPU.
pub const MAX_EVENTS: usize = 24;

/// As the kernel's `bpf_perf_event_value`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Reading {
    pub value: u64,
    pub enabled_ns: u64,
    /// Less than `enabled_ns` if events took turns on the counters.
    pub running_ns: u64,
}

/// The key of `COUNTER_SUMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Key {
    pub image: Image,
    /// 0 while no thread of the target is on the CPU.
    pub pid: Pid,
    pub thread: Pid,
    pub cpu: u32,
}

/// The value of `COUNTER_SUMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CounterTotals {
    pub first_ns: u64,
    /// How often the thread left the CPU, and how long reading the counters took then.
    pub turns: u64,
    pub reading_ns: u64,
    /// How long it waited for this CPU after another thread of the target had taken its last.
    pub queued_ns: u64,
    pub readings: [Reading; MAX_EVENTS],
    /// How much of each value has gone out with clock samples.
    pub sampled: [u64; MAX_EVENTS],
}
