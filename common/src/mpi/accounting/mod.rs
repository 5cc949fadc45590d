//! What an MPI call adds to the tables. The eBPF programs and the agent both run this code.
//!
//! A host finds the site with [`callers`], calls [`arrive`], and then either [`end`] when the call
//! returns, or [`count_entry`] or [`count_poll`] at once. The `inline` attributes are for eBPF's
//! verifier, which allows small stacks and five arguments.

mod bytes;
pub mod callers;
mod comms;
mod host;
mod rank;
mod sites;
#[cfg(test)]
mod tests;
mod topology;
mod traffic;
mod view;

pub use self::host::Host;
pub use self::view::View;
use super::layout::UNKNOWN;
use super::recipe::{Class, OperationKind, Volume};
use super::traffic::MessageTotals;
use super::{Call, Meter, SiteSums};
use crate::task::{Phase, Process};

/// Moves the rank's life on as a call begins, and says whether that call is counted.
#[inline(always)]
pub fn arrive<H: Host>(view: &View<H>, process: &mut Process) -> bool {
    let kind = view.recipe.kind;
    // Where returns are not seen, neither is the end of Init.
    let has_started = process.phase == Phase::EXPECTED
        || process.phase == Phase::STARTING && view.host.options().entry_only != 0;
    if process.phase == Phase::UNSEEN || has_started {
        match kind {
            OperationKind::Init => process.phase = Phase::STARTING,
            // The standard allows it before Init, where it means nothing.
            OperationKind::Pcontrol if process.phase == Phase::UNSEEN => return false,
            _ => rank::begin(view, process, !has_started),
        }
    }
    match kind {
        OperationKind::Finalize => rank::finalize(view.host, process),
        OperationKind::Pcontrol => rank::control(view.host, process, view.int(0)),
        _ => {}
    }
    is_counted(process, kind)
}

/// Where this holds, [`arrive`] has nothing to do.
#[inline(always)]
pub fn is_counted(process: &Process, kind: OperationKind) -> bool {
    process.phase == Phase::COUNTING && kind.is_counted()
}

/// Accounts for a call that has returned. Its arguments are looked at only now: one that failed has
/// moved nothing, and they may be garbage. Gives its bytes.
#[inline(always)]
pub fn end<H: Host>(
    view: &View<H>,
    process: &mut Process,
    meter: &mut Meter,
    end_ns: u64,
    has_succeeded: bool,
) -> i64 {
    let (recipe, mut bytes) = (view.recipe, 0);
    let time_ns = end_ns.saturating_sub(view.call.start_ns);
    if has_succeeded {
        match recipe.kind {
            OperationKind::Init => rank::begin(view, process, false),
            OperationKind::Finalize | OperationKind::Pcontrol => {}
            OperationKind::Plain
                if recipe.volume == Volume::None && recipe.class == Class::Other => {}
            OperationKind::Plain | OperationKind::Persistent => {
                let moved = bytes::of(view);
                traffic::sent(view, moved, time_ns);
                bytes = if recipe.kind == OperationKind::Plain { moved } else { 0 };
            }
            OperationKind::Start | OperationKind::Startall => {
                bytes = traffic::started(view, time_ns)
            }
            _ => comms::learn(view, process),
        }
    }
    count_timed(view.host, view.call, meter, end_ns, bytes);
    bytes
}

/// Adds a call that has ended to its site. One that an exception has ended has moved no bytes.
#[inline(always)]
pub fn count_timed(host: impl Host, call: &Call, meter: &mut Meter, end_ns: u64, bytes: i64) {
    if call.counted != 0 {
        meter.calls += 1;
        meter.busy_ns += end_ns.saturating_sub(call.start_ns);
        if let Some(sums) = sites::add_call(host, call) {
            sites::add_time(sums, call, end_ns);
            sites::add_bytes(host, sums, bytes);
        }
    }
}

/// The bytes that [`end`] found for an earlier call, and the entries that it added them to.
pub struct Repeat<'a> {
    pub bytes: i64,
    pub site: &'a mut SiteSums,
    pub size: Option<&'a mut MessageTotals>,
    pub peer: Option<&'a mut MessageTotals>,
}

/// What [`end`] does for a counted call of [`OperationKind::Plain`], where the host knows the outcome.
#[inline(always)]
pub fn repeat<H: Host>(host: H, call: &Call, meter: &mut Meter, end_ns: u64, known: Repeat) {
    let (Repeat { bytes, site, size, peer }, start_ns) = (known, call.start_ns);
    let time_ns = end_ns.saturating_sub(start_ns);
    traffic::add::<H>(size, bytes, time_ns);
    traffic::add::<H>(peer, bytes, time_ns);
    (meter.calls, meter.busy_ns) = (meter.calls + 1, meter.busy_ns + time_ns);
    site.calls += 1;
    sites::add_later_time(site, start_ns, end_ns);
    sites::add_known_bytes(host, site, bytes);
}

/// Counts a call whose return will not be seen.
#[inline(always)]
pub fn count_entry<H: Host>(view: &View<H>, meter: &mut Meter) {
    let bytes = match view.recipe.kind {
        OperationKind::Plain => bytes::of(view),
        OperationKind::Start | OperationKind::Startall => UNKNOWN,
        _ => 0,
    };
    meter.calls += 1;
    if let Some(sums) = sites::add_call(view.host, view.call) {
        sites::add_bytes(view.host, sums, bytes);
    }
}

/// Counts a polling call as it begins, and gives the sums of its site.
#[inline(always)]
pub fn count_poll(
    host: impl Host,
    call: &Call,
    meter: &mut Meter,
) -> Option<&'static mut SiteSums> {
    meter.polls += 1;
    sites::add_call(host, call)
}

/// The same for a poll that is not timed, at a site that has had one.
#[inline(always)]
pub fn count_another_poll(sums: &mut SiteSums, meter: &mut Meter) {
    (sums.calls, meter.polls) = (sums.calls + 1, meter.polls + 1);
}

/// Adds the time of a polling call, which stands for `weight` calls of its site.
#[inline(always)]
pub fn time_poll(sums: &mut SiteSums, call: &Call, meter: &mut Meter, end_ns: u64, weight: u64) {
    let weighted_ns = end_ns.saturating_sub(call.start_ns).wrapping_mul(weight);
    sites::add_time(sums, call, end_ns);
    (sums.weight, sums.weighted_ns) = (sums.weight + weight, sums.weighted_ns + weighted_ns);
    meter.timed_polls += weight;
    meter.timed_polls_ns += weighted_ns;
}
