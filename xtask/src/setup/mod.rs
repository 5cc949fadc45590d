//! Installs what a command needs and the machine lacks.

pub mod apt;
mod bpf;
mod rust;

pub use bpf::{BpfTools, bpf_tools};
