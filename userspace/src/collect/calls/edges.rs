//! Reads the edges from their map, and moves those of ended processes out of it.

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::calls::{EdgeCounts, EdgeKey};
use sonde_common::task::Image;

use super::{Probed, tail};
use crate::collect::Recording;
use crate::kernel::map::Map;
use crate::profile::Id;
use crate::profile::calls::{Caller, Edge};
use crate::profile::code::Location;
use crate::target::spaces::Place;

pub struct Edges {
    map: Map<EdgeKey, EdgeCounts>,
    /// By image, epoch, return address and function.
    resolved: HashMap<(Image, u32, u64, u32), Caller>,
    /// By return address and function, whichever process they are in.
    callers: HashMap<(Id<Location>, u32), Caller>,
    settled: HashMap<(Caller, u32), u64>,
    settled_hits: HashMap<u32, u64>,
    /// By function.
    pub hits: HashMap<u32, u64>,
}

impl Edges {
    pub fn new(recording: &Recording) -> Result<Self> {
        let (resolved, callers, settled, settled_hits, hits) = Default::default();
        Ok(Self {
            map: recording.programs.map("CALL_EDGES")?,
            resolved,
            callers,
            settled,
            settled_hits,
            hits,
        })
    }

    pub fn harvest(
        &mut self,
        recording: &mut Recording,
        functions: &[Probed],
    ) -> Result<Vec<Edge>> {
        let (mut calls, mut hits) = (self.settled.clone(), self.settled_hits.clone());
        let entries = self.map.sparse_entries()?;
        let read_ns = recording.caught_up_ns;
        recording.refresh();
        for (key, counts) in entries {
            let life = recording.spaces.life(key.pid, counts.first_ns);
            let (Some(life), Some(function)) = (life, functions.get(key.function as usize)) else {
                self.map.remove(key);
                continue;
            };
            let identity = (key.image, key.epoch, key.return_address, key.function);
            let caller = *self.resolved.entry(identity).or_insert_with(|| {
                let call = life.place(key.return_address.wrapping_sub(1), counts.first_ns);
                let location = recording.places.id(call.as_ref());
                *self.callers.entry((location, key.function)).or_insert_with(|| {
                    let callee = Place { module: &function.module, address: function.address };
                    match call.and_then(|call| tail::find(&call, &callee)) {
                        None => Caller {
                            location,
                            is_tail_call: false,
                            line_is_known: true,
                            is_certain: true,
                        },
                        Some(tail::TailCall { jump, line_is_known, is_certain }) => Caller {
                            location: recording.places.id(Some(&jump)),
                            is_tail_call: true,
                            line_is_known,
                            is_certain,
                        },
                    }
                })
            });
            let add = |calls: &mut HashMap<_, u64>, hits: &mut HashMap<_, u64>| {
                *calls.entry((caller, key.function)).or_default() +=
                    counts.entries.saturating_sub(counts.repeats);
                *hits.entry(key.function).or_default() += counts.entries + counts.repeats;
            };
            add(&mut calls, &mut hits);
            if life.died_ns.is_some_and(|died_ns| died_ns <= read_ns) {
                add(&mut self.settled, &mut self.settled_hits);
                self.resolved.remove(&identity);
                self.map.remove(key);
            }
        }
        self.hits = hits;
        let edges = calls.into_iter().filter(|&(_, calls)| calls > 0);
        let edge = |((caller, function), calls)| Edge {
            caller,
            callee: Id::new(function as usize),
            calls,
        };
        let mut edges: Vec<_> = edges.map(edge).collect();
        edges.sort_by_key(|edge| (edge.callee, edge.caller.location));
        Ok(edges)
    }
}
