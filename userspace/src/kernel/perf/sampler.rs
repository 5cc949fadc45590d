//! Perf events that run an eBPF program every so often.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::{PERF_COUNT_SW_CPU_CLOCK, PERF_TYPE_SOFTWARE};

use super::{Attributes, Event, Subject, attributes};
use crate::kernel::system::present_cpus;

pub struct Sampler {
    _link: OwnedFd,
    _event: Event,
}

/// Once for each `period_ns` of CPU time.
pub fn clock(period_ns: u64) -> Attributes {
    let mut clock = attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK.into());
    clock.__bindgen_anon_1.sample_period = period_ns;
    clock.set_exclude_idle(1);
    clock
}

impl Sampler {
    /// For a thread, it samples all that descend from it too.
    pub fn open(
        mut attributes: Attributes,
        subject: Subject,
        program: BorrowedFd,
    ) -> io::Result<Vec<Self>> {
        let cpus = match subject {
            Subject::Thread(_) => vec![None],
            _ => present_cpus().map_err(io::Error::other)?.into_iter().map(Some).collect(),
        };
        attributes.set_inherit(matches!(subject, Subject::Thread(_)).into());
        let events = cpus
            .into_iter()
            .filter_map(|cpu| Event::open_if_there(attributes, subject, cpu).transpose());
        let link = |event: Event| Ok(Self { _link: event.link(program, 0)?, _event: event });
        events.map(|event| link(event?)).collect()
    }
}
