//! A thread that works on one process, and its two signals with the control thread.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// The control thread's handle on a worker. Dropping it cancels the worker, and waits for its end.
pub struct WorkerThread {
    is_cancelled: Arc<AtomicBool>,
    may_resume: Cell<Option<mpsc::Receiver<()>>>,
    thread: Option<JoinHandle<()>>,
}

impl WorkerThread {
    pub fn start(work: impl FnOnce(&Control) + Send + 'static) -> Result<Self> {
        let (is_cancelled, (resume, may_resume)) =
            (Arc::new(AtomicBool::new(false)), mpsc::channel());
        let control = Control { is_cancelled: is_cancelled.clone(), resume };
        let thread =
            std::thread::Builder::new().stack_size(256 << 10).spawn(move || work(&control));
        let thread = Some(thread.context("sonde can start no more threads")?);
        Ok(Self { is_cancelled, may_resume: Cell::new(Some(may_resume)), thread })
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
        if let Some(thread) = &self.thread {
            thread.thread().unpark();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

impl Drop for WorkerThread {
    fn drop(&mut self) {
        self.cancel();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The worker's end of the signals.
pub struct Control {
    is_cancelled: Arc<AtomicBool>,
    resume: mpsc::Sender<()>,
}

impl Control {
    /// Tells the collector that it need hold the process no longer.
    pub fn let_process_resume(&self) {
        let _ = self.resume.send(());
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Acquire)
    }

    /// Sleeps between two polls of a wait that began at `start`, and the longer the older that wait
    /// is. It fails once the worker is cancelled.
    pub fn back_off(&self, start: Instant) -> Result<()> {
        let time =
            (start.elapsed() / 20).clamp(Duration::from_micros(200), Duration::from_millis(50));
        ensure!(!self.is_cancelled(), "the recording has ended");
        std::thread::park_timeout(time);
        Ok(())
    }
}
