//! The numbers that reports give to the `MPI_COMM_WORLD`s of a profile.

use hashbrown::HashMap;

use super::Profile;
use super::mpi::{Rank, Timeline};

/// Maps each [`Rank::world`] to a number from 0, in the order in which the worlds started.
#[derive(Clone, Debug, PartialEq)]
pub struct WorldNumbers(HashMap<u64, usize>);

impl WorldNumbers {
    /// Numbers the worlds of a profile. A part of a profile keeps the numbers of the whole.
    pub fn of(profile: &Profile) -> Self {
        profile.world_numbers.clone().unwrap_or_else(|| Self::by_start(profile))
    }

    fn by_start(profile: &Profile) -> Self {
        let mut starts = HashMap::new();
        for rank in &profile.mpi.ranks {
            let run = &profile.runs[profile.processes[rank.process].run];
            let (time_ns, order) = (start_ns(&rank.timeline), (run.started_s, rank.process));
            let (first_ns, first) = starts.entry(rank.world).or_insert((time_ns, order));
            (*first_ns, *first) = (time_ns.into_iter().chain(*first_ns).min(), order.min(*first));
        }
        // A recording lists its processes as they appear, which serves if a world has no timeline.
        let all_have_times = starts.values().all(|(time_ns, _)| time_ns.is_some());
        let mut worlds = Vec::from_iter(starts);
        worlds.sort_unstable_by_key(|&(key, (time_ns, order))| {
            (time_ns.filter(|_| all_have_times), order, key)
        });
        Self(worlds.into_iter().map(|(key, _)| key).zip(0..).collect())
    }

    pub fn get(&self, rank: &Rank) -> usize {
        self.0.get(&rank.world).copied().unwrap_or(0)
    }
}

/// Returns when a rank started. In a long run its first bucket begins much earlier, and the rank
/// ran only in the end of that bucket.
fn start_ns(timeline: &Timeline) -> Option<u64> {
    let idle_ns = match timeline.buckets[..] {
        [] => return None,
        [_] => 0,
        [(app_ns, _), ..] => timeline.width_ns.saturating_sub(app_ns),
    };
    Some(timeline.start_ns.saturating_add(idle_ns))
}
