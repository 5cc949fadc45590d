//! Has a process count the calls of any of its functions.
//!
//! Each function's patch leads to a link that calls [the counter](crate::arch::counter). A [`plan`] has the links
//! of one binary. They, the counter and its [`table`] need memory in the process, the [`home`]. A thread maps
//! that when it comes to the [`doorway`]. [`entry`] takes a process through those steps.
//!
//! None of this calls a library, so it works from a program's first instruction on, and in static programs.
//! Each recording has links and a table of its own. A forked child counts in its parent's.

pub mod doorway;
pub mod entry;
mod home;
pub mod patching;
pub mod plan;
pub mod process;
mod sites;
pub mod table;
