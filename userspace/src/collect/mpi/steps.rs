//! Tells the accounting the way out of each function that it meets on a stack.

use std::task::{Context, Poll};

use anyhow::Result;
use bytemuck::Zeroable;
use sonde_common::config::State;
use sonde_common::mpi::frames::{UnwindKey, UnwindRequest, UnwindRule};

use super::bindings::Bindings;
use super::sources::maps::table;
use crate::collect::Recording;
use crate::kernel::map::Map;
use crate::kernel::programs::Ring;

/// The questions of the eBPF programs.
pub struct Questions {
    questions: Ring,
    answers: Map<UnwindKey, UnwindRule>,
}

impl Questions {
    pub fn new(recording: &mut Recording) -> Result<Self> {
        Ok(Self {
            questions: recording.programs.ring("MPI_UNWIND_REQUESTS")?,
            answers: table(&recording.programs)?,
        })
    }

    pub fn are_waiting(&self, context: &mut Context) -> bool {
        let Poll::Ready(Ok(mut ready)) = self.questions.poll_read_ready(context) else {
            return false;
        };
        ready.clear_ready();
        true
    }

    pub fn answer(&mut self, recording: &mut Recording, bindings: &Bindings) -> Result<()> {
        while let Some(record) = self.questions.get_mut().next() {
            let Ok(question): Result<UnwindRequest, _> = bytemuck::try_pod_read_unaligned(&record)
            else {
                continue;
            };
            if self.answers.insert(question.key, step(recording, bindings, &question)).is_err() {
                recording.set(State::NoAnswers, 1)?;
            }
        }
        Ok(())
    }
}

pub fn step(
    recording: &mut Recording,
    bindings: &Bindings,
    question: &UnwindRequest,
) -> UnwindRule {
    let &UnwindRequest { key, time_ns, pid, .. } = question;
    if time_ns > recording.caught_up_ns {
        recording.refresh();
    }
    let life = recording.spaces.life(pid, time_ns);
    let Some(place) = life.and_then(|life| life.place(key.return_address.wrapping_sub(1), time_ns))
    else {
        return UnwindRule::zeroed();
    };
    // The agent's frame is among the callers only where the thread has lost track of an outer call.
    let is_binding = bindings.contain(&place) || place.module.is_sonde();
    // At a depth of 1 the program's own frame information need never be read.
    let is_needed = is_binding || recording.settings.depth > 1;
    let rule = is_needed.then(|| place.module.rule(place.address)).flatten();
    let registers = rule.and_then(|rule| rule.operands());
    UnwindRule {
        registers: registers.unwrap_or(Zeroable::zeroed()),
        has_caller: registers.is_some().into(),
        is_binding: is_binding.into(),
    }
}
