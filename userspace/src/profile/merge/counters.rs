//! Merges counts of events. Hosts may have different events, so they are matched by name.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::NewIds;
use crate::profile::Id;
use crate::profile::code::Location;
use crate::profile::counters::{CountedEvent, Counters, MAX_EVENTS, Owner, Reading};

#[derive(Default)]
pub struct MergedCounters {
    counters: Counters,
    by_location: BTreeMap<Id<Location>, Vec<u64>>,
    parts: usize,
    /// This says for each event how many parts counted it.
    counted: Vec<usize>,
}

impl MergedCounters {
    /// Adds one host's counters. It returns a note if they will be priced for another model of
    /// processor.
    pub(super) fn add(&mut self, part: Counters, ids: &NewIds) -> Result<Option<String>> {
        // Only `sonde cost` has totals, and it stores nothing.
        let Counters {
            events,
            rows,
            totals: _,
            lacks_some_cycles,
            by_location,
            queued_ns,
            pricing,
        } = part;
        self.counters.queued_ns =
            self.counters.queued_ns.into_iter().chain(queued_ns).reduce(u64::saturating_add);
        self.counters.lacks_some_cycles |= lacks_some_cycles;
        let has_events = !events.is_empty();
        let note = (has_events && self.parts > 0 && pricing.cpu != self.counters.pricing.cpu)
            .then(|| "events are priced for another host's model of processor".into());
        if self.parts == 0 {
            self.counters.pricing = pricing;
        }
        self.parts += usize::from(has_events);

        let places: Vec<_> = events.into_iter().map(|event| self.place(event)).collect();
        let width = self.counters.events.len();
        ensure!(width <= MAX_EVENTS, "the files have more than {MAX_EVENTS} different events");
        for (owner, readings) in rows {
            let mut row = vec![Reading::default(); width];
            places.iter().zip(readings).for_each(|(&place, reading)| row[place].add(&reading));
            let process = ids.processes.get(owner.process);
            self.counters.rows.push((Owner { process, ..owner }, row));
        }
        for (location, counts) in by_location {
            let sums = self.by_location.entry(ids.locations.get(location)).or_default();
            sums.resize(width, 0);
            for (&place, count) in places.iter().zip(counts) {
                sums[place] = sums[place].saturating_add(count);
            }
        }
        Ok(note)
    }

    fn place(&mut self, event: CountedEvent) -> usize {
        let events = &mut self.counters.events;
        let place = events.iter().position(|known| known.name == event.name).unwrap_or_else(|| {
            events.push(event.clone());
            self.counted.push(0);
            events.len() - 1
        });
        if event.missing.is_none() {
            events[place].missing = None;
            self.counted[place] += 1;
        }
        place
    }

    pub fn partly_counted(&self) -> Option<String> {
        let events = self.counters.events.iter().zip(&self.counted);
        let partly = events.filter(|(_, parts)| (1..self.parts).contains(parts));
        let names: Vec<_> = partly.map(|(event, _)| &*event.name).collect();
        (!names.is_empty()).then(|| {
            format!("only some hosts counted {}; those are lower bounds", names.join(", "))
        })
    }

    pub fn finish(self) -> Counters {
        Counters { by_location: self.by_location.into_iter().collect(), ..self.counters }
    }
}
