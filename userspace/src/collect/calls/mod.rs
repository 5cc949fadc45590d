//! Counts the calls of the functions that `--calls` names, by caller.

mod agents;
mod approach;
mod callers;
mod copies;
mod edges;
mod fallback;
mod functions;
mod guard;
mod instrument;
pub mod pattern;
mod probes;
mod select;

use std::sync::mpsc;

use anyhow::Result;

use self::edges::EdgeCollector;
use self::instrument::CallInstrumenter;
use super::aggregate::Collector;
use super::control::{Instrumenter, LiveTarget};
use super::settings::CallSettings;
use super::sources::{NoTable, TableSource};
use crate::target::agent::permission::Permission;

pub(super) fn start(
    settings: &CallSettings,
    permission: Permission,
    live: &LiveTarget,
) -> Result<(Box<dyn Instrumenter>, Box<dyn Collector>)> {
    let edges: Box<dyn TableSource<_, _>> = match live.ebpf() {
        Ok(ebpf) => Box::new(ebpf.programs.map("CALL_EDGES")?),
        Err(_) => Box::new(NoTable),
    };
    let (sender, notices) = mpsc::channel();
    let collector = EdgeCollector::new(edges, notices, &live.diagnostics);
    // With the whole system for a target, no process is held, so none could be patched before it runs.
    let permission = Some(permission).filter(|_| settings.uses_agent && !live.is_system_wide());
    Ok((
        Box::new(CallInstrumenter::new(settings.clone(), permission, sender)?),
        Box::new(collector),
    ))
}
