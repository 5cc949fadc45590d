//! Wakes the collector's control thread, which then reads the side-band. That wakes nobody by itself,
//! since a program can fill it with mappings that matter to no one.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;

#[map]
static NOTICES: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

/// The control thread empties the ring before it reads, so one notice that is still there will do.
#[inline(always)]
pub fn wake_collector() {
    if NOTICES.query(BPF_RB_AVAIL_DATA.into()) == 0 {
        let _ = NOTICES.output::<u64>(0u64, 0);
    }
}
