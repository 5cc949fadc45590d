//! sonde, an eBPF profiler for HPC and systems work. docs/architecture.md is the map.
//!
//! The command line and the files that it writes are the interface; this library only backs the
//! binary.

mod analyze;
mod arch;
mod cache;
mod cli;
mod collect;
mod console;
mod costs;
mod kernel;
mod profile;
#[cfg(test)]
mod properties;
mod render;
mod session;
mod store;
mod symbols;
mod target;

pub use cli::main;
