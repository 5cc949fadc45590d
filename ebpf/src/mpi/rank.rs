//! A rank's life: when counting starts, pauses and ends.

use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use sonde_common::loss::Loss;
use sonde_common::mpi::{Phase, Rank};
use sonde_common::task::{Image, Process};

use super::call::View;
use crate::helpers::{Entries, now_ns, read_user, zeroes};
use crate::state::{OrLose, growing, serial};

#[map]
static MPI_RANKS: HashMap<Image, Rank> = growing();

/// At the end of Init, or at the first call of a process that was past it when the probes came.
#[inline(never)]
pub fn begin(process: &mut Process, view: &View, late: bool) {
    let Some(rank) = MPI_RANKS.entry_or(&process.image, zeroes()).or_lose(Loss::MpiThread) else {
        return;
    };
    let layout = view.layout;
    let world = match (layout.integer_handles, layout.world_is_slot) {
        (0, 0) => view.thread.bias.wrapping_add(layout.world),
        (0, _) => read_user(view.thread.bias.wrapping_add(layout.world)).unwrap_or(0),
        _ => layout.world,
    };
    // A program that only uses sessions has no world communicator, and its size reads as 0.
    let size = view.ask(&layout.comm_size, world) as i32;
    rank.world_rank = if size > 0 { view.ask(&layout.comm_rank, world) as i32 } else { -1 };
    rank.world_size = if size > 0 { size } else { -1 };
    if rank.start_ns == 0 {
        rank.pid = process.pid;
        rank.late = late.into();
        rank.start_ns = now_ns();
        rank.since_ns = rank.start_ns;
        process.mpi = Phase::COUNTING;
    }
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
        // To mpiP, 3 and 4 ask for a report, and leave profiling as it is.
        (_, Phase::FINALIZED) | (3 | 4, _) => {}
        (0, _) => {
            stop_clock(rank);
            process.mpi = Phase::PAUSED;
        }
        (2, phase) => {
            // A new epoch gives later calls new entries, and the old ones predate the start.
            process.epoch = serial();
            rank.start_ns = now_ns();
            rank.app_ns = 0;
            rank.since_ns = if phase == Phase::COUNTING { rank.start_ns } else { 0 };
        }
        (_, Phase::PAUSED) => {
            rank.since_ns = now_ns();
            process.mpi = Phase::COUNTING;
        }
        _ => {}
    }
}

#[inline(always)]
fn stop_clock(rank: &mut Rank) {
    if rank.since_ns != 0 {
        rank.app_ns += now_ns() - rank.since_ns;
        rank.since_ns = 0;
    }
}
