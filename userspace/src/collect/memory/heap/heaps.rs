//! The heaps of all processes that have the agent, or should have had it.

use std::sync::{Arc, PoisonError, mpsc};

use hashbrown::HashMap;
use sonde_common::loss::Loss;
use sonde_common::task::Pid;

use super::Heap;
use super::tracked::{HeapFigures, TrackedHeap};
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::{Cost, Resolver, Sample};
use crate::collect::diagnostics::Diagnostics;
use crate::kernel::memory::Memory;
use crate::profile::stack::Stack;
use crate::profile::{Id, OverheadSource, Process};
use crate::target::agent::heap::copy::HeapAgent;

/// Samples from different CPUs are out of order by less than this.
const DISORDER_NS: u64 = 10_000_000;

/// The growth of a heap is read more often while its process is younger than this.
const YOUTH_NS: u64 = 1_000_000_000;

/// What is known of the blocks of a process that has no [`Heap`].
#[derive(Clone, Copy, Default)]
pub enum Others {
    /// There is nothing to say, since there are no such processes.
    #[default]
    None,
    /// Probes report each block.
    Probed,
    /// They are known by their mappings alone, as this note says.
    Untracked(&'static str),
}

#[derive(Default)]
pub struct Heaps {
    announced: Option<mpsc::Receiver<Arc<Heap>>>,
    others: Others,
    diagnostics: Arc<Diagnostics>,
    all: HashMap<Pid, Vec<Known>>,
    /// The samples up to this time have been read.
    read_ns: u64,
    is_hurried: bool,
    /// These are the sums of the heaps that have ended, and of the others at the last harvest.
    ended: Totals,
    living: Totals,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    allocations: u64,
    own_ns: u64,
    entries: u64,
    waited_ns: u64,
}

struct Known {
    heap: Arc<Heap>,
    tracked: Option<(Id<Process>, TrackedHeap)>,
    /// This many of its lost blocks have been counted.
    lost: u64,
}

impl Heaps {
    pub fn new(
        announced: mpsc::Receiver<Arc<Heap>>,
        others: Others,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        Self {
            announced: Some(announced),
            others,
            diagnostics: diagnostics.clone(),
            ..Self::default()
        }
    }

    /// Learns of all that the next samples can refer to.
    pub fn refresh(&mut self, resolver: &mut Resolver) {
        for heap in self.announced.iter().flat_map(mpsc::Receiver::try_iter) {
            self.all.entry(heap.pid).or_default().push(Known { heap, tracked: None, lost: 0 });
        }
        let (since_ns, now_ns) = (self.read_ns.saturating_sub(DISORDER_NS), resolver.known_ns());
        (self.read_ns, self.is_hurried) = (now_ns, false);
        for known in self.all.values_mut().flatten() {
            if known.tracked.is_none() {
                known.tracked = open(&known.heap, resolver);
            }
            let (heap, Some((_, tracked))) = (&known.heap, &mut known.tracked) else { continue };
            tracked.refresh();
            tracked.freed.forget_before(since_ns);
            if heap.lives_at(now_ns) {
                tracked.take_reading(now_ns);
                self.is_hurried |= now_ns.saturating_sub(tracked.started_ns()) < YOUTH_NS;
            }
        }
    }

    /// Tells whether the next samples should be read soon.
    pub fn is_hurried(&mut self) -> bool {
        let tracked = self.all.values_mut().flatten().filter_map(|known| known.tracked.as_mut());
        tracked
            .fold(self.is_hurried, |any, (_, own)| any | std::mem::take(&mut own.freed.is_filling))
    }

    fn at(&mut self, pid: Pid, time_ns: u64) -> Option<&mut Known> {
        self.all.get_mut(&pid)?.iter_mut().rfind(|known| known.heap.lives_at(time_ns))
    }

    /// Tells whether the blocks that a process allocates at this time are tracked.
    pub fn are_tracked(&mut self, pid: Pid, time_ns: u64) -> bool {
        let is_probed = matches!(self.others, Others::Probed);
        self.at(pid, time_ns).map_or(is_probed, |known| {
            known.heap.entry().is_some_and(|entry| entry.time_ns <= time_ns)
                && known.tracked.as_ref().is_none_or(|(_, own)| own.is_kept_up_at(time_ns))
        })
    }

    /// Gives the stack that allocated the block at `address`, if the agent knows of one.
    pub fn find(
        &mut self,
        sample: &Sample,
        address: u64,
        locations: &mut Locations,
    ) -> Option<Id<Stack>> {
        let header = &sample.record.header;
        self.at(header.pid, header.time_ns)?.tracked.as_mut()?.1.find(sample, address, locations)
    }

