//! What a recording says about itself: its notes, its losses, and how many samples it has read.
//! Both threads add to it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use sonde_common::loss::Loss;

use crate::kernel::map::Map;
use crate::profile::{self, LossCause};

const MAX_NOTES: usize = 100;

/// A count for each cause, in the order of [`Loss::ALL`].
pub type LossCounts = [u64; Loss::ALL.len()];

#[derive(Default)]
pub struct Diagnostics {
    /// The eBPF programs count their own losses in this map.
    in_programs: Option<Map<u32, i64>>,
    found: Mutex<Found>,
    samples: AtomicU64,
}

struct Found {
    notes: Vec<String>,
    in_collector: LossCounts,
    in_ranks: LossCounts,
}

impl Default for Found {
    fn default() -> Self {
        Self { notes: Vec::new(), in_collector: [0; _], in_ranks: [0; _] }
    }
}

impl Diagnostics {
    pub fn new(in_programs: Map<u32, i64>) -> Self {
        Self { in_programs: Some(in_programs), ..Self::default() }
    }

    fn found(&self) -> MutexGuard<'_, Found> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says in the profile what could not be measured. Tells whether the note is new.
    pub fn note(&self, text: String) -> bool {
        let notes = &mut self.found().notes;
        let is_new = notes.len() < MAX_NOTES && !notes.contains(&text);
        notes.extend(is_new.then_some(text));
        is_new
    }

    /// Turns a failure into a note, and tells the user at once. The recording goes on: the job is
    /// running, and the rest of its profile is still worth having.
    pub fn tolerate(&self, outcome: Result<()>) {
        if let Err(error) = outcome
            && self.note(format!("{error:#}"))
        {
            log::warn!("{error:#}");
        }
    }

    pub fn notes(&self) -> Vec<String> {
        self.found().notes.clone()
    }

    pub fn lose(&self, loss: Loss, events: u64) {
        let count = &mut self.found().in_collector[loss as usize];
        *count = count.saturating_add(events);
    }

    /// Replaces the losses that each harvest of the MPI ranks counts anew, such as the agents' own.
    pub fn set_rank_losses(&self, counts: LossCounts) {
        self.found().in_ranks = counts;
    }

    pub fn lost(&self, loss: Loss) -> u64 {
        let in_programs = self.in_programs.as_ref().and_then(|map| map.get(loss as u32));
        let found = self.found();
        (in_programs.unwrap_or(0).max(0) as u64)
            .saturating_add(found.in_collector[loss as usize])
            .saturating_add(found.in_ranks[loss as usize])
    }

    pub fn has_lost(&self, any_of: &[Loss]) -> bool {
        any_of.iter().any(|&loss| self.lost(loss) > 0)
    }

    pub fn losses(&self) -> Vec<profile::Loss> {
        let row = |&loss| profile::Loss { cause: LossCause::Known(loss), count: self.lost(loss) };
        let mut rows: Vec<_> = Loss::ALL.iter().map(row).filter(|row| row.count > 0).collect();
        rows.sort_by(|one, other| one.cause.text().cmp(other.cause.text()));
        rows
    }

    pub fn count_samples(&self, samples: u64) {
        self.samples.fetch_add(samples, Ordering::Relaxed);
    }

    pub fn samples(&self) -> u64 {
        self.samples.load(Ordering::Relaxed)
    }
}
