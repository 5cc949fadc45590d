//! Brings the agent into a process, patches MPI's functions to lead to it, and undoes the patches.
//!
//! No thread is stopped for this. The collector first patches functions to lead to a small stub
//! ([`entrance`]). The first thread to call one loads the agent ([`loading`]). The patches are then
//! changed to lead to the agent's trampolines ([`plan`], [`patches`]), and the agent counts in a
//! [`slot`] of shared memory. [`attachment`] takes a process through those steps.

pub mod attachment;
pub mod entrance;
pub mod image;
mod loading;
pub mod patches;
pub mod permission;
pub mod plan;
mod quiescence;
pub mod slot;
