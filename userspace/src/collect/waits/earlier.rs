//! Finds the stacks of the waits that began before the recording, in the memory of their threads.

use std::sync::mpsc;

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::mpi::frames::ThreadRegisters;
use sonde_common::waits::ThreadTimes;

use crate::collect::aggregate::Resolver;
use crate::collect::aggregate::activity::Classifier;
use crate::collect::aggregate::unwind::Unwinder;
use crate::collect::sources::TableSource;
use crate::profile::Id;
use crate::profile::stack::Stack;
use crate::profile::waits::Activity;

/// A stack, what it shows the thread to be in, and whether it is truncated.
type Found = (Option<Id<Stack>>, Activity, bool);

/// It gets the registers of all threads, once they have been adopted.
pub struct EarlierWaits(pub mpsc::Receiver<Vec<ThreadRegisters>>);

impl EarlierWaits {
    /// Gives the threads that are still in the wait in which they were adopted, once.
    pub fn walk(
        &self,
        living: &dyn TableSource<u64, ThreadTimes>,
        resolver: &mut Resolver,
    ) -> Result<Vec<(ThreadTimes, Found)>> {
        let Ok(threads) = self.0.try_recv() else { return Ok(Vec::new()) };
        let (mut unwinder, mut classifier) = (Unwinder::default(), Classifier::default());
        let time_ns = resolver.catch_up();
        let walk = |saved: &ThreadRegisters| {
            let process = resolver.processes.at(saved.pid, time_ns)?;
            let walk =
                unwinder.unwind_in_place(saved, (process, time_ns), &mut resolver.locations)?;
            let within = classifier.classify(&walk.frames, None).activity;
            Some((
                saved.thread,
                (
                    resolver.locations.stacks.intern(&walk.locations).ok()?,
                    within,
                    walk.is_truncated,
                ),
            ))
        };
        let stacks: HashMap<_, _> = threads.iter().filter_map(walk).collect();
        // A stack is right only if its thread has not run since.
        let all = living.read()?.into_iter().map(|(_, times)| times);
        let unmoved = all.filter(|times| times.turns == 0 && times.status.is_blocked());
        Ok(unmoved.filter_map(|times| Some((times, *stacks.get(&times.thread)?))).collect())
    }
}
