//! Readings of a figure over the life of a process, in bounded memory.

const FIRST_STEP_NS: u64 = 10_000_000;
const MAX_READINGS: usize = 40;

/// The readings are evenly spaced, and ever further apart.
pub struct Series<T> {
    step_ns: u64,
    readings: Vec<(u64, T)>,
}

impl<T> Default for Series<T> {
    fn default() -> Self {
        Self { step_ns: FIRST_STEP_NS, readings: Vec::new() }
    }
}

impl<T> Series<T> {
    pub fn is_due(&self, time_ns: u64) -> bool {
        self.readings.last().is_none_or(|(last_ns, _)| time_ns >= last_ns + self.step_ns)
    }

    pub fn add(&mut self, time_ns: u64, reading: T) {
        self.readings.push((time_ns, reading));
        let span_ns = time_ns.saturating_sub(self.readings[0].0);
        while span_ns > self.step_ns * MAX_READINGS as u64 {
            self.step_ns *= 2;
            self.readings
                .dedup_by(|(later_ns, _), (kept_ns, _)| *later_ns < *kept_ns + self.step_ns);
        }
    }

    /// Gives the last reading up to this share of the time from the first reading to `end_ns`.
    pub fn at(&self, share: f64, end_ns: u64) -> Option<&T> {
        let start_ns = self.readings.first()?.0;
        let time_ns = start_ns + (end_ns.saturating_sub(start_ns) as f64 * share) as u64;
        self.readings.iter().rfind(|(own_ns, _)| *own_ns <= time_ns).map(|(_, reading)| reading)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_of_readings_stays_small_and_even() {
        const WEEK_NS: u64 = 7 * 86_400_000_000_000;
        let mut series = Series::default();
        for time_ns in (0..WEEK_NS).step_by(1_000_000_000) {
            if series.is_due(time_ns) {
                series.add(time_ns, time_ns);
            }
        }
        assert!(series.readings.len() <= MAX_READINGS + 1);
        for share in [0.2, 0.5, 0.8] {
            let found = *series.at(share, WEEK_NS).unwrap() as f64 / WEEK_NS as f64;
            assert!((share - 0.1..=share).contains(&found), "{found} for {share}");
        }
    }
}
