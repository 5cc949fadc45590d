//! Carries the events of the target's processes from the control thread to the aggregation thread.
//! The control thread never waits here.

use std::sync::{Arc, mpsc};

use tokio::sync::Notify;

use crate::kernel::system::now_ns;
use crate::target::processes::ProcessEvent;

/// Some events, and a time up to which all have now been sent. The instrumenters have told their
/// collectors all that follows from those.
type Update = (Vec<ProcessEvent>, u64);

pub struct Feeder {
    updates: Option<mpsc::Sender<Update>>,
    asked: Arc<Notify>,
}

pub struct Feed {
    updates: mpsc::Receiver<Update>,
    asked: Arc<Notify>,
    known_ns: u64,
}

pub fn feed() -> (Feeder, Feed) {
    let ((sender, updates), asked) = (mpsc::channel(), Arc::new(Notify::new()));
    (Feeder { updates: Some(sender), asked: asked.clone() }, Feed { updates, asked, known_ns: 0 })
}

impl Feeder {
    /// Waits until the other end wants an update.
    pub async fn asked(&self) {
        self.asked.notified().await;
    }

    pub fn send(&self, events: Vec<ProcessEvent>, time_ns: u64) {
        if let Some(updates) = &self.updates {
            let _ = updates.send((events, time_ns));
        }
    }

    /// The other end takes it that nothing more happens.
    pub fn close(&mut self) {
        self.updates = None;
    }
}

impl Feed {
    /// All events up to this time have been received.
    pub fn known_ns(&self) -> u64 {
        self.known_ns
    }

    /// Gives the events up to `time_ns` at least, and asks for them if they have not been sent.
    pub fn receive(&mut self, time_ns: u64) -> Vec<ProcessEvent> {
        // A time that comes from the target may lie in the future.
        let (time_ns, mut all) = (time_ns.min(now_ns()), Vec::new());
        while self.known_ns < time_ns {
            let update = self.updates.try_recv().or_else(|_| {
                self.asked.notify_one();
                self.updates.recv()
            });
            let (events, known_ns) = update.unwrap_or_else(|_| (Vec::new(), now_ns()));
            all.extend(events);
            self.known_ns = known_ns;
        }
        all
    }
}
