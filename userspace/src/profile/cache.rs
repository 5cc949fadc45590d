//! What the cache benchmark measured.

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cache {
    /// This names the host and its processor.
    pub machine: String,
    /// Each thread was pinned to one of these CPUs.
    pub cpus: Vec<u32>,
    /// These are the sizes of the cache levels, from the first on, as one thread has them.
    pub level_bytes: Vec<u64>,
    /// This event was counted for each access, besides the time.
    pub event: Option<String>,
    pub points: Vec<Point>,
    /// Each entry has a CPU's node, the memory's node, and the latency between them.
    pub nodes: Vec<(u32, u32, f64)>,
    /// No thread waited for its CPU for more than this share of its time.
    pub waiting_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Walk {
    pub stride: u64,
    /// The order is random within blocks of this many pages. A sequential walk has `None`.
    pub pages_per_block: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub walk: Walk,
    pub writes: bool,
    pub bytes: u64,
    pub thread: u32,
    /// This time and the count of `events` are those of one access.
    pub ns: f64,
    pub events: Option<f64>,
}

impl Walk {
    /// Returns the number that PAPI gives to this kind of walk.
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

    /// Returns the points of the latency curve. They come from the first walk, which prefetchers
    /// help least.
    pub fn latencies(&self) -> Vec<&Point> {
        let first = self.points.first().map(|point| point.walk);
        self.points
            .iter()
            .filter(|point| Some(point.walk) == first && !point.writes && point.thread == 0)
            .collect()
    }

    /// Returns the size and the latency of each cache level, and last the latency of the memory.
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
            // The middle of a level's range of sizes is taken, since its ends mix in the latency of
            // the neighbouring levels. But in a virtual machine other guests may fill most of a
            // shared cache, so the first point is taken if the middle is twice as slow.
            let middle = inside.get(inside.len().saturating_sub(1) / 2);
            let middle = middle.filter(|&&ns| first.is_some_and(|first| ns < 2.0 * first));
            (high, if high.is_some() { middle.or(first) } else { last }.copied())
        };
        sizes.map(level).collect()
    }
}
