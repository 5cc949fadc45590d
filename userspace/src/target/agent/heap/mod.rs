//! Has the agent track a process's heap blocks, and reads what it has found.
//!
//! The [`allocator`]s' functions are patched as MPI's are. But the agent that they lead to is not loaded
//! with `dlopen`, which is unsafe inside `malloc` and would change every program's heap. It is a
//! [`copy`] in anonymous memory. [`entry`] takes a process through those steps, and [`table`] reads.

pub mod allocator;
pub mod copy;
pub mod entry;
pub mod table;
