//! Holds a job's processes as they load code, where there is no eBPF to do that.
//!
//! `LD_PRELOAD` brings a small [`library`] into the command. That connects to the [`server`] and waits, until
//! the collector has patched what the process has mapped. The collector also puts in [`hooks`], by which the
//! process comes back after each `dlopen` and before each `execve`. The next program gets the library only if
//! it has the [`suitability`] for that. The command itself gets it as the [`client`] asks for it.

pub mod client;
pub mod hooks;
pub mod library;
pub mod server;
mod suitability;
