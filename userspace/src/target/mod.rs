//! What is profiled: starting it, and following its processes and their mappings.

pub mod agent;
pub mod generated;
pub mod job;
pub mod launch;
mod layout;
pub mod modules;
pub mod predict;
pub mod preload;
pub mod processes;
pub mod running;
pub mod scanner;
pub mod source_file;
pub mod tracker;
pub mod user;
