//! The sums of each site.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use sonde_common::loss::Loss;
use sonde_common::mpi::{Call, SiteKey, SiteSums};

use crate::helpers::{Entries, zeroes};
use crate::state::{OrLose, config, growing};

#[map]
static MPI_SITES: HashMap<SiteKey, SiteSums> = growing();

/// Counts a call. `bytes` is negative if unknown.
#[inline(always)]
pub fn count(call: &Call, end_ns: Option<u64>, bytes: i64) {
    let Some(sums) = add_call(call) else { return };
    if let Some(end_ns) = end_ns {
        add_time(sums, call, end_ns);
    }
    if let Ok(bytes) = u64::try_from(bytes) {
        sums.min_bytes = if sums.sized == 0 { bytes } else { sums.min_bytes.min(bytes) };
        sums.max_bytes = sums.max_bytes.max(bytes);
        sums.bytes = sums.bytes.saturating_add(bytes);
        sums.large += u64::from(bytes >= config!(message_threshold));
        sums.sized += 1;
    }
}

#[inline(always)]
pub fn count_poll(call: &Call) {
    add_call(call);
}

#[inline(always)]
pub fn time_poll(call: &Call, end_ns: u64) {
    if let Some(sums) = MPI_SITES.entry(&call.site) {
        add_time(sums, call, end_ns);
    }
}

#[inline(always)]
fn add_call(call: &Call) -> Option<&'static mut SiteSums> {
    let sums = MPI_SITES.entry_or(&call.site, zeroes()).or_lose(Loss::MpiSite)?;
    if sums.calls == 0 {
        sums.first_ns = call.start_ns;
    }
    sums.last_ns = call.start_ns;
    sums.calls += 1;
    Some(sums)
}

#[inline(always)]
fn add_time(sums: &mut SiteSums, call: &Call, end_ns: u64) {
    let time = end_ns.saturating_sub(call.start_ns);
    sums.last_ns = end_ns;
    sums.min_ns = if sums.timed == 0 { time } else { sums.min_ns.min(time) };
    sums.max_ns = sums.max_ns.max(time);
    sums.time_ns += time;
    sums.timed += 1;
    let (started, carry) =
        sums.started_ns[0].overflowing_add(call.start_ns.wrapping_sub(sums.first_ns));
    sums.started_ns = [started, sums.started_ns[1] + u64::from(carry)];

    // BPF has no wide multiply: (h + l)² = h² + 2hl + l², with h the upper 32 bits.
    let (high, low) = (time >> 32, time & u64::from(u32::MAX));
    let cross = high * low;
    let (partial, first_carry) = sums.squared_ns[0].overflowing_add(low * low);
    let (total, second_carry) = partial.overflowing_add(cross << 33);
    sums.squared_ns[0] = total;
    sums.squared_ns[1] +=
        high * high + (cross >> 31) + u64::from(first_carry) + u64::from(second_carry);
}
