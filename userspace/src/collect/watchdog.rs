//! Lets the target's waiting threads go while the recorder is blocked.
//!
//! Whoever removes a probe on this host holds the kernel's lock on trace events until every thread
//! has left the eBPF programs, where ours wait. If the recorder needs that lock before it can
//! release them, the three wait for each other.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use sonde_common::config::State;
use sonde_common::task::Pid;

use crate::kernel::map::Map;
use crate::kernel::proc;

const LOOK_EVERY: Duration = Duration::from_millis(500);

/// An idle recorder wakes several times between two looks.
const LOOKS: u32 = 6;

/// It watches until it is dropped.
pub struct Watchdog {
    _stop: mpsc::Sender<()>,
}

impl Watchdog {
    /// For the calling thread.
    pub fn start(state: Map<u32, u64>) -> Result<Self> {
        let recorder = Pid(rustix::thread::gettid().as_raw_pid() as u32);
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let (mut last, mut looks) = (None, 0u32);
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let sleep = proc::status(recorder).and_then(|status| status.sleep);
                looks = if sleep.is_some() && sleep == last { looks.saturating_add(1) } else { 0 };
                last = sleep;
                let _ = state.insert(State::Stalled as u32, (looks >= LOOKS).into());
            }
        })?;
        Ok(Self { _stop: stop })
    }
}
