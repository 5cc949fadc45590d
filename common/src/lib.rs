//! What sonde's eBPF programs and their loader share: map keys and values, events, and the table
//! of MPI operations.
//!
//! Every type here crosses the kernel boundary as raw bytes, so none has padding.

#![no_std]

pub mod calls;
pub mod config;
pub mod counters;
pub mod event;
pub mod generic;
pub mod loss;
pub mod mpi;
pub mod sample;
pub mod task;
