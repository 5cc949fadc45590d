//! Samples threads on a clock, and hands each sample to the collectors that want it.

mod cpu;
mod unwind;

use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use sonde_common::sample::Sample;
use sonde_common::task::Pid;

use self::cpu::Folder;
use self::unwind::Unwinder;
use super::{Collector, Recording};
use crate::kernel::perf::Subject;
use crate::kernel::perf::sampler::{self, Sampler};
use crate::kernel::programs::Ring;
use crate::kernel::uprobes::Link;
use crate::profile::{Overhead, Profile};

const NO_PROCESS: &str = "samples of processes that had gone before they were known";
const TOO_MANY_STACKS: &str =
    "samples that lost their callers: too many stacks (raise --max-stacks)";

pub struct Samples {
    samplers: Vec<Sampler>,
    program: OwnedFd,
    ring: Ring,
    period_ns: u64,
    unwinder: Unwinder,
    cpu: Folder,
    /// How long the collector spent on them.
    busy: Duration,
}

impl Samples {
    pub(super) fn new(recording: &mut Recording) -> Result<Self> {
        let period_ns = 1_000_000_000 / u64::from(recording.settings.frequency);
        Ok(Self {
            samplers: Vec::new(),
            program: recording.programs.perf_program("clock_sample")?,
            ring: recording.programs.ring("SAMPLES")?,
            period_ns,
            unwinder: Unwinder::default(),
            cpu: Folder::new(period_ns, recording.settings.max_stacks),
            busy: Duration::ZERO,
        })
    }

    /// Up to a sample that came after it began, so that a busy target cannot keep it here.
    fn drain(&mut self, recording: &mut Recording) {
        let (start, start_ns) = (Instant::now(), recording.refresh());
        while let Some(record) = self.ring.get_mut().next() {
            let Some((header, stack)) = record.split_at_checked(size_of::<Sample>()) else {
                continue;
            };
            let sample: Sample = bytemuck::pod_read_unaligned(header);
            if sample.time_ns > recording.caught_up_ns {
                recording.refresh();
            }
            recording.samples += 1;
            let Some(thread) = recording.spaces.thread(
                sample.pid,
                sample.thread,
                &sample.thread_name,
                sample.time_ns,
            ) else {
                recording.lose(NO_PROCESS);
                continue;
            };
            let life =
                recording.spaces.life(sample.pid, sample.time_ns).filter(|_| !stack.is_empty());
            let walk =
                life.map(|life| self.unwinder.unwind(&sample, stack, life, &mut recording.places));
            let mut frames: Vec<_> =
                walk.iter().flat_map(|walk| &walk.frames).map(|&(location, _)| location).collect();
            let truncated = walk.is_some_and(|walk| walk.truncated);
            if frames.is_empty() && truncated {
                frames.push(recording.places.id(None));
            }
            if !self.cpu.add(thread, &frames, sample.in_kernel != 0, truncated) {
                recording.lose(TOO_MANY_STACKS);
            }
            if sample.time_ns > start_ns {
                break;
            }
        }
        self.busy += start.elapsed();
    }

    /// Samples this thread while it watches the clock, and sees how long it was away.
    fn interruption_ns(&self) -> Result<u64> {
        const PERIOD: Duration = Duration::from_micros(250);
        const SAMPLES: u32 = 20;
        let _samplers = Sampler::open(
            sampler::clock(PERIOD.as_nanos() as u64),
            Subject::Thread(Pid(0)),
            self.program.as_fd(),
        )?;
        let mut gaps: Vec<_> = (0..SAMPLES)
            .map(|_| {
                let (start, mut longest) = (Instant::now(), Duration::ZERO);
                let mut last = start;
                while last - start < PERIOD {
                    let now = Instant::now();
                    (longest, last) = (longest.max(now - last), now);
                }
                longest
            })
            .collect();
        gaps.sort_unstable();
        Ok(gaps[gaps.len() / 2].as_nanos() as u64)
    }
}

impl Collector for Samples {
    fn watch(&mut self, subject: Subject) -> Result<()> {
        let samplers = Sampler::open(sampler::clock(self.period_ns), subject, self.program.as_fd());
        self.samplers.extend(samplers.context("cannot sample the target's CPU time")?);
        Ok(())
    }

    fn is_urgent(&self, context: &mut Context) -> bool {
        let Poll::Ready(Ok(mut ready)) = self.ring.poll_read_ready(context) else { return false };
        ready.clear_ready();
        true
    }

    fn poll(&mut self, recording: &mut Recording) -> Result<()> {
        self.drain(recording);
        Ok(())
    }

    fn harvest(&mut self, recording: &mut Recording, profile: &mut Profile) -> Result<()> {
        self.drain(recording);
        profile.cpu = self.cpu.folded();
        Ok(())
    }

    fn finish(&mut self, recording: &mut Recording, _: &mut Vec<Link>) -> Result<Vec<Overhead>> {
        self.samplers.clear();
        let hits = recording.samples;
        let Some(unwinding_ns) = (self.busy.as_nanos() as u64).checked_div(hits) else {
            return Ok(Vec::new());
        };
        Ok(vec![
            Overhead { source: "clock samples".into(), hits, each_ns: self.interruption_ns()? },
            Overhead {
                source: "unwinding, if no CPU was idle".into(),
                hits,
                each_ns: unwinding_ns,
            },
        ])
    }
}
