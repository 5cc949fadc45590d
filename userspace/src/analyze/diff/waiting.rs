//! The part of a row's time in which threads only waited for each other. Its growth may be no
//! regression of that row.

use hashbrown::HashMap;

use crate::analyze::Analysis;
use crate::analyze::columns::Col;
use crate::analyze::routine::Routine;
use crate::analyze::table::{Row, Table, total};
use crate::profile::cpu::Sample;
use crate::profile::waits::Activity;

#[derive(Clone, Copy, Default)]
pub struct Waiting {
    /// This is CPU time inside MPI calls, which the table of sites judges.
    pub judged_elsewhere_ns: f64,
    /// This grows when another program takes the CPU of any thread of the job.
    pub exposed_ns: f64,
}

impl Waiting {
    pub fn exposed(row: Row, column: Col) -> Self {
        Self { exposed_ns: row.cell(column).number().unwrap_or(0.0), ..Self::default() }
    }

    pub fn in_all_samples(analysis: &Analysis) -> Self {
        let mut all = Self::default();
        analysis.shown().cpu.samples.iter().for_each(|row| all.add(analysis, row));
        all
    }

    fn add(&mut self, analysis: &Analysis, &(sample, count): &(Sample, u64)) {
        let time_ns = count as f64 * analysis.profile.cpu.period_ns as f64;
        match sample.activity {
            Activity::Mpi if analysis.mpi().has_times() => self.judged_elsewhere_ns += time_ns,
            Activity::Mpi | Activity::Openmp => self.exposed_ns += time_ns,
            _ => {}
        }
    }

    /// Returns how much of a row's growth is excused. `starved_ns` is from [`starved_ns`].
    pub fn excused_ns(before: Self, after: Self, starved_ns: f64) -> f64 {
        (after.judged_elsewhere_ns - before.judged_elsewhere_ns).max(0.0)
            + (after.exposed_ns - before.exposed_ns).clamp(0.0, starved_ns)
    }
}

/// Gives the waiting in each row of the table `functions`.
pub fn in_functions<'a>(analysis: &'a Analysis<'a>, table: &Table) -> Vec<Waiting> {
    let (profile, mut by_routine) = (analysis.shown(), HashMap::<_, Waiting>::new());
    for row @ (sample, _) in &profile.cpu.samples {
        let innermost =
            sample.stack.map(|stack| Routine::at(&profile.code, profile.stacks[stack].0));
        if let Some(routine) = sample.in_kernel.then_some(Routine::Kernel).or(innermost) {
            by_routine.entry(routine).or_default().add(analysis, row);
        }
    }
    let named = |(routine, waiting): (Routine, _)| {
        ((routine.name(&profile.code), routine.module(&profile.code).map(str::to_owned)), waiting)
    };
    let by_name: HashMap<_, _> = by_routine.into_iter().map(named).collect();
    let key = |row: Row| {
        Some((row.text(Col::Function)?.into_owned(), row.text(Col::Module).map(Into::into)))
    };
    table
        .rows()
        .map(|row| key(row).and_then(|key| by_name.get(&key).copied()).unwrap_or_default())
        .collect()
}

/// Returns how much waiting other programs may have caused, summed over the job. While one thread lacks
/// its CPU, all may wait for it. Many that lack theirs mostly do so at once, so two count.
pub fn starved_ns(analysis: &Analysis) -> f64 {
    let mut delays: Vec<_> =
        analysis.wall().working().map(|own| own.totals.behind_others_ns).collect();
    delays.sort_unstable();
    total(delays.iter().rev().take(2).copied()) as f64 * delays.len() as f64
}
