//! The call collector: reads the edges from their table, and finds the caller of each.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::calls::{EdgeCounts, EdgeKey};
use sonde_common::loss::Loss;
use sonde_common::task::Image;

use super::tail;
use crate::collect::aggregate::locations::Locations;
use crate::collect::aggregate::{Collector, Cost, Resolver, TaskRows};
use crate::collect::diagnostics::Diagnostics;
use crate::collect::sources::TableSource;
use crate::profile::calls::{Callee, Caller, Calls, Edge, Shortfall};
use crate::profile::code::Location;
use crate::profile::{Id, OverheadSource, Profile};
use crate::target::modules::Module;
use crate::target::processes::ModuleAddress;

/// Any of these makes every count a lower bound.
const LOSSES: [Loss; 4] = [Loss::Process, Loss::CallEdge, Loss::CallStack, Loss::UnknownCaller];

/// The instrumenter sends this when it has probed a function, and again when the function changes.
#[derive(Clone)]
pub struct ProbedFunction {
    /// Functions are numbered from 0, without gaps. An edge names its callee by this number.
    pub number: u32,
    pub module: Arc<Module>,
    pub address: u64,
    pub bytes: u64,
    pub alias: Option<String>,
    /// The kernel emulates the probed instruction, which is far cheaper than single-stepping it.
    pub is_emulated: bool,
    pub shortfall: Option<Shortfall>,
}

impl ProbedFunction {
    fn entry(&self) -> ModuleAddress<'_> {
        ModuleAddress { module: &self.module, address: self.address }
    }
}

pub struct EdgeCollector {
    source: Box<dyn TableSource<EdgeKey, EdgeCounts>>,
    updates: mpsc::Receiver<ProbedFunction>,
    diagnostics: Arc<Diagnostics>,
    functions: BTreeMap<u32, (ProbedFunction, Id<Location>)>,
    /// The key is an image, an epoch, a return address and a function.
    resolved: HashMap<(Image, u32, u64, u32), Caller>,
    /// The key is a call instruction and a function, whichever process they are in.
    callers: HashMap<(Id<Location>, u32), Caller>,
    /// These sums are of processes that have ended, and are no longer in the source.
    settled: Totals,
    /// These are the settled sums and the source's together, as of the last harvest.
    totals: Totals,
}

#[derive(Clone, Default)]
struct Totals {
    calls: HashMap<(Caller, u32), u64>,
    emulated_hits: u64,
    stepped_hits: u64,
}

impl Totals {
    fn add(&mut self, caller: Caller, function: &ProbedFunction, counts: &EdgeCounts) {
        *self.calls.entry((caller, function.number)).or_default() +=
            counts.entries.saturating_sub(counts.repeats);
        let hits =
            if function.is_emulated { &mut self.emulated_hits } else { &mut self.stepped_hits };
        *hits += counts.entries + counts.repeats;
    }
}

impl EdgeCollector {
    pub fn new(
        source: Box<dyn TableSource<EdgeKey, EdgeCounts>>,
        updates: mpsc::Receiver<ProbedFunction>,
        diagnostics: &Arc<Diagnostics>,
    ) -> Self {
        let (functions, resolved, callers, settled, totals) = Default::default();
        let diagnostics = diagnostics.clone();
        Self { source, updates, diagnostics, functions, resolved, callers, settled, totals }
    }
}

impl Collector for EdgeCollector {
    fn harvest(&mut self, resolver: &mut Resolver) -> Result<()> {
        // A process that had ended before the table was read has all its calls in these entries.
        let (read_ns, entries) = (resolver.known_ns(), self.source.read()?);
        resolver.catch_up();
        let Resolver { processes, locations, .. } = resolver;
        for function in self.updates.try_iter() {
            let entry = locations.native(Some(function.entry()));
            self.functions.insert(function.number, (function, entry));
        }
        self.totals = self.settled.clone();
        for (key, counts) in entries {
            let Some((function, _)) = self.functions.get(&key.function) else { continue };
            let Some(process) = processes.at(key.pid, counts.first_ns) else {
                self.diagnostics
                    .lose(Loss::UnknownCaller, counts.entries.saturating_sub(counts.repeats));
                self.source.release(key);
                continue;
            };
            let identity = (key.image, key.epoch, key.return_address, key.function);
            let caller = *self.resolved.entry(identity).or_insert_with(|| {
                let call = process.code_at(key.return_address.wrapping_sub(1), counts.first_ns);
                let known = self.callers.entry((locations.native(call), key.function));
                *known.or_insert_with(|| caller_of(call, function, locations))
            });
            self.totals.add(caller, function, &counts);
            if process.died_ns.is_some_and(|died_ns| died_ns <= read_ns) {
                self.settled.add(caller, function, &counts);
                self.resolved.remove(&identity);
                self.source.release(key);
            }
        }
        Ok(())
    }

