//! Lets the target's waiting threads go while the recorder is blocked.
//!
//! Whoever removes a probe on this host holds the kernel's lock on trace events until every thread
//! has left the eBPF programs, where ours wait. If the recorder needs that lock before it can
//! release them, the three wait for each other.
//!
//! A waiting thread spins, so one with a real-time priority can also keep the recorder from its CPU.
//! The watchdog runs at the highest priority, and raises the recorder's above that thread's.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use sonde_common::config::State;
use sonde_common::task::Pid;

use crate::kernel::map::Map;
use crate::kernel::proc;
use crate::kernel::system::set_real_time_priority;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// An idle recorder wakes many times in as many looks.
const LOOKS: u32 = 30;

const HIGHEST_PRIORITY: u64 = 99;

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
            set_real_time_priority(Pid(0), HIGHEST_PRIORITY as _);
            let (mut last, mut looks, mut outranked) = (None, 0u32, 0);
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let waiter = state.get(State::WaiterPriority as u32).unwrap_or(0);
                if waiter > std::mem::replace(&mut outranked, waiter) {
                    set_real_time_priority(recorder, (waiter + 1).min(HIGHEST_PRIORITY) as _);
                }
                let sleep = proc::status(recorder).and_then(|status| status.sleep);
                looks = if sleep.is_some() && sleep == last { looks.saturating_add(1) } else { 0 };
                last = sleep;
                let _ = state.insert(State::Stalled as u32, (looks >= LOOKS).into());
            }
        })?;
        Ok(Self { _stop: stop })
    }
}
