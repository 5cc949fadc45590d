//! Folds stacks as they arrive, so that the profile does not grow with time.

use hashbrown::HashMap;

use crate::profile::code::Location;
use crate::profile::cpu::{Cpu, Sample, Stack};
use crate::profile::{Id, Interner, Thread};

pub struct Folder {
    period_ns: u64,
    max_stacks: usize,
    stacks: Interner<Stack>,
    samples: HashMap<Sample, u64>,
}

impl Folder {
    pub fn new(period_ns: u64, max_stacks: u32) -> Self {
        Self {
            period_ns,
            max_stacks: max_stacks as usize,
            stacks: Interner::default(),
            samples: HashMap::new(),
        }
    }

    /// `frames` are innermost first. False if the limit left room for only the first.
    pub fn add(
        &mut self,
        thread: Id<Thread>,
        frames: &[Id<Location>],
        in_kernel: bool,
        truncated: bool,
    ) -> bool {
        let is_full = self.stacks.list.len() >= self.max_stacks;
        let whole = frames.iter().rev().try_fold(None, |callers, &location| match is_full {
            true => self.stacks.find(&Stack(location, callers)).map(Some),
            false => Some(Some(self.stacks.id(Stack(location, callers)))),
        });
        let stack = whole.unwrap_or_else(|| {
            frames.first().map(|&location| self.stacks.id(Stack(location, None)))
        });
        let truncated = truncated || whole.is_none();
        *self.samples.entry(Sample { thread, stack, in_kernel, truncated }).or_default() += 1;
        whole.is_some()
    }

    pub fn folded(&self) -> Cpu {
        let mut samples: Vec<_> =
            self.samples.iter().map(|(&sample, &count)| (sample, count)).collect();
        samples.sort_unstable();
        Cpu { period_ns: self.period_ns, stacks: self.stacks.list.clone(), samples }
    }
}
