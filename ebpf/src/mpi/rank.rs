//! A rank's life: when counting starts, pauses and ends.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::mpi::layout::Handles;
use sonde_common::mpi::{MAX_SNAPSHOTS, Meter, Phase, Rank, Snapshot, SnapshotKey};
use sonde_common::task::{Image, Process};

use super::call::View;
use super::comms;
use crate::helpers::{Entries, fetch_add, now_ns, read_user, zeroes};
use crate::state::{OrLose, config, count, growing, lose, serial};

#[map]
static MPI_RANKS: HashMap<Image, Rank> = growing();

#[map]
static MPI_SNAPSHOTS: HashMap<SnapshotKey, Snapshot> = growing();

/// At the end of Init, or at the first call of a process that was past it when the probes came.
#[inline(never)]
pub fn begin(process: &mut Process, view: &View, late: bool) {
    let Some(rank) = MPI_RANKS.entry_or(&process.image, zeroes()).or_lose(Loss::MpiThread) else {
        return;
    };
    count(State::MpiNewcomers);
    let layout = view.layout;
    let world = match (layout.handles, layout.world_is_slot) {
        (Handles::POINTERS, 0) => view.thread.bias.wrapping_add(layout.world),
        (Handles::POINTERS, _) => {
            read_user(view.thread.bias.wrapping_add(layout.world)).unwrap_or(0)
        }
        _ => layout.world,
    };
    // A program that only uses sessions has no world communicator, and its size reads as 0.
    let size = view.ask(&layout.comm_size, world) as i32;
    rank.world_rank = if size > 0 { view.ask(&layout.comm_rank, world) as i32 } else { -1 };
    rank.world_size = if size > 0 { size } else { -1 };
    if size > 0 {
        comms::learn_world(process, world, size as u32, late || rank.late != 0);
    }
    if rank.start_ns == 0 {
        rank.pid = process.pid;
        rank.late = late.into();
        rank.start_ns = now_ns();
        (rank.since_ns, process.mpi) = match config!(start_disabled) {
            0 => (rank.start_ns, Phase::COUNTING),
            _ => (0, Phase::PAUSED),
        };
    }
}

/// Moves a thread's totals to its rank's.
#[inline(always)]
pub fn read_meter(image: Image, own: &mut Meter) {
    let Some(Rank { meter, .. }) = MPI_RANKS.entry(&image) else { return };
    fetch_add(&mut meter.busy_ns, own.busy_ns);
    if own.polls | own.timed_polls | own.walks != 0 {
        fetch_add(&mut meter.polls, own.polls);
        fetch_add(&mut meter.timed_polls, own.timed_polls);
        fetch_add(&mut meter.timed_polls_ns, own.timed_polls_ns);
        fetch_add(&mut meter.walks, own.walks);
        fetch_add(&mut meter.walking_ns, own.walking_ns);
    }
    *own = bytemuck::Zeroable::zeroed();
}

#[inline(always)]
pub fn finalize(process: &mut Process) {
    if let Some(rank) = MPI_RANKS.entry(&process.image) {
        stop_clock(rank);
    }
    process.mpi = Phase::FINALIZED;
}

/// `MPI_Pcontrol`, with mpiP's levels.
#[inline(always)]
pub fn control(process: &mut Process, level: i32) {
    let Some(rank) = MPI_RANKS.entry(&process.image) else { return };
    match (level, process.mpi) {
        (_, Phase::FINALIZED) => {}
        (3 | 4, _) => snapshot(process, rank),
        (0, _) => {
            stop_clock(rank);
            process.mpi = Phase::PAUSED;
        }
        (2, phase) => {
            stop_clock(rank);
            process.epoch = serial();
            rank.first_epoch = process.epoch;
            rank.earlier_app_ns = rank.app_ns;
            rank.since_ns = if phase == Phase::COUNTING { now_ns() } else { 0 };
        }
        (_, Phase::PAUSED) => {
            rank.since_ns = now_ns();
            process.mpi = Phase::COUNTING;
        }
        _ => {}
    }
}

/// A new epoch gives later calls new entries, so the collector can read the old ones at leisure.
#[inline(always)]
fn snapshot(process: &mut Process, rank: &mut Rank) {
    let open_ns = if rank.since_ns == 0 { 0 } else { now_ns() - rank.since_ns };
    let snapshot = Snapshot {
        app_ns: rank.app_ns + open_ns - rank.earlier_app_ns,
        first_epoch: rank.first_epoch,
        last_epoch: process.epoch,
    };
    let key = SnapshotKey { image: process.image, number: rank.snapshots };
    if key.number >= MAX_SNAPSHOTS || MPI_SNAPSHOTS.insert(key, snapshot, 0).is_err() {
        return lose(Loss::MpiSnapshot);
    }
    process.epoch = serial();
    rank.snapshots += 1;
}

#[inline(always)]
fn stop_clock(rank: &mut Rank) {
    if rank.since_ns != 0 {
        rank.app_ns += now_ns() - rank.since_ns;
        rank.since_ns = 0;
    }
}
