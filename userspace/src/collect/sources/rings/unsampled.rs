//! Makes ticks without a stack of the CPU time that the clock has not sampled.
//!
//! For most users the kernel drops the samples that fall into itself, and `/proc` tells how much time that was.
//! And each thread has a clock of its own, which never ticks in a short one.

use sonde_common::sample::ThreadState;
use sonde_common::waits::ThreadTimes;

use super::outbox::{Contents, Outbox};
use super::thread::Thread;
use crate::collect::settings::Settings;
use crate::kernel::perf::may_count_kernel;
use crate::kernel::proc;

const READ_EVERY_NS: u64 = 100_000_000;

pub struct Unsampled {
    period_ns: u64,
    /// The threads that have ended have run this much longer than their ticks say.
    balance_ns: i64,
}

impl Unsampled {
    pub fn new(settings: &Settings) -> Self {
        Self { period_ns: settings.sampling.period_ns, balance_ns: 0 }
    }

    pub fn poll(&self, thread: &mut Thread, time_ns: u64, outbox: &mut Outbox) {
        if time_ns >= thread.kernel_read.0 + READ_EVERY_NS {
            self.read_kernel_time(thread, time_ns, outbox);
        }
    }

    fn read_kernel_time(
        &self,
        thread: &mut Thread,
        time_ns: u64,
        outbox: &mut Outbox,
    ) -> Option<()> {
        let lacking_ns = thread.times.running_ns().saturating_sub(thread.sampled_ns);
        (lacking_ns >= 2 * self.period_ns && thread.cpu.is_some() && !may_count_kernel())
            .then_some(())?;
        let grown_ns =
            proc::kernel_time_ns(thread.id())?.saturating_sub(thread.kernel_ns).min(lacking_ns);
        thread.kernel_read = (time_ns, grown_ns as f64 / lacking_ns as f64);
        let ticks = grown_ns / self.period_ns;
        thread.kernel_ns += ticks * self.period_ns;
        self.tick(thread, ThreadState::KERNEL, ticks, outbox);
        Some(())
    }

    /// The thread or the recording has ended.
    pub fn close(&mut self, thread: &mut Thread, outbox: &mut Outbox) {
        if thread.cpu.is_none() {
            return;
        }
        self.read_kernel_time(thread, thread.times.sums.since_ns, outbox);
        self.balance_ns += thread.times.running_ns() as i64 - thread.sampled_ns as i64;
        let ticks = self.balance_ns.max(0) as u64 / self.period_ns;
        self.balance_ns -= (ticks * self.period_ns) as i64;
        let state =
            if thread.kernel_read.1 > 0.5 { ThreadState::KERNEL } else { ThreadState::USER };
        self.tick(thread, state, ticks, outbox);
    }

    fn tick(&self, thread: &mut Thread, state: ThreadState, ticks: u64, outbox: &mut Outbox) {
        thread.sampled_ns += ticks * self.period_ns;
        // The ticks must fall within the thread's life as the side-band has it, whose times differ a little.
        let ThreadTimes { first_ns, since_ns, .. } = thread.times.sums;
        let header = thread.header(
            state,
            first_ns.midpoint(since_ns).max(since_ns.saturating_sub(self.period_ns)),
        );
        for _ in 0..ticks {
            outbox.post(thread.letter(header, Contents::tick(self.period_ns), [0; _], Vec::new()));
        }
    }
}
