//! Perf events that fire every so often, and can run an eBPF program then.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use perf_event_open_sys::bindings::*;
use sonde_common::task::Pid;

use super::{Attributes, PerfEventFd, Subject, attributes, is_absent};
use crate::kernel::system::present_cpus;

pub struct Sampler {
    _link: OwnedFd,
    _events: Vec<PerfEventFd>,
}

/// Returns an event that fires once for each `period_ns` of CPU time.
pub fn clock(period_ns: u64) -> Attributes {
    let mut clock =
        with_period(attributes(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK.into()), period_ns);
    clock.set_exclude_idle(1);
    clock
}

/// Has an event fire once for each `period` of its count.
pub fn with_period(mut event: Attributes, period: u64) -> Attributes {
    event.__bindgen_anon_1.sample_period = period;
    event
}

/// It is `None` if the kernel tunes the period.
pub fn fixed_period(event: &Attributes) -> Option<u64> {
    // SAFETY: both fields of the union are whole words.
    (event.freq() == 0).then_some(unsafe { event.__bindgen_anon_1.sample_period })
}

/// Has the kernel tune an event's period so that it fires about this often a second.
pub fn with_frequency(mut event: Attributes, frequency: u32) -> Attributes {
    event.set_freq(1);
    event.__bindgen_anon_1.sample_freq = frequency.into();
    event
}

/// Returns an event that fires at each software event of one kind.
pub fn each_event(config: u32) -> Attributes {
    with_period(attributes(PERF_TYPE_SOFTWARE, config.into()), 1)
}

/// Returns an event that fires after each page fault that needed no I/O.
pub fn faults() -> Attributes {
    let mut faults = each_event(PERF_COUNT_SW_PAGE_FAULTS_MIN);
    faults.sample_type = PERF_SAMPLE_ADDR.into();
    faults
}

/// Fails if the kernel lists the events of a group and still refuses them, as in many virtual machines.
/// It does not fail for want of rights.
pub fn check(group: &[Attributes]) -> io::Result<()> {
    let mut events = Vec::new();
    for &attributes in group {
        match PerfEventFd::open_in_group(attributes, Subject::Thread(Pid(0)), None, events.first())
        {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
            opened => events.push(opened?),
        }
    }
    Ok(())
}

impl Sampler {
    /// Opens a group of events, of which the last runs `program`. If the subject is a thread, its
    /// descendants are sampled too.
    pub fn open(
        group: &[Attributes],
        subject: Subject,
        program: BorrowedFd,
    ) -> io::Result<Vec<Self>> {
        let cpus = match subject {
            Subject::Thread(_) => vec![None],
            _ => present_cpus().map_err(io::Error::other)?.into_iter().map(Some).collect(),
        };
        let open = |cpu| {
            let mut events = Vec::new();
            for mut attributes in group.iter().copied() {
                attributes.set_inherit(matches!(subject, Subject::Thread(_)).into());
                events.push(PerfEventFd::open_in_group(attributes, subject, cpu, events.first())?);
            }
            let link = events.last().ok_or(io::ErrorKind::InvalidInput)?.link(program, 0)?;
            Ok(Self { _link: link, _events: events })
        };
        // On a hybrid part, each kind of core has only its own events.
        let is_elsewhere =
            |error: &io::Error| cpus.len() > 1 && error.kind() == io::ErrorKind::NotFound;
        let opened = cpus.iter().copied().map(open);
        opened
            .filter(|sampler: &io::Result<_>| {
                !sampler.as_ref().is_err_and(|error| is_absent(error) || is_elsewhere(error))
            })
            .collect()
    }
}
