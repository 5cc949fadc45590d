//! The processor's own counter of time, which a thread reads without the kernel.

use std::sync::OnceLock;
use std::time::Duration;

use super::system::now_ns;
use crate::arch::timing::{CLOCK_SOURCE, ticks};

/// Returns whether the kernel trusts the counter to run at one rate, and alike on all CPUs.
pub fn are_reliable() -> bool {
    let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    source.is_ok_and(|source| source.trim_ascii() == CLOCK_SOURCE)
}

/// Returns the length of a tick, which is measured at the first call.
pub fn period_ns() -> f64 {
    static PERIOD: OnceLock<f64> = OnceLock::new();
    // Both clocks are read a few times, since the quickest reading was not interrupted.
    let both = || {
        let readings = [(); 5].map(|()| (ticks(), now_ns(), ticks()));
        let quickest = readings.iter().min_by_key(|(before, _, after)| after.wrapping_sub(*before));
        quickest.map_or((0, 0), |&(before, time_ns, after)| (before.midpoint(after), time_ns))
    };
    *PERIOD.get_or_init(|| {
        let start = both();
        std::thread::sleep(Duration::from_millis(1));
        let end = both();
        (end.1 - start.1) as f64 / end.0.saturating_sub(start.0).max(1) as f64
    })
}

/// Measures how long one call of `read` takes.
pub fn reading_ns(read: impl Fn() -> u64) -> u64 {
    const READINGS: u64 = 64;
    let round = |_| {
        let start_ns = now_ns();
        for _ in 0..READINGS {
            std::hint::black_box(read());
        }
        (now_ns() - start_ns) / (READINGS + 1)
    };
    (0..8).map(round).min().unwrap_or(0)
}
