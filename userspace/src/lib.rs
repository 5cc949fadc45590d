//! sonde, an eBPF profiler for HPC and systems work. docs/architecture.md is the map.
//!
//! The command line and the files that it writes are the interface; this library only backs the
//! binary.

mod analyze;
mod cache;
mod cli;
mod collect;
mod kernel;
mod profile;
mod render;
mod symbols;
mod target;

pub use cli::main;
