//! What the collector asks of an attachment, and what that reports back.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use sonde_common::agent;
use sonde_common::task::Pid;

use crate::target::agent::entrance::Entrance;
use crate::target::agent::permission::Permission;
use crate::target::agent::plan::Plan;
use crate::target::agent::slot::Slot;

pub struct Request {
    pub pid: Pid,
    pub plan: Arc<Plan>,
    /// The library's load bias: its run-time minus its link-time addresses.
    pub bias: u64,
    /// An error here matters only if the process has no agent yet.
    pub entrance: Result<Entrance>,
    pub permission: Permission,
    /// The library has just been mapped, and none of its code runs until the worker lets the
    /// process resume.
    pub is_held: bool,
    /// The library was mapped during the recording.
    pub is_new: bool,
    /// The recording's slot starts with these contents.
    pub head: agent::Slot,
    /// All libraries of a process share one slot. The first attachment to get that far claims it.
    pub slot: Arc<OnceLock<Slot>>,
    pub report: Box<dyn Fn(Report) + Send + Sync>,
}

pub enum Report {
    /// The agent now counts the library's calls, except those of the `missed` functions.
    Entered { trampolines: Range<u64>, missed: Vec<&'static str> },
    /// The agent cannot count in this process. A thread that has come to the stub waits there until
    /// the attachment is cancelled. If the process `is_early`, it has made no call that counts.
    Refused { reason: String, is_early: bool },
    /// A thread of the process waits for an unwind rule.
    UnwindRequest,
}
