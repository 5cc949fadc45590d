//! The sums of each site.

use super::host::Host;
use crate::loss::Loss;
use crate::mpi::{Call, SiteSums};
use crate::shared::Shared;

/// Counts a call at its site, and returns the site's sums. A poll that is not timed need not have a
/// start time.
#[inline(always)]
pub fn add_call(host: impl Host, call: &Call) -> Option<&'static Shared<SiteSums>> {
    let sums = host.entry(&call.site, Loss::MpiSite)?;
    if sums.calls.get() == 0 {
        sums.first_ns.set(if call.start_ns == 0 { host.now_ns() } else { call.start_ns });
    }
    sums.last_ns.set(sums.last_ns.get().max(call.start_ns));
    sums.calls.add(1);
    Some(sums)
}

/// Adds the size of a call, which is negative if it is unknown.
#[inline(always)]
pub fn add_bytes(host: impl Host, sums: &Shared<SiteSums>, bytes: i64) {
    if let Ok(bytes) = u64::try_from(bytes) {
        let least = if sums.sized.get() == 0 { bytes } else { sums.min_bytes.get().min(bytes) };
        sums.min_bytes.set(least);
        sums.max_bytes.set(sums.max_bytes.get().max(bytes));
    }
    add_known_bytes(host, sums, bytes);
}

/// Adds a size that the site has had before, so that its least and its most stay the same.
#[inline(always)]
pub fn add_known_bytes(host: impl Host, sums: &Shared<SiteSums>, bytes: i64) {
    if let Ok(bytes) = u64::try_from(bytes) {
        sums.bytes.set(sums.bytes.get().saturating_add(bytes));
        sums.large.add(u64::from(bytes >= host.options().message_threshold));
        sums.sized.add(1);
    }
}

#[inline(always)]
pub fn add_time(sums: &Shared<SiteSums>, call: &Call, end_ns: u64) {
    if sums.timed.get() == 0 {
        sums.min_ns.set(u64::MAX);
    }
    add_later_time(sums, call.start_ns, end_ns);
}

/// Adds the time of a call at a site that has had a timed call before.
#[inline(always)]
pub fn add_later_time(sums: &Shared<SiteSums>, start_ns: u64, end_ns: u64) {
    let time = end_ns.saturating_sub(start_ns);
    sums.last_ns.set(end_ns);
    sums.min_ns.set(sums.min_ns.get().min(time));
    sums.max_ns.set(sums.max_ns.get().max(time));
    sums.time_ns.add(time);
    sums.timed.add(1);
    add_wide(&sums.started_ns, start_ns.wrapping_sub(sums.first_ns.get()));

    // BPF has no wide multiply: (h + l)² = h² + 2hl + l², with h the upper 32 bits.
    let (high, low) = (time >> 32, time & u64::from(u32::MAX));
    add_wide(&sums.squared_ns, low * low);
    if high != 0 {
        let cross = high * low;
        add_wide(&sums.squared_ns, cross << 33);
        sums.squared_ns[1].add(high * high + (cross >> 31));
    }
}

/// Adds to a number in two halves, the low one first.
#[inline(always)]
fn add_wide(sum: &Shared<[u64; 2]>, amount: u64) {
    let (low, carry) = sum[0].get().overflowing_add(amount);
    sum[0].set(low);
    sum[1].add(carry.into());
}
