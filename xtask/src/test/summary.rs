//! What became of each step.

use std::fs::File;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fmt, io, panic, thread};

use anyhow::Result;

use crate::setup::Unavailable;
use crate::workspace::make_folder;

#[derive(Default)]
pub struct Summary {
    steps: Vec<Step>,
}

struct Step {
    name: String,
    outcome: Outcome,
    time: Duration,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Passed,
    Failed,
    Skipped(String),
}

impl Summary {
    /// Runs `work`, notes how it went, and returns its value if it passed.
    pub fn step<T>(&mut self, name: &str, work: impl FnOnce() -> Result<T>) -> Option<T> {
        eprintln!("\n==> {name}");
        let start = Instant::now();
        let result = work();
        self.note(name, result, start.elapsed())
    }

    /// Runs the steps at once. Each writes to its own file in `logs`, which is shown at its end.
    pub fn side_by_side<F>(&mut self, logs: &Path, steps: impl IntoIterator<Item = (String, F)>)
    where
        F: FnOnce(&File) -> Result<()> + Send,
    {
        eprintln!();
        thread::scope(|scope| {
            let start = |(name, work): (String, F)| {
                let log = logs.join(format!("{}.log", name.replace(' ', "-")));
                eprintln!("{name} is running, and writes to {}", log.display());
                (
                    name,
                    log.clone(),
                    scope.spawn(move || {
                        let start = Instant::now();
                        let result = make_folder(logs).and_then(|_| work(&File::create(log)?));
                        (result, start.elapsed())
                    }),
                )
            };
            for (name, log, thread) in steps.into_iter().map(start).collect::<Vec<_>>() {
                let (result, time) = thread.join().unwrap_or_else(|why| panic::resume_unwind(why));
                eprintln!("\n==> {name}");
                let shown =
                    File::open(log).and_then(|mut log| io::copy(&mut log, &mut io::stdout()));
                self.note(&name, result.and_then(|()| Ok(shown?)), time);
            }
        });
    }

    fn note<T>(&mut self, name: &str, result: Result<T>, time: Duration) -> Option<T> {
        let outcome = match &result {
            Ok(_) => Outcome::Passed,
            Err(error) if error.is::<Unavailable>() => {
                eprintln!("skipped: {error:#}");
                Outcome::Skipped(format!("{error:#}"))
            }
            Err(error) => {
                eprintln!("error: {error:#}");
                Outcome::Failed
            }
        };
        self.steps.push(Step { name: name.to_owned(), outcome, time });
        result.ok()
    }

    /// Gives the exit status of the whole run.
    pub fn print(&self) -> ExitCode {
        eprint!("\n{self}");
        if self.failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }

    fn failed(&self) -> bool {
        self.steps.iter().any(|step| step.outcome == Outcome::Failed)
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.steps.iter().map(|step| step.name.len()).max().unwrap_or_default();
        writeln!(formatter, "{:width$}  result   seconds", "step")?;
        for Step { name, outcome, time } in &self.steps {
            let (result, reason) = match outcome {
                Outcome::Passed => ("passed", String::new()),
                Outcome::Failed => ("FAILED", String::new()),
                Outcome::Skipped(reason) => ("skipped", format!("  {reason}")),
            };
            writeln!(formatter, "{name:width$}  {result:7}  {:7.1}{reason}", time.as_secs_f64())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use anyhow::{Context, anyhow, ensure};

    use super::*;

    #[test]
    fn a_step_that_cannot_run_neither_passes_nor_fails() {
        let mut summary = Summary::default();
        summary.step("guest", || Err::<(), _>(Unavailable("no kernel".into())).context("no boot"));
        assert_eq!(summary.steps[0].outcome, Outcome::Skipped("no boot: no kernel".into()));
        assert!(!summary.failed());
    }

    #[test]
    fn steps_side_by_side_overlap_and_keep_their_own_logs_and_outcomes() {
        let (logs, started) = (tempfile::tempdir().unwrap(), &AtomicUsize::new(0));
        let steps = ["good one", "bad one"].map(|name| {
            (name.to_owned(), move |mut log: &File| {
                started.fetch_add(1, SeqCst);
                let deadline = Instant::now() + Duration::from_secs(30);
                while started.load(SeqCst) < 2 {
                    ensure!(Instant::now() < deadline, "the other step never started");
                    thread::yield_now();
                }
                writeln!(log, "{name}")?;
                ensure!(name == "good one", "broken");
                Ok(())
            })
        });
        let mut summary = Summary::default();
        summary.side_by_side(logs.path(), steps);
        let outcomes: Vec<_> = summary.steps.iter().map(|step| &step.outcome).collect();
        assert_eq!(outcomes, [&Outcome::Passed, &Outcome::Failed]);
        for (file, text) in [("good-one.log", "good one\n"), ("bad-one.log", "bad one\n")] {
            assert_eq!(fs::read_to_string(logs.path().join(file)).unwrap(), text);
        }
    }

    #[test]
    fn a_later_pass_does_not_hide_a_failure() {
        let mut summary = Summary::default();
        assert_eq!(summary.step("first", || Err::<u8, _>(anyhow!("broken"))), None);
        assert_eq!(summary.step("second", || Ok(7)), Some(7));
        assert!(summary.failed());
    }
}
