//! The sums of each site.

use super::Host;
use crate::loss::Loss;
use crate::mpi::{Call, SiteSums};

/// A poll that is not timed need not have a start.
#[inline(always)]
pub fn add_call(host: impl Host, call: &Call) -> Option<&'static mut SiteSums> {
    let sums = host.entry(&call.site, Loss::MpiSite)?;
    if sums.calls == 0 {
        sums.first_ns = if call.start_ns == 0 { host.now_ns() } else { call.start_ns };
    }
    sums.last_ns = sums.last_ns.max(call.start_ns);
    sums.calls += 1;
    Some(sums)
}

/// `bytes` is negative if unknown.
#[inline(always)]
pub fn add_bytes(host: impl Host, sums: &mut SiteSums, bytes: i64) {
    if let Ok(bytes) = u64::try_from(bytes) {
        sums.min_bytes = if sums.sized == 0 { bytes } else { sums.min_bytes.min(bytes) };
        sums.max_bytes = sums.max_bytes.max(bytes);
    }
    add_known_bytes(host, sums, bytes);
}

/// The same where the site has had a call of this size.
#[inline(always)]
pub fn add_known_bytes(host: impl Host, sums: &mut SiteSums, bytes: i64) {
    if let Ok(bytes) = u64::try_from(bytes) {
        sums.bytes = sums.bytes.saturating_add(bytes);
        sums.large += u64::from(bytes >= host.options().message_threshold);
        sums.sized += 1;
    }
}

#[inline(always)]
pub fn add_time(sums: &mut SiteSums, call: &Call, end_ns: u64) {
    if sums.timed == 0 {
        sums.min_ns = u64::MAX;
    }
    add_later_time(sums, call.start_ns, end_ns);
}

/// The same where the site has had a timed call.
#[inline(always)]
pub fn add_later_time(sums: &mut SiteSums, start_ns: u64, end_ns: u64) {
    let time = end_ns.saturating_sub(start_ns);
    sums.last_ns = end_ns;
    (sums.min_ns, sums.max_ns) = (sums.min_ns.min(time), sums.max_ns.max(time));
    sums.time_ns += time;
    sums.timed += 1;
    add_wide(&mut sums.started_ns, start_ns.wrapping_sub(sums.first_ns));

    // BPF has no wide multiply: (h + l)² = h² + 2hl + l², with h the upper 32 bits.
    let (high, low) = (time >> 32, time & u64::from(u32::MAX));
    add_wide(&mut sums.squared_ns, low * low);
    if high != 0 {
        let cross = high * low;
        add_wide(&mut sums.squared_ns, cross << 33);
        sums.squared_ns[1] += high * high + (cross >> 31);
    }
}

/// Adds to a number in two halves, the low one first.
#[inline(always)]
fn add_wide(sum: &mut [u64; 2], amount: u64) {
    let (low, carry) = sum[0].overflowing_add(amount);
    *sum = [low, sum[1] + u64::from(carry)];
}
