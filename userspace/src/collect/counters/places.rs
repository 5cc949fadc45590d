//! Finds the instructions that events are credited to.

use anyhow::Result;
use hashbrown::HashMap;
use perf_event_open_sys::bindings::*;
use sonde_common::counters::MAX_EVENTS;
use sonde_common::sample::{EventKind, ThreadState};

use crate::arch::Registers;
use crate::collect::activity::is_system_library;
use crate::collect::aggregate::Sample;
use crate::collect::aggregate::locations::Locations;
use crate::collect::control::Samplers;
use crate::collect::sources::records::Body;
use crate::kernel::perf::named::Named;
use crate::kernel::perf::{Attributes, sampler};
use crate::profile::Id;
use crate::profile::code::Location;

/// Each of these software events has a kind of record, and a program that writes it.
const SAMPLED: [(u32, EventKind, &str); EventKind::COUNT as usize] = [
    (PERF_COUNT_SW_PAGE_FAULTS, EventKind::FAULT, "fault_event"),
    (PERF_COUNT_SW_PAGE_FAULTS_MIN, EventKind::MINOR_FAULT, "minor_fault_event"),
    (PERF_COUNT_SW_PAGE_FAULTS_MAJ, EventKind::MAJOR_FAULT, "major_fault_event"),
    (PERF_COUNT_SW_CONTEXT_SWITCHES, EventKind::SWITCH, "switch_event"),
];

/// How an event gets its places.
#[derive(Clone, Copy)]
enum Method {
    /// Each clock sample takes what its thread has counted since the last.
    Clock,
    /// The event has records of its own. It counts those from user space, the kernel, or both.
    Records { kind: EventKind, in_user: bool, in_kernel: bool },
    /// The clock would put the event where it never happens, so it gets no place.
    Nowhere,
}

fn method(event: &Attributes) -> Method {
    let is = |config: u32| event.config == u64::from(config);
    match SAMPLED.iter().find(|(config, ..)| is(*config)) {
        _ if event.type_ != PERF_TYPE_SOFTWARE => Method::Clock,
        _ if is(PERF_COUNT_SW_CPU_CLOCK) || is(PERF_COUNT_SW_TASK_CLOCK) => Method::Clock,
        Some(&(_, kind, _)) => {
            let (in_user, in_kernel) = (event.exclude_user() == 0, event.exclude_kernel() == 0);
            Method::Records { kind, in_user, in_kernel }
        }
        None => Method::Nowhere,
    }
}

pub struct Places {
    methods: Vec<Method>,
    counts: HashMap<Id<Location>, [u64; MAX_EVENTS]>,
}

impl Places {
    /// Adds the samplers that the events need.
    pub fn new(events: &[Named], samplers: &mut Samplers) -> Result<Self> {
        let method = |event: &Named| event.forms.first().map_or(Method::Nowhere, method);
        let methods: Vec<_> = events.iter().map(method).collect();
        for (config, own, program) in SAMPLED {
            if methods
                .iter()
                .any(|each| matches!(each, Method::Records { kind, .. } if *kind == own))
            {
                samplers.add(vec![sampler::each_event(config)], program)?;
            }
        }
        Ok(Self { methods, counts: HashMap::new() })
    }

    pub fn add(&mut self, sample: &Sample, locations: &mut Locations) {
        let (header, body) = (&sample.record.header, sample.record.body);
        let (Body::Tick(_) | Body::Events(_), Some(stack)) = (body, &sample.record.stack) else {
            return;
        };
        let own = || {
            let ip = Registers::of_sample(&stack.context.registers).get(Registers::IP)?;
            sample.process.code_at(ip, header.time_ns)
        };
        let caller = sample.frames.iter().copied().find(|frame| !is_system_library(frame.module));
        let code = caller.filter(|_| matches!(body, Body::Events(_))).or_else(own);
        let location = match header.state {
            ThreadState::HELD => locations.sonde(),
            _ => locations.native(code),
        };
        let sums = self.counts.entry(location).or_default();
        for (index, (sum, method)) in sums.iter_mut().zip(&self.methods).enumerate() {
            *sum = sum.saturating_add(match (*method, body) {
                (Method::Clock, Body::Tick(tick)) => tick.counts[index],
                (Method::Records { kind, in_user, in_kernel }, Body::Events(events))
                    if kind == events.kind
                        && if header.state == ThreadState::USER { in_user } else { in_kernel } =>
                {
                    events.count.into()
                }
                _ => 0,
            });
        }
    }

    /// Lists each location with a count for each event, in the order of the locations.
    pub fn list(&self) -> Vec<(Id<Location>, Vec<u64>)> {
        let row = |(&at, all): (_, &[u64; MAX_EVENTS])| (at, all[..self.methods.len()].to_vec());
        let mut rows: Vec<_> = self.counts.iter().map(row).collect();
        rows.sort_unstable();
        rows
    }
}
