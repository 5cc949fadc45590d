//! The most memory that each process has had resident.

use hashbrown::HashMap;

use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::{Collector, Compaction, Resolver, Sample, TaskRows, rekey};
use crate::collect::sources::records::Body;
use crate::kernel::proc;
use crate::profile::{Id, Process, Profile};

#[derive(Default)]
pub struct ResidentCollector(HashMap<Id<Process>, u64>);

impl ResidentCollector {
    fn raise(&mut self, process: Id<Process>, bytes: u64) {
        let peak = self.0.entry(process).or_default();
        *peak = bytes.max(*peak);
    }
}

impl Collector for ResidentCollector {
    fn sample(&mut self, sample: &Sample, _: &mut Locations) {
        if let Body::Exit(exit) = sample.record.body {
            let page_bytes = rustix::param::page_size() as u64;
            self.raise(sample.process_id, exit.peak_resident_pages.saturating_mul(page_bytes));
        }
    }

    fn harvest(&mut self, resolver: &mut Resolver) -> anyhow::Result<()> {
        for pid in resolver.processes.living() {
            let peak = proc::status(pid).and_then(|status| status.peak_resident_bytes);
            if let Some((process, bytes)) = resolver.processes.alive(pid).zip(peak) {
                self.raise(resolver.tasks.process(process), bytes);
            }
        }
        Ok(())
    }

    fn publish(&self, rows: &TaskRows, profile: &mut Profile) {
        let peaks = &mut profile.memory.peak_rss_bytes;
        *peaks =
            self.0.iter().map(|(&process, &bytes)| (rows.processes.of(process), bytes)).collect();
        peaks.sort_unstable();
    }

    /// A row that stands for many processes has the peak of the largest.
    fn compact(&mut self, compaction: &Compaction) {
        rekey(
            &mut self.0,
            |process| compaction.process(process),
            |peak, bytes| *peak = bytes.max(*peak),
        );
    }
}
