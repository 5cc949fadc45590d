use std::sync::Arc;

use bytemuck::Zeroable;
use sonde_common::sample::Wait;
use sonde_common::waits::{PLACES, Place, Status, ThreadTimes};

use super::WaitCollector;
use crate::collect::aggregate::replay::{self, Replay, Table};
use crate::collect::sources::records::Body;
use crate::profile::Profile;
use crate::profile::waits::WaitKind;
use crate::target::processes::ProcessChange;

fn job() -> (Replay, Table<u64, ThreadTimes>) {
    let (living, ended) = (Table(Arc::default()), Table(Arc::default()));
    let source = Box::new(ended.clone());
    let replay = Replay::new(4, |diagnostics| {
        let earlier = super::EarlierWaits(std::sync::mpsc::channel().1);
        vec![Box::new(WaitCollector::new(
            Box::new(living),
            source,
            vec![0, 1, 2],
            earlier,
            diagnostics,
        ))]
    });
    (replay, ended)
}

fn times(process: u32, spent_ns: [u64; Status::COUNT]) -> ThreadTimes {
    let (pid, place) = (replay::pid(process), PLACES as u32);
    ThreadTimes {
        pid,
        thread: pid,
        first_ns: 10,
        since_ns: 20,
        place,
        spent_ns,
        ..Zeroable::zeroed()
    }
}

fn time_in(profile: &Profile, kind: WaitKind) -> Vec<u64> {
    let places = profile.waits.places.iter();
    places.filter(|(wait, _)| wait.kind == kind).map(|&(_, time_ns)| time_ns).collect()
}

#[test]
fn sampled_and_unsampled_waits_make_the_threads_total() {
    let (mut replay, ended) = job();
    replay.start(5, 1, "writer");
    let place =
        |sampled_ns, blocked_ns| Place { signature: 1, sampled_ns, blocked_ns, runnable_ns: 3 };
    for (sampled_ns, replaced) in [(11, Place::zeroed()), (12, place(11, 700))] {
        let wait = Wait { sampled_ns, status: Status::IO, thread: replay::pid(1), replaced };
        replay.record(replay::header(sampled_ns, 1, 1), Body::Wait(wait));
    }
    let mut times = times(1, [50, 6, 1000, 0, 40]);
    (times.places[0], times.allowed_cpus[0]) = (place(12, 200), 0b1101);
    ended.0.lock().unwrap().push((1, times));

    // The second profile is made after the thread has left its source.
    for profile in [replay.snapshot(), replay.snapshot()] {
        assert_eq!(time_in(&profile, WaitKind::Io), [100, 900]);
        assert_eq!(time_in(&profile, WaitKind::Runnable), [6]);
        assert_eq!(time_in(&profile, WaitKind::Sleep), [40]);
        let (_, totals) = &profile.waits.threads[0];
        assert_eq!((totals.running_ns, &totals.allowed_cpus[..]), (50, &[0, 2][..]));
    }
    assert!(ended.0.lock().unwrap().is_empty());
}

#[test]
fn a_compaction_loses_no_time() {
    let (mut replay, ended) = job();
    for process in 1..=20 {
        replay.start(5, process, "step");
        replay.event(30, process, ProcessChange::Ended);
        ended.0.lock().unwrap().push((process.into(), times(process, [7, 0, 0, 11, 0])));
    }
    let profile = (0..3).map(|_| replay.snapshot()).last().unwrap();
    assert_eq!(profile.waits.threads.len(), 5);
    assert_eq!(profile.waits.threads.iter().map(|(_, own)| own.running_ns).sum::<u64>(), 140);
    assert_eq!(time_in(&profile, WaitKind::Lock).iter().sum::<u64>(), 220);
}
