//! A rank's times in buckets, which widen so that their number stays bounded.

use crate::profile::mpi;

const FIRST_WIDTH_NS: u64 = 100_000_000;
const MAX_BUCKETS: u64 = 128;

/// These are the app time, the time in calls other than polls, and the number of polls.
pub type Totals = [u64; 3];

/// All its times are counted from 1970.
pub struct Timeline {
    /// The first bucket starts at this multiple of the width.
    first: u64,
    pub width_ns: u64,
    buckets: Vec<Totals>,
    read_ns: u64,
    read: Totals,
}

impl Timeline {
    pub fn new(start_ns: u64) -> Self {
        Self {
            first: start_ns / FIRST_WIDTH_NS,
            width_ns: FIRST_WIDTH_NS,
            buckets: Vec::new(),
            read_ns: start_ns,
            read: [0; 3],
        }
    }

    /// Spreads what the totals have gained evenly over the time since the last reading.
    pub fn add(&mut self, time_ns: u64, totals: Totals) {
        // A call that ends during a reading is missed by it, and the next one has it again.
        if time_ns <= self.read_ns || totals[1] < self.read[1] {
            return;
        }
        while (time_ns - 1) / self.width_ns - self.first >= MAX_BUCKETS {
            self.widen();
        }
        while self.read_ns < time_ns {
            let bucket = self.read_ns / self.width_ns;
            let (end_ns, index) =
                (time_ns.min((bucket + 1) * self.width_ns), (bucket - self.first) as usize);
            self.buckets.resize(self.buckets.len().max(index + 1), [0; 3]);
            for ((sum, read), total) in
                self.buckets[index].iter_mut().zip(&mut self.read).zip(totals)
            {
                let gain =
                    u128::from(total.saturating_sub(*read)) * u128::from(end_ns - self.read_ns);
                let part = (gain / u128::from(time_ns - self.read_ns)) as u64;
                (*sum, *read) = (sum.saturating_add(part), *read + part);
            }
            self.read_ns = end_ns;
        }
    }

    /// Takes back the time in MPI from `time_ns` on, and says whether there was any.
    pub fn clear_since(&mut self, time_ns: u64) -> bool {
        let before = self.buckets.clone();
        for (bucket, totals) in (self.first..).zip(&mut self.buckets) {
            let start_ns = bucket * self.width_ns;
            let (kept_ns, all_ns) =
                (time_ns.saturating_sub(start_ns), self.read_ns.saturating_sub(start_ns));
            let share = (kept_ns as f64 / all_ns.clamp(1, self.width_ns) as f64).min(1.0);
            totals[1..].iter_mut().for_each(|total| *total = (*total as f64 * share) as u64);
        }
        self.buckets != before
    }

    fn widen(&mut self) {
        if self.first % 2 == 1 {
            self.buckets.insert(0, [0; 3]);
        }
        let join = |pair: &[Totals]| {
            std::array::from_fn(|part| {
                pair.iter().fold(0u64, |sum, totals| sum.saturating_add(totals[part]))
            })
        };
        self.buckets = self.buckets.chunks(2).map(join).collect();
        (self.first, self.width_ns) = (self.first / 2, self.width_ns * 2);
    }

    /// Each poll is taken to last `poll_ns`.
    pub fn publish(&self, poll_ns: f64) -> mpi::Timeline {
        let used =
            self.buckets.iter().rposition(|&totals| totals != [0; 3]).map_or(0, |last| last + 1);
        let times = |&[app_ns, busy_ns, polls]: &Totals| {
            (
                app_ns,
                busy_ns + ((polls as f64 * poll_ns) as u64).min(app_ns.saturating_sub(busy_ns)),
            )
        };
        mpi::Timeline {
            start_ns: self.first * self.width_ns,
            width_ns: self.width_ns,
            buckets: self.buckets[..used].iter().map(times).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WIDTH: u64 = FIRST_WIDTH_NS;

    #[test]
    fn a_reading_is_shared_among_the_buckets_that_it_spans() {
        let mut timeline = Timeline::new(7 * WIDTH + WIDTH / 2);
        timeline.add(9 * WIDTH, [300, 30, 6]);
        timeline.add(9 * WIDTH + 1, [301, 10, 6]);
        timeline.add(10 * WIDTH, [500, 230, 6]);
        let expected = mpi::Timeline {
            start_ns: 7 * WIDTH,
            width_ns: WIDTH,
            buckets: vec![(100, 20), (200, 40), (200, 200)],
        };
        assert_eq!(timeline.publish(5.0), expected);
    }

    #[test]
    fn a_week_fits_and_nothing_is_lost() {
        let (start_ns, minutes) = (1_790_000_123_456_789_000, 7 * 24 * 60);
        let mut timeline = Timeline::new(start_ns);
        for minute in 1..=minutes {
            timeline.add(start_ns + minute * 60_000_000_000, [minute * 1000, minute * 7, 0]);
        }
        let mpi::Timeline { start_ns: first_ns, width_ns, buckets } = timeline.publish(0.0);
        assert!((64..=128).contains(&buckets.len()) && first_ns == start_ns - start_ns % width_ns);
        let sums =
            buckets.iter().fold((0, 0), |sums, bucket| (sums.0 + bucket.0, sums.1 + bucket.1));
        assert_eq!(sums, (minutes * 1000, minutes * 7));
    }
}
