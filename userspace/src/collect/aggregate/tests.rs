//! The rows of processes and threads, and their compaction, as the CPU collector fills them.

use std::collections::BTreeMap;

use sonde_common::loss::Loss;

use super::replay::{Replay, header, pid, settings};
use crate::collect::cpu;
use crate::profile::{LossCause, Profile};
use crate::target::processes::ProcessChange::{Ended, ThreadEnded, ThreadStarted};

fn replay(max_ended: u32) -> Replay {
    Replay::new(max_ended, |_| vec![cpu::start(settings().sampling)])
}

/// Sums the samples by the name of their process, and by its number and their thread's. A row that
/// stands for many has the number 0.
fn samples(profile: &Profile) -> Vec<(&str, u32, u32, u64)> {
    let (mut sums, number) = (BTreeMap::new(), |id: u32| id.saturating_sub(pid(0).0));
    for (sample, count) in &profile.cpu.samples {
        let thread = &profile.threads[sample.thread];
        let process = &profile.processes[thread.process];
        *sums.entry((&*process.name, number(process.pid), number(thread.tid))).or_default() +=
            count;
    }
    sums.into_iter()
        .map(|((name, process, thread), count)| (name, process, thread, count))
        .collect()
}

#[test]
fn a_sample_belongs_to_the_process_that_had_the_id_at_its_time() {
    let mut replay = replay(100);
    replay.start(10, 1, "first");
    replay.event(20, 1, Ended);
    replay.start(30, 1, "second");
    replay.tick(header(15, 1, 1), 3);
    replay.tick(header(35, 1, 1), 5);
    assert_eq!(samples(&replay.snapshot()), [("first", 1, 1, 3), ("second", 1, 1, 5)]);
}

#[test]
fn a_sample_of_an_unknown_process_is_reported_as_lost() {
    let mut replay = replay(100);
    replay.start(10, 1, "known");
    replay.tick(header(5, 1, 1), 1);
    replay.tick(header(15, 2, 2), 1);
    let profile = replay.snapshot();
    assert_eq!(samples(&profile), []);
    let losses: Vec<_> = profile.losses.into_iter().map(|loss| (loss.cause, loss.count)).collect();
    assert_eq!(losses, [(LossCause::Known(Loss::UnknownProcess), 2)]);
}

#[test]
fn the_idlest_ended_processes_are_summed_by_name_and_no_sample_is_lost() {
    let mut replay = replay(2);
    replay.start(1, 100, "server");
    for round in 0..3 {
        for number in 10 * round + 1..=10 * round + 10 {
            replay.start(2, number, ["odd", "even"][usize::from(number % 2 == 0)]);
            replay.tick(header(3, number, number), number.into());
            replay.event(4, number, Ended);
        }
        replay.tick(header(5, 100, 100), 1);
        replay.snapshot();
    }
    let profile = replay.snapshot();
    let (odd, even) = ((1..28).step_by(2).sum(), (2..29).step_by(2).sum());
    let expected = [
        ("even", 0, 0, even),
        ("even", 30, 30, 30),
        ("odd", 0, 0, odd),
        ("odd", 29, 29, 29),
        ("server", 100, 100, 3),
    ];
    assert_eq!(samples(&profile), expected);
    assert_eq!(
        (profile.processes.len(), profile.runs[crate::profile::Id::new(0)].summed_processes),
        (5, 28)
    );
}

#[test]
fn a_living_thread_keeps_its_row_however_idle_it_is() {
    let mut replay = replay(1);
    replay.start(1, 1, "pool");
    for thread in 2..=6 {
        replay.event(2, 1, ThreadStarted(pid(thread)));
        replay.tick(header(3, 1, thread), thread.into());
    }
    for thread in 3..=6 {
        replay.event(4, 1, ThreadEnded(pid(thread)));
    }
    replay.snapshot();
    replay.tick(header(5, 1, 2), 10);
    let expected = [("pool", 1, 0, 3 + 4 + 5), ("pool", 1, 2, 12), ("pool", 1, 6, 6)];
    assert_eq!(samples(&replay.snapshot()), expected);
}

#[test]
fn ever_new_names_take_a_bounded_number_of_rows() {
    let mut replay = replay(4);
    for number in 1..=200 {
        replay.start(1, number, &format!("job{number}"));
        replay.tick(header(2, number, number), 1);
        replay.event(3, number, Ended);
    }
    replay.snapshot();
    let profile = replay.snapshot();
    assert_eq!(profile.processes.len(), 4 + 4 + 1);
    assert!(samples(&profile).contains(&("[others]", 0, 0, 192)));
}
