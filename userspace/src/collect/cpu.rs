//! The CPU collector: sums the clock's samples by thread and stack.

use hashbrown::HashMap;
use sonde_common::sample::ThreadState;

use super::activity::Classifier;
use super::aggregate::locations::Locations;
use super::aggregate::{Collector, Compaction, Sample, TaskRows, Work, rekey};
use super::settings::Sampling;
use super::sources::records::Body;
use crate::profile::{Profile, cpu};

struct CpuCollector {
    period_ns: u64,
    /// Only the split of wall time needs to know what a sample was in.
    classifier: Option<Classifier>,
    time_ns: HashMap<cpu::Sample, u64>,
}

pub fn start(sampling: Sampling, classifies: bool) -> Box<dyn Collector> {
    let classifier = classifies.then(Classifier::default);
    Box::new(CpuCollector { period_ns: sampling.period_ns, classifier, time_ns: HashMap::new() })
}

impl CpuCollector {
    /// A profile counts CPU time in periods of the clock.
    fn periods(&self, time_ns: u64) -> u64 {
        time_ns.saturating_add(self.period_ns / 2) / self.period_ns
    }
}

impl Collector for CpuCollector {
    fn sample(&mut self, sample: &Sample, locations: &mut Locations) {
        if let Body::Tick(tick) = sample.record.body {
            let classified = self.classifier.as_mut().map(|own| own.classify(sample));
            let (activity, region) = classified.unwrap_or_default();
            let key = cpu::Sample {
                thread: sample.thread,
                stack: sample.stack,
                in_kernel: sample.record.header.state == ThreadState::KERNEL,
                truncated: sample.is_truncated,
                activity,
                region: region.map(|code| locations.native(Some(code))),
            };
            *self.time_ns.entry(key).or_default() += tick.weight_ns;
        }
    }

    fn publish(&self, rows: &TaskRows, profile: &mut Profile) {
        let row = |(&key, &time_ns): (&cpu::Sample, _)| {
            (cpu::Sample { thread: rows.threads.of(key.thread), ..key }, self.periods(time_ns))
        };
        let mut samples: Vec<_> = self.time_ns.iter().map(row).collect();
        samples.sort_unstable();
        profile.cpu = cpu::Cpu { period_ns: self.period_ns, samples };
    }

    fn report_work(&self, work: &mut Work) {
        for (key, &time_ns) in &self.time_ns {
            *work.samples.entry(key.thread).or_default() += self.periods(time_ns);
        }
    }

    fn compact(&mut self, compaction: &Compaction) {
        let moved = |key: cpu::Sample| cpu::Sample { thread: compaction.thread(key.thread), ..key };
        rekey(&mut self.time_ns, moved, |sum, time_ns| *sum += time_ns);
    }
}
