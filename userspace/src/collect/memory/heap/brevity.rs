//! Knows the programs that have kept ending at once, as the tools in a script or a build do.
//!
//! Such a process has hardly a sample, and bringing the agent into it would double its time. So it gets
//! the agent only if it turns out to live longer.

use hashbrown::HashMap;

use crate::target::modules::ModuleId;

pub const BRIEF_NS: u64 = 100_000_000;

const RUNS: u32 = 8;

/// Each program has the number of its brief runs since its last long one.
#[derive(Default)]
pub struct Brevity(HashMap<ModuleId, u32>);

impl Brevity {
    pub fn is_brief(&self, program: ModuleId) -> bool {
        self.0.get(&program).is_some_and(|&runs| runs >= RUNS)
    }

    /// A process has run the program for this long, or for longer if that is not brief.
    pub fn has_run(&mut self, program: ModuleId, time_ns: u64) {
        let runs = self.0.entry(program).or_default();
        *runs = if time_ns < BRIEF_NS { runs.saturating_add(1) } else { 0 };
    }
}
