//! Decides which functions are too hot to go on counting.

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::HashMap;

/// A run with fewer hits is left alone.
const FREE_HITS: u64 = 1_000_000;

/// Each busy CPU may have this many. At about 1 µs a hit, that is a tenth of its time.
const HITS_PER_SECOND: f64 = 100_000.0;

/// A function keeps its probe until it has had this many hits, however dense they were.
const FREE_HITS_EACH: u64 = 16_384;

/// A single-stepped hit costs about as much as this many emulated ones.
const STEPPED_WEIGHT: u64 = 5;

#[derive(Default)]
pub struct Guard {
    hits: HashMap<u32, u64>,
}

impl Guard {
    /// `hits` are each function's total so far, `window` after the last call. The hottest go until
    /// the rest are affordable.
    pub fn too_hot(
        &mut self,
        hits: Vec<(u32, u64)>,
        window: Duration,
        cpus: usize,
        is_stepped: impl Fn(u32) -> bool,
    ) -> Vec<u32> {
        let mut costs = Vec::new();
        for (function, total) in hits {
            let fresh = total.saturating_sub(self.hits.insert(function, total).unwrap_or(0));
            costs.push((
                fresh * if is_stepped(function) { STEPPED_WEIGHT } else { 1 },
                function,
                total,
            ));
        }
        if self.hits.values().sum::<u64>() < FREE_HITS {
            return Vec::new();
        }
        let budget = (HITS_PER_SECOND * cpus as f64 * window.as_secs_f64()) as u64;
        let mut rest: u64 = costs.iter().map(|&(cost, ..)| cost).sum();
        costs.sort_unstable_by_key(|&(cost, ..)| Reverse(cost));
        let hottest = costs.into_iter().take_while(|&(cost, ..)| {
            rest -= cost;
            rest + cost > budget
        });
        hottest
            .filter(|&(.., total)| total >= FREE_HITS_EACH)
            .map(|(_, function, _)| function)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hottest_go_and_only_past_a_million_hits() {
        let mut guard = Guard::default();
        let mut look = |hits: [u64; 3], cpus| {
            guard.too_hot((0..).zip(hits).collect(), Duration::from_secs(1), cpus, |_| false)
        };
        assert_eq!(look([900_000, 50_000, 1000], 1), [0u32; 0]);
        assert_eq!(look([1_500_000, 130_000, 2000], 1), [0u32]);
        assert_eq!(look([1_500_000, 280_000, 3000], 2), [0u32; 0]);
        assert_eq!(look([1_500_000, 430_000, 4000], 1), [1u32]);
    }
}
