//! How the agent is to tell the time.

use std::sync::LazyLock;

use sonde_common::agent::Clock;
use sonde_common::task::Pid;

use crate::arch::timing;
use crate::kernel::system::now_ns;
use crate::kernel::{proc, ticks};

pub fn of(pid: Pid) -> Clock {
    static OF_HOST: LazyLock<(u64, u64)> = LazyLock::new(|| match ticks::are_reliable() {
        true => {
            ((ticks::period_ns() * (1u64 << 32) as f64) as u64, ticks::reading_ns(timing::ticks))
        }
        false => (0, ticks::reading_ns(now_ns)),
    });
    let (scale, reading_ns) = *OF_HOST;
    Clock { scale, reading_ns, offset_ns: proc::clock_offset_ns(pid).wrapping_neg() }
}
