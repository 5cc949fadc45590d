//! The hits that a process's probes have missed, before they went in or between two bursts.

use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone, Copy, Default)]
pub struct Missed {
    /// The process had made no call that counts when its probes first went in.
    pub is_early: bool,
    /// The stretch that led to the first pause began at this time. It is 0 if there has been no pause.
    pub since_ns: u64,
    /// This is the estimate for the pauses that are over.
    pub hits: f64,
    /// During a pause, these are its start and the hits that the process would make each nanosecond.
    pub pause: Option<(u64, f64)>,
}

impl Missed {
    pub fn hits_until(&self, time_ns: u64) -> f64 {
        let in_pause = |(start_ns, rate)| rate * time_ns.saturating_sub(start_ns) as f64;
        self.hits + self.pause.map_or(0.0, in_pause)
    }
}

/// The thread that switches the probes writes it, and the collector reads it.
#[derive(Clone, Default)]
pub struct SharedMissed(Arc<Mutex<Missed>>);

impl SharedMissed {
    pub fn get(&self) -> Missed {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set(&self, missed: Missed) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = missed;
    }
}
