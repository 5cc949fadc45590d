//! A rank's life: when counting starts, pauses and ends.

use super::view::View;
use super::{Host, comms};
use crate::loss::Loss;
use crate::mpi::{MAX_SNAPSHOTS, Rank, RankKey, Snapshot, SnapshotKey};
use crate::task::{Phase, Process};

#[inline(always)]
fn key(process: &Process) -> RankKey {
    RankKey { image: process.image, reserved: 0 }
}

/// At the end of Init, or at the first call of a process that was past it when the probes came.
#[inline(never)]
pub fn begin(view: &View<impl Host>, process: &mut Process, late: bool) {
    let host = view.host;
    let Some(rank) = host.entry(&key(process), Loss::MpiThread) else {
        return;
    };
    host.announce_rank();
    let layout = view.layout;
    let world = layout.world(host, view.call.bias);
    // A program that only uses sessions has no world communicator, and its size reads as 0.
    let size = view.ask(&layout.comm_size, world) as i32;
    rank.world_rank = if size > 0 { view.ask(&layout.comm_rank, world) as i32 } else { -1 };
    rank.world_size = if size > 0 { size } else { -1 };
    if size > 0 {
        comms::learn_world(view, world, size as u32, late || rank.late != 0);
    }
    if rank.start_ns == 0 {
        rank.pid = process.pid;
        rank.late = late.into();
        rank.start_ns = host.now_ns();
        (rank.since_ns, process.phase) = match host.options().start_disabled {
            0 => (rank.start_ns, Phase::COUNTING),
            _ => (0, Phase::PAUSED),
        };
    }
}

#[inline(always)]
pub fn finalize(host: impl Host, process: &mut Process) {
    if let Some(rank) = host.find(&key(process)) {
        stop_clock(host, rank);
    }
    process.phase = Phase::FINALIZED;
}

/// `MPI_Pcontrol`, with mpiP's levels.
#[inline(always)]
pub fn control(host: impl Host, process: &mut Process, level: i32) {
    let Some(rank) = host.find(&key(process)) else { return };
    match (level, process.phase) {
        (_, Phase::FINALIZED) => {}
        (3 | 4, _) => snapshot(host, process, rank),
        (0, _) => {
            stop_clock(host, rank);
            process.phase = Phase::PAUSED;
        }
        (2, phase) => {
            stop_clock(host, rank);
            process.epoch = host.new_epoch();
            rank.first_epoch = process.epoch;
            rank.earlier_app_ns = rank.app_ns;
            rank.since_ns = if phase == Phase::COUNTING { host.now_ns() } else { 0 };
        }
        (_, Phase::PAUSED) => {
            rank.since_ns = host.now_ns();
            process.phase = Phase::COUNTING;
        }
        _ => {}
    }
}

/// A new epoch gives later calls new entries, so the collector can read the old ones at leisure.
#[inline(always)]
fn snapshot(host: impl Host, process: &mut Process, rank: &mut Rank) {
    let open_ns = if rank.since_ns == 0 { 0 } else { host.now_ns().saturating_sub(rank.since_ns) };
    let snapshot = Snapshot {
        app_ns: rank.app_ns + open_ns - rank.earlier_app_ns,
        first_epoch: rank.first_epoch,
        last_epoch: process.epoch,
    };
    let key = SnapshotKey { image: process.image, number: rank.snapshots };
    if key.number >= MAX_SNAPSHOTS || host.find_or(&key, &snapshot).is_none() {
        return host.lose(Loss::MpiSnapshot);
    }
    process.epoch = host.new_epoch();
    rank.snapshots += 1;
}

#[inline(always)]
fn stop_clock(host: impl Host, rank: &mut Rank) {
    if rank.since_ns != 0 {
        rank.stopped_ns = host.now_ns();
        rank.app_ns += rank.stopped_ns.saturating_sub(rank.since_ns);
        rank.since_ns = 0;
    }
}
