//! Counts the calls of the functions that `--calls` names, by caller.

mod edges;
mod guard;
mod instrument;
pub mod pattern;
mod select;
mod tail;

use std::sync::mpsc;

use anyhow::Result;

use self::edges::EdgeCollector;
use self::instrument::CallProbes;
use super::aggregate::Collector;
use super::control::{Instrumenter, LiveTarget};
use super::settings::CallSettings;

pub(super) fn start(
    settings: &CallSettings,
    live: &LiveTarget,
) -> Result<(Box<dyn Instrumenter>, Box<dyn Collector>)> {
    let ((sender, functions), edges) = (mpsc::channel(), live.ebpf.programs.map("CALL_EDGES")?);
    let collector = EdgeCollector::new(Box::new(edges), functions, &live.diagnostics);
    Ok((Box::new(CallProbes::new(settings.clone(), sender)), Box::new(collector)))
}