    fn publish(&self, _: &TaskRows, profile: &mut Profile) {
        let callee = |(function, entry): &(ProbedFunction, _)| Callee {
            entry: *entry,
            alias: function.alias.clone(),
            shortfall: function.shortfall,
            bytes: Some(function.bytes),
        };
        let edge = |(&(caller, function), &calls): (&(Caller, u32), &u64)| Edge {
            caller,
            callee: Id::new(function as usize),
            calls,
        };
        let mut edges: Vec<_> =
            self.totals.calls.iter().map(edge).filter(|edge| edge.calls > 0).collect();
        edges.sort_by_key(|edge| (edge.callee, edge.caller.location));
        let callees = self.functions.values().map(callee).collect();
        profile.calls = Calls { edges, callees, incomplete: self.diagnostics.has_lost(&LOSSES) };
    }

    fn costs(&self) -> Vec<Cost> {
        vec![
            Cost::to_measure(OverheadSource::CallProbes, self.totals.emulated_hits),
            Cost::to_measure(OverheadSource::SteppedCallProbes, self.totals.stepped_hits),
        ]
    }
}

/// `call` is the instruction before the return address that `callee` has seen.
fn caller_of(
    call: Option<ModuleAddress>,
    callee: &ProbedFunction,
    locations: &mut Locations,
) -> Caller {
    match call.and_then(|call| tail::find(&call, &callee.entry())) {
        None => Caller {
            location: locations.native(call),
            is_tail_call: false,
            line_is_known: true,
            is_certain: true,
        },
        Some(tail::TailCall { jump, line_is_known, is_certain }) => Caller {
            location: locations.native(Some(jump)),
            is_tail_call: true,
            line_is_known,
            is_certain,
        },
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;
    use crate::collect::aggregate::replay::{self, Replay, Table, pid};
    use crate::profile::LossCause;
    use crate::target::processes::ProcessChange;

    /// Each process calls one function this often. Only the first is known.
    fn replay(calls: &[u64]) -> (Replay, Table<EdgeKey, EdgeCounts>) {
        let edge = |(process, &entries)| {
            let (image, pid) = (Image(process), pid(process));
            let key = EdgeKey { return_address: 0x1000, image, epoch: 0, function: 0, pid };
            (key, EdgeCounts { first_ns: 5, entries, repeats: 0 })
        };
        let table = Table(Arc::new(Mutex::new((1..).zip(calls).map(edge).collect())));
        let ((sender, updates), (module, address)) =
            (mpsc::channel(), replay::own_code(replay::callee));
        let (alias, shortfall) = (None, None);
        let function = ProbedFunction {
            number: 0,
            module,
            address,
            bytes: 1,
            alias,
            is_emulated: true,
            shortfall,
        };
        sender.send(function).unwrap();
        let mut replay = Replay::new(10, |diagnostics| {
            vec![Box::new(EdgeCollector::new(Box::new(table.clone()), updates, diagnostics))]
        });
        replay.start(1, 1, "known");
        (replay, table)
    }

    fn calls(profile: &Profile) -> (Vec<u64>, bool) {
        (profile.calls.edges.iter().map(|edge| edge.calls).collect(), profile.calls.incomplete)
    }

    #[test]
    fn the_calls_of_an_ended_process_leave_the_source_and_are_counted_once() {
        let (mut replay, table) = replay(&[7]);
        assert_eq!(calls(&replay.snapshot()), (vec![7], false));
        replay.event(9, 1, ProcessChange::Ended);
        assert_eq!(calls(&replay.snapshot()), (vec![7], false));
        assert!(table.0.lock().unwrap().is_empty());
        assert_eq!(calls(&replay.snapshot()), (vec![7], false));
    }

    #[test]
    fn the_calls_of_an_unknown_process_are_lost_and_the_rest_are_no_longer_exact() {
        let profile = replay(&[7, 11]).0.snapshot();
        assert_eq!(calls(&profile), (vec![7], true));
        let losses: Vec<_> =
            profile.losses.into_iter().map(|loss| (loss.cause, loss.count)).collect();
        assert_eq!(losses, [(LossCause::Known(Loss::UnknownCaller), 11)]);
    }
}
