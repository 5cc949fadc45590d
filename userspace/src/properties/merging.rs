//! Merging adds up, in any order, and adding nothing changes nothing.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::{FIXTURE, config, generate};
use crate::analyze::{Analysis, TableId};
use crate::profile::code::Location;
use crate::profile::merge::Merger;
use crate::profile::{Id, Profile};
use crate::render::json;
use crate::store::file;

/// Every count of some profiles, keyed by a description that has no ids in it, so that it can be
/// compared across a merge.
#[derive(Debug, Default, PartialEq)]
struct CountsByKey(BTreeMap<String, u64>);

impl CountsByKey {
    fn of<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Self {
        let mut counts = Self::default();
        profiles.into_iter().for_each(|profile| counts.add(profile));
        counts
    }

    fn enter(&mut self, what: impl std::fmt::Debug, count: u64) {
        let sum = self.0.entry(format!("{what:?}")).or_default();
        *sum = sum.saturating_add(count);
    }

    fn add(&mut self, profile: &Profile) {
        let Profile { code, mpi, calls, memory, counters, .. } = profile;
        let path = |id: Option<Id<String>>| id.map(|id| &code.paths[id]);
        let place = |id: Id<Location>| {
            let at = &code.locations[id];
            let frames = at.frames.iter().map(|frame| {
                (frame.function.map(|id| &code.functions[id].name), path(frame.file), frame.line)
            });
            (path(at.module), at.offset, frames.collect::<Vec<_>>())
        };
        let stack = |id| profile.stacks.locations(id).map(place).collect::<Vec<_>>();
        let process = |id| (profile.host_of(id), profile.processes[id].pid);
        let thread = |id| (process(profile.threads[id].process), profile.threads[id].tid);
        let object = |id| {
            let object = &memory.objects[id];
            (process(object.process), &object.name, stack(object.allocated_at))
        };
        let site = |id| {
            (&mpi.sites[id].op, mpi.sites[id].stack.iter().copied().map(place).collect::<Vec<_>>())
        };
        profile.losses.iter().for_each(|loss| self.enter(("loss", &loss.cause), loss.count));
        for (sample, count) in &profile.cpu.samples {
            self.enter(("cpu", thread(sample.thread), stack(sample.stack)), *count);
        }
        for rank in &mpi.ranks {
            let who = (process(rank.process), rank.world, rank.rank, rank.probes);
            let earlier = rank.snapshots.iter().flat_map(|snapshot| &snapshot.sites);
            for (id, sums) in rank.sites.iter().chain(earlier) {
                self.enter(("mpi", who, site(*id)), sums.calls);
                self.enter(("sampled", who, site(*id)), sums.sampled_ns);
                self.enter(("overlapped", who, site(*id)), sums.overlapped_ns);
            }
            for call in &rank.in_flight {
                self.enter(("in flight", who, site(call.site)), call.waited_ns);
            }
        }
        for edge in &calls.edges {
            let callee = place(calls.callees[edge.callee].entry);
            self.enter(("edge", place(edge.caller.location), callee), edge.calls);
        }
        for (by, totals) in &memory.accesses {
            self.enter((thread(by.thread), object(by.object), place(by.location)), totals.samples);
        }
        for (by, count) in &memory.first_touches {
            self.enter(("touch", thread(by.thread), object(by.object), stack(by.stack)), *count);
        }
        for page in &memory.hottest_pages {
            self.enter(("page", object(page.object), page.address), page.samples);
        }
        self.enter("pages", memory.touched_pages);
        for (owner, readings) in &counters.rows {
            for (event, reading) in counters.events.iter().zip(readings).filter(|(_, at)| at.0 > 0)
            {
                self.enter(("event", &event.name, process(owner.process)), reading.0);
            }
        }
        for (at, counts) in &counters.by_location {
            for (event, &count) in
                counters.events.iter().zip(counts).filter(|(_, count)| **count > 0)
            {
                self.enter(("event", &event.name, place(*at)), count);
            }
        }
    }
}

fn merged(parts: impl IntoIterator<Item = Profile>) -> Profile {
    let mut merger = Merger::default();
    parts.into_iter().for_each(|part| merger.add(part).unwrap());
    merger.finish()
}

/// Generates a profile with fixed settings, so that it can be merged with others.
fn part(seed: u64) -> Profile {
    let mut profile = generate::profile(seed);
    (profile.cpu.period_ns, profile.mpi.message_threshold) = (1000, 1000);
    profile
}

#[test]
fn a_recording_alone_keeps_every_table() {
    let tables = |profile: &Profile| {
        let mut out = Vec::new();
        json::write(&Analysis::new(profile), TableId::ALL, &mut out).unwrap();
        String::from_utf8(out).unwrap()
    };
    let recording = file::decode(FIXTURE, file::MAX_BYTES).unwrap();
    assert_eq!(tables(&merged([recording.clone()])), tables(&recording));
}

proptest! {
    #![proptest_config(config(100))]

    #[test]
    fn counts_add_up_in_any_order_and_grouping(seeds: [u64; 3]) {
        let [a, b, c] = seeds.map(part);
        let sums = CountsByKey::of([&a, &b, &c]);
        prop_assert_eq!(&CountsByKey::of([&merged([a.clone(), b.clone(), c.clone()])]), &sums);
        prop_assert_eq!(&CountsByKey::of([&merged([c, merged([b, a])])]), &sums);
    }

    #[test]
    fn an_empty_profile_adds_nothing(seed: u64) {
        let with_empty = merged([Profile::default(), part(seed), Profile::default()]);
        let mut alone = merged([part(seed)]);
        // Prices mean nothing without events, and are then the last part's.
        if alone.counters.events.is_empty() {
            alone.counters.pricing = Default::default();
        }
        prop_assert_eq!(with_empty, alone);
    }
}
