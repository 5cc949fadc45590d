//! The worker's end of its two signals with the collector's main thread.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

pub struct Control {
    is_cancelled: Arc<AtomicBool>,
    resume: mpsc::Sender<()>,
}

impl Control {
    pub fn new(is_cancelled: Arc<AtomicBool>, resume: mpsc::Sender<()>) -> Self {
        Self { is_cancelled, resume }
    }

    /// Tells the collector that it need hold the process no longer.
    pub fn let_process_resume(&self) {
        let _ = self.resume.send(());
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Acquire)
    }

    /// Sleeps between two polls of a wait that began at `start`, and the longer the older that wait
    /// is. It fails once the attachment is cancelled.
    pub fn back_off(&self, start: Instant) -> Result<()> {
        let time =
            (start.elapsed() / 20).clamp(Duration::from_micros(200), Duration::from_millis(50));
        ensure!(!self.is_cancelled(), "the recording has ended");
        std::thread::park_timeout(time);
        Ok(())
    }
}
