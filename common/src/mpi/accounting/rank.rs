//! Starts, pauses and ends the counting of a rank.

use super::comms;
use super::host::Host;
use super::view::CallView;
use crate::loss::Loss;
use crate::mpi::{MAX_SNAPSHOTS, Rank, RankKey, Snapshot, SnapshotKey};
use crate::shared::Shared;
use crate::task::{Phase, Process};

#[inline(always)]
fn key(process: &Shared<Process>) -> RankKey {
    RankKey { image: process.image.get(), reserved: 0 }
}

/// Makes the process a rank. That happens at the end of Init, or `late`, at the first call of a
/// process that was past Init when the probes came.
#[inline(never)]
pub fn begin(view: &CallView<impl Host>, process: &Shared<Process>, late: bool) {
    let host = view.host;
    let Some(rank) = host.entry(&key(process), Loss::MpiThread) else {
        return;
    };
    host.announce_rank();
    let layout = view.layout;
    let world = layout.world(host, view.call.bias);
    // A program that only uses sessions has no world communicator, and its size reads as 0.
    let size = view.query(&layout.comm_size, world) as i32;
    rank.world_rank.set(if size > 0 { view.query(&layout.comm_rank, world) as i32 } else { -1 });
    rank.world_size.set(if size > 0 { size } else { -1 });
    if size > 0 {
        comms::learn_world(view, world, size as u32, late || rank.late.get() != 0);
    }
    if rank.start_ns.get() == 0 {
        let (start_ns, is_enabled) = (host.now_ns(), host.options().start_disabled == 0);
        rank.pid.set(process.pid.get());
        rank.late.set(late.into());
        rank.start_ns.set(start_ns);
        rank.since_ns.set(if is_enabled { start_ns } else { 0 });
        process.phase.set(if is_enabled { Phase::COUNTING } else { Phase::PAUSED });
    }
}

#[inline(always)]
pub fn finalize(host: impl Host, process: &Shared<Process>) {
    if let Some(rank) = host.find(&key(process)) {
        stop_clock(host, rank);
    }
    process.phase.set(Phase::FINALIZED);
}

/// Handles `MPI_Pcontrol` with mpiP's levels: 0 pauses, 2 resets, 3 and 4 ask for a report, and any
/// other resumes.
#[inline(always)]
pub fn control(host: impl Host, process: &Shared<Process>, level: i32) {
    let Some(rank) = host.find(&key(process)) else { return };
    match (level, process.phase.get()) {
        (_, Phase::FINALIZED) => {}
        (3 | 4, _) => snapshot(host, process, rank),
        (0, _) => {
            stop_clock(host, rank);
            process.phase.set(Phase::PAUSED);
        }
        (2, phase) => {
            stop_clock(host, rank);
            let epoch = host.new_epoch();
            process.epoch.set(epoch);
            rank.first_epoch.set(epoch);
            rank.earlier_app_ns.set(rank.app_ns.get());
            rank.since_ns.set(if phase == Phase::COUNTING { host.now_ns() } else { 0 });
        }
        (_, Phase::PAUSED) => {
            rank.since_ns.set(host.now_ns());
            process.phase.set(Phase::COUNTING);
        }
        _ => {}
    }
}

/// Notes which epochs a report covers, and starts a new one. Later calls then get new entries, so the
/// collector can read the old ones at leisure.
#[inline(always)]
fn snapshot<H: Host>(host: H, process: &Shared<Process>, rank: &Shared<Rank>) {
    let since_ns = rank.since_ns.get();
    let open_ns = if since_ns == 0 { 0 } else { host.now_ns().saturating_sub(since_ns) };
    let snapshot = Snapshot {
        app_ns: (rank.app_ns.get() + open_ns).saturating_sub(rank.earlier_app_ns.get()),
        first_epoch: rank.first_epoch.get(),
        last_epoch: process.epoch.get(),
    };
    // The collector reads the reports in order, so the numbers must have no gap, whichever threads ask.
    let number = H::fetch_add_u32(&rank.snapshots, 1);
    let key = SnapshotKey { image: process.image.get(), number };
    if number >= MAX_SNAPSHOTS || host.find_or(&key, &snapshot).is_none() {
        H::fetch_add_u32(&rank.snapshots, 1u32.wrapping_neg());
        return host.lose(Loss::MpiSnapshot);
    }
    process.epoch.set(host.new_epoch());
}

/// Ends the present stretch of app time. Of several threads that try at once, only one adds it.
#[inline(always)]
fn stop_clock<H: Host>(host: H, rank: &Shared<Rank>) {
    let (now_ns, since_ns) = (host.now_ns(), H::take(&rank.since_ns));
    if since_ns != 0 {
        rank.stopped_ns.set(now_ns);
        H::fetch_add_u64(&rank.app_ns, now_ns.saturating_sub(since_ns));
    }
}
