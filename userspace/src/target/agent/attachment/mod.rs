//! Attaches the agent to one library of one process, from the first patch to the removal of the
//! last. Each attachment has a thread of its own, the [`worker`].
//!
//! Collectors that record the same process share its agent and its patches. They take turns by
//! [`locks`](super::locks), and the last one to leave puts the original code back ([`restore`]).

mod request;
mod restore;
mod triggers;
mod worker;

use std::sync::{Arc, OnceLock};

use anyhow::Result;

pub use self::request::{Report, Request};
pub use self::restore::patched_functions;
use self::worker::Worker;
use super::slot::Slot;
use super::worker_thread::WorkerThread;

/// The collector's handle on a worker. Dropping it waits until the worker has left the process.
pub struct Attachment {
    pub worker: WorkerThread,
    slot: Arc<OnceLock<Slot>>,
}

impl Attachment {
    pub fn start(request: Request) -> Result<Self> {
        let slot = request.slot.clone();
        Ok(Self {
            worker: WorkerThread::start(move |control| Worker { request, control }.run())?,
            slot,
        })
    }

    /// Tells the worker to leave the process, and does not wait for that.
    pub fn cancel(&self) {
        self.worker.cancel();
        if let Some(slot) = self.slot.get() {
            slot.interrupt_wait();
        }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.cancel();
    }
}
