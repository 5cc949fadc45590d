//! What the cache benchmark measured.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cache {
    /// One for each thread.
    pub cpus: Vec<u32>,
    /// From the first level on, as one thread has them.
    pub level_bytes: Vec<u64>,
    /// What was counted in place of time.
    pub event: Option<String>,
    pub points: Vec<Point>,
    /// A CPU's node, the memory's node, and the latency.
    pub nodes: Vec<(u32, u32, f64)>,
    /// The largest share of its time for which a thread waited for its CPU.
    pub waiting_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Walk {
    pub stride: u64,
    /// The order is random within blocks of this many pages. `None` for a walk in sequence.
    pub pages_per_block: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub walk: Walk,
    pub writes: bool,
    pub bytes: u64,
    pub thread: u32,
    /// For each access: nanoseconds, and the event's count.
    pub ns: f64,
    pub events: Option<f64>,
}

impl Walk {
    /// PAPI's number for it.
    pub fn pattern(&self) -> u32 {
        if self.pages_per_block.is_some() { 3 } else { 4 }
    }
}

impl Cache {
    pub fn interference_warning(&self) -> Option<String> {
        (self.waiting_share > 0.1).then(|| {
            format!(
                "other work had the CPU for {:.0}% of the time, so the figures may be too high; \
                 measure on an idle machine",
                100.0 * self.waiting_share
            )
        })
    }

    /// The first walk is the one that prefetchers help least, so it gives the latencies.
    pub fn latencies(&self) -> Vec<&Point> {
        let first = self.points.first().map(|point| point.walk);
        self.points
            .iter()
            .filter(|point| Some(point.walk) == first && !point.writes && point.thread == 0)
            .collect()
    }

    /// Each level's size and latency, and last the memory's latency.
    pub fn levels(&self) -> Vec<(Option<u64>, Option<f64>)> {
        let (curve, mut low) = (self.latencies(), 0);
        let sizes = self.level_bytes.iter().copied().map(Some).chain([None]);
        let level = |high: Option<u64>| {
            let inside: Vec<_> = curve
                .iter()
                .filter(|point| point.bytes > low && point.bytes <= high.unwrap_or(u64::MAX))
                .map(|point| point.ns)
                .collect();
            low = high.unwrap_or(low);
            let (first, last) = (inside.first(), inside.last());
            // The ends of a region have a share of the neighbouring levels' latency. But in a virtual
            // machine, others may have most of a cache that they share.
            let middle = inside.get(inside.len().saturating_sub(1) / 2);
            let middle = middle.filter(|&&ns| first.is_some_and(|first| ns < 2.0 * first));
            (high, if high.is_some() { middle.or(first) } else { last }.copied())
        };
        sizes.map(level).collect()
    }
}
