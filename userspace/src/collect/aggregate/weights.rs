//! Says how much CPU time each sample of the clock stands for.
//!
//! The clock is the CPU's, so a thread that shares its CPU is hit more or less often by chance. A sample
//! weighs one period, which is right on average however short the thread's life. To that it adds a
//! share of what the thread's samples so far are off by, so a long thread's total is right too. The
//! whole of it would be unfair to code that runs in short bursts.

use hashbrown::HashMap;
use sonde_common::sample::Tick;
use sonde_common::task::Pid;

/// A sample makes up for one part in this many of the error.
const PARTS: i64 = 4;

/// An error of more periods than this is no chance, but a loss or another thread with the same id.
const MOST_PERIODS: i64 = 16;

struct Account {
    switches: u64,
    /// The samples have accounted for the thread's run time up to this.
    credited_ns: u64,
    owed_ns: i64,
}

#[derive(Default)]
pub struct Weights(HashMap<(Pid, Pid), Account>);

impl Weights {
    /// `thread` is a process and one of its threads.
    pub fn of(&mut self, thread: (Pid, Pid), tick: &Tick) -> u64 {
        let &Tick { period_ns, switches, run_time_ns, .. } = tick;
        let fresh =
            Account { switches, credited_ns: run_time_ns.wrapping_sub(period_ns), owed_ns: 0 };
        let account = self.0.entry(thread).or_insert(fresh);
        account.credited_ns = account.credited_ns.wrapping_add(period_ns);
        // The kernel's count may be a second old, unless the thread has been switched lately.
        if std::mem::replace(&mut account.switches, switches) != switches {
            account.owed_ns = run_time_ns.wrapping_sub(account.credited_ns) as i64;
        }
        if account.owed_ns.unsigned_abs() > period_ns.saturating_mul(MOST_PERIODS as u64) {
            (account.credited_ns, account.owed_ns) = (run_time_ns, 0);
        }
        let extra_ns = (account.owed_ns / PARTS).max(-(period_ns as i64) / 2);
        account.owed_ns -= extra_ns;
        account.credited_ns = account.credited_ns.wrapping_add_signed(extra_ns);
        period_ns.saturating_add_signed(extra_ns)
    }

    pub fn retain(&mut self, is_alive: impl Fn(&(Pid, Pid)) -> bool) {
        self.0.retain(|thread, _| is_alive(thread));
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    /// Sums the weights of samples with a period of 100, each given as switches and run time.
    fn total(samples: impl Iterator<Item = (u64, u64)>) -> u64 {
        let mut weights = Weights::default();
        let tick = |(switches, run_time_ns)| Tick {
            period_ns: 100,
            switches,
            run_time_ns,
            ..Tick::zeroed()
        };
        samples.map(|sample| weights.of((Pid(1), Pid(1)), &tick(sample))).sum()
    }

    #[test]
    fn a_thread_that_keeps_its_cpu_gets_whole_periods() {
        assert_eq!(total((0..50).map(|_| (3, 7))), 5000);
    }

    #[test]
    fn a_thread_that_is_hit_too_rarely_or_too_often_gets_its_run_time() {
        for between in [70, 130] {
            let sum = total((0..200).map(|index| (index, 40 + between * index)));
            assert!(sum.abs_diff(200 * between) <= 150, "{sum} for {between}");
        }
    }
}
