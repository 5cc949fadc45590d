//! Lets the target's waiting threads go while the control thread is blocked.
//!
//! Whoever removes a probe on this host holds the kernel's lock on trace events until every thread
//! has left the eBPF programs, where ours wait. If the control thread needs that lock before it can
//! release them, the three wait for each other.
//!
//! A waiting thread spins, so one with a real-time priority can also keep sonde from its CPU. The
//! watchdog runs at the highest priority, and raises those of sonde's two threads above that thread's.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::Result;
use sonde_common::config::State;
use sonde_common::task::Pid;

use crate::collect::sources::ebpf::Ebpf;
use crate::kernel::proc;
use crate::kernel::system::{own_thread, set_real_time_priority};
use crate::kernel::uprobes::keepers;

const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The control thread counts as blocked after this many looks. An idle one wakes often in that time.
const LOOKS: u32 = 30;

const HIGHEST_PRIORITY: u64 = 99;

/// It watches until it is dropped.
pub struct Watchdog {
    _stop: mpsc::Sender<()>,
}

impl Watchdog {
    /// The calling thread is the control thread.
    pub fn start(ebpf: Arc<Ebpf>, aggregator: Pid) -> Result<Self> {
        let control = own_thread();
        let (stop, stopped) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            set_real_time_priority(Pid(0), HIGHEST_PRIORITY as _);
            let (mut last, mut looks, mut outranked, mut caught_up) = (None, 0u32, 0, 0);
            while stopped.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                let waiter = ebpf.get(State::WaiterPriority);
                if waiter > std::mem::replace(&mut outranked, waiter) {
                    set_real_time_priority(control, (waiter + 2).min(HIGHEST_PRIORITY) as _);
                    set_real_time_priority(aggregator, (waiter + 1).min(HIGHEST_PRIORITY) as _);
                }
                // Reading /proc costs far more than to see that the control thread gets on.
                let before = std::mem::replace(&mut caught_up, ebpf.get(State::CaughtUp));
                let sleep = (before == caught_up).then(|| sleep_of(control)).flatten();
                looks = if sleep.is_some() && sleep == last { looks.saturating_add(1) } else { 0 };
                last = sleep;
                let _ = ebpf.set(State::Stalled, (looks >= LOOKS).into());
            }
        })?;
        Ok(Self { _stop: stop })
    }
}

/// Returns a number that stays the same while the control thread sleeps, and so do the keepers that it
/// may be waiting for. It is `None` if one of them can run.
fn sleep_of(control: Pid) -> Option<u64> {
    let sleep = |thread| proc::status(thread)?.sleep;
    Some(sleep(control)? + keepers().into_iter().map(sleep).sum::<Option<u64>>()?)
}
