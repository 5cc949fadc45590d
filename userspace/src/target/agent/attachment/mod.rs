//! Attaches the agent to one library of one process, from the first patch to the removal of the
//! last. Each attachment has a thread of its own, the [`worker`].
//!
//! Collectors that record the same process share its agent and its patches. They take turns by
//! [`locks`], and the last one to leave puts the original code back ([`restore`]).

mod control;
mod locks;
mod request;
mod restore;
mod triggers;
mod worker;

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};

use self::control::Control;
pub use self::request::{Report, Request};
pub use self::restore::patched_functions;
use self::worker::Worker;
use super::slot::Slot;

/// The collector's handle on a worker. Dropping it waits until the worker has left the process.
pub struct Attachment {
    is_cancelled: Arc<AtomicBool>,
    slot: Arc<OnceLock<Slot>>,
    may_resume: Cell<Option<mpsc::Receiver<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl Attachment {
    pub fn start(request: Request) -> Result<Self> {
        let (is_cancelled, slot) = (Arc::new(AtomicBool::new(false)), request.slot.clone());
        let (resume, may_resume) = mpsc::channel();
        let worker = Worker { request, control: Control::new(is_cancelled.clone(), resume) };
        let thread = std::thread::Builder::new().stack_size(256 << 10).spawn(move || worker.run());
        Ok(Self {
            is_cancelled,
            slot,
            may_resume: Cell::new(Some(may_resume)),
            thread: Some(thread.context("sonde can start no more threads")?),
        })
    }

    /// Returns once the process can go on: its next call will be seen, or it has been refused.
    pub fn wait(&self) {
        if let Some(may_resume) = self.may_resume.take() {
            let _ = may_resume.recv_timeout(Duration::from_secs(10));
        }
    }

    /// Tells the worker to leave the process, and does not wait for that.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Release);
        if let Some(slot) = self.slot.get() {
            slot.interrupt_wait();
        }
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