    /// A sample has fallen on anonymous memory, and on no tracked block. The profile says why, unless
    /// there is no block to know.
    pub fn explain_miss(&mut self, sample: &Sample, address: u64) {
        let (header, name, others) = (&sample.record.header, &sample.process.name, self.others);
        let by_mappings = |reason: &str| {
            format!("the heap blocks of {name} are known only by their mappings: {reason}")
        };
        let note = match self.at(header.pid, header.time_ns) {
            None => if let Others::Untracked(note) = others { Some(note.into()) } else { None },
            Some(Known { tracked: Some((_, own)), .. }) if !own.is_kept_up_at(header.time_ns) => {
                Some(by_mappings("it has restricted its own system calls, or another recording has ended their tracking"))
            }
            Some(Known { tracked: Some((_, own)), .. }) => own.may_have_forgotten(address, header.time_ns).then(|| {
                format!("{name} frees blocks faster than sonde can follow, so some of their samples have no allocating line")
            }),
            Some(known) => known.heap.outcome.get().and_then(|own| own.as_ref().err()).map(|reason| by_mappings(reason)),
        };
        note.map(|note| self.diagnostics.note(note));
    }

    /// Gives the figures of the heaps that have ended, and forgets those. If `wants_all`, it gives those of
    /// the others too.
    pub fn figures(
        &mut self,
        resolver: &mut Resolver,
        wants_all: bool,
    ) -> Vec<(Id<Process>, HeapFigures)> {
        let (mut all, mut living, now_ns) = (Vec::new(), Totals::default(), self.read_ns);
        let mut keep = |known: &mut Known| {
            let until_ns = known.heap.until_ns.get().copied().unwrap_or(u64::MAX);
            let has_ended = until_ns.saturating_add(DISORDER_NS) < now_ns;
            let (pid, end_ns) = (known.heap.pid, until_ns.min(now_ns));
            let tracked = known.tracked.as_mut().filter(|_| has_ended || wants_all);
            let found = tracked.and_then(|(id, own)| {
                let process = resolver.processes.at(pid, end_ns.saturating_sub(1))?;
                Some((*id, own.figures(end_ns, process, &mut resolver.locations)?))
            });
            if let Some((process, figures)) = found {
                let waited_ns = known.heap.entry().map_or(0, |entry| entry.waited_ns);
                if has_ended { &mut self.ended } else { &mut living }.add(&figures, waited_ns);
                let counted = std::mem::replace(&mut known.lost, figures.lost);
                self.diagnostics.lose(Loss::HeapBlock, figures.lost.saturating_sub(counted));
                all.push((process, figures));
            }
            !has_ended
        };
        self.all.retain(|_, heaps| {
            heaps.retain_mut(&mut keep);
            !heaps.is_empty()
        });
        if wants_all {
            self.living = living;
        }
        all
    }

    pub fn costs(&self) -> Vec<Cost> {
        let costs = |Totals { allocations, own_ns, entries, waited_ns }| {
            [
                Cost::of_total(OverheadSource::HeapAgent, allocations, own_ns),
                Cost::of_total(OverheadSource::Waiting, entries, waited_ns),
            ]
        };
        [self.ended, self.living].into_iter().flat_map(costs).collect()
    }
}

impl Totals {
    fn add(&mut self, figures: &HeapFigures, waited_ns: u64) {
        self.allocations = self.allocations.saturating_add(figures.allocations);
        self.own_ns = self.own_ns.saturating_add(figures.own_ns);
        self.entries += u64::from(waited_ns > 0);
        self.waited_ns += waited_ns;
    }
}

/// Takes the table that was opened when the process was entered, or looks for that of a forked child.
fn open(heap: &Heap, resolver: &mut Resolver) -> Option<(Id<Process>, TrackedHeap)> {
    let entry = heap.entry()?;
    let process = resolver.processes.at(heap.pid, entry.time_ns)?;
    let given = entry.table.lock().unwrap_or_else(PoisonError::into_inner).take();
    let table = given.or_else(|| {
        let memory = Memory::open(heap.pid).ok().filter(|_| heap.until_ns.get().is_none())?;
        HeapAgent::find(heap.pid, &memory, entry.anchor).ok()??.table().ok()?
    })?;
    Some((resolver.tasks.process(process), TrackedHeap::new(table)))
}
