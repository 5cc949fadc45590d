//! Tells the eBPF programs which processes run Python, so that their records have its frames.

use std::sync::Arc;

use anyhow::Result;
use hashbrown::HashMap;
use sonde_common::python::Interpreter;
use sonde_common::task::Pid;

use super::control::{Instrumenter, LiveTarget, ModuleOrigin};
use crate::kernel::map::Map;
use crate::symbols::python::Unsupported;
use crate::target::modules::Module;
use crate::target::processes::{ProcessChange, ProcessEvent};

pub struct PythonInstrumenter {
    map: Option<Map<Pid, Interpreter>>,
    /// This is a copy of the map, which spares each fork and exit a system call.
    known: HashMap<Pid, Interpreter>,
}

impl PythonInstrumenter {
    pub fn new(live: &LiveTarget) -> Result<Self> {
        let map = live.ebpf().ok().map(|ebpf| ebpf.programs.map("PYTHON_PROCESSES"));
        Ok(Self { map: map.transpose()?, known: HashMap::new() })
    }

    fn set(&mut self, pid: Pid, python: Option<Interpreter>) {
        let Some(map) = &self.map else { return };
        match python {
            // The map is as large as that of all processes, whose overflow is counted.
            Some(python) if map.insert(pid, python).is_ok() => {
                self.known.insert(pid, python);
            }
            _ => self.known.remove(&pid).into_iter().for_each(|_| map.remove(pid)),
        }
    }
}

impl Instrumenter for PythonInstrumenter {
    fn changed(&mut self, event: &ProcessEvent) {
        match event.change {
            ProcessChange::Forked { parent } => {
                self.set(event.pid, self.known.get(&parent).copied())
            }
            ProcessChange::Exec { .. } | ProcessChange::Ended => self.set(event.pid, None),
            _ => {}
        }
    }

    fn mapped(
        &mut self,
        live: &mut LiveTarget,
        module: &Arc<Module>,
        origin: ModuleOrigin,
    ) -> Result<()> {
        match (module.python(), origin) {
            (None, _) | (_, ModuleOrigin::Predicted) => {}
            (Some(Ok(_)), ModuleOrigin::MappedBy(pid) | ModuleOrigin::FoundIn(pid)) => {
                self.set(pid, live.processes().alive(pid).and_then(|process| process.python()));
            }
            (Some(Err(Unsupported(kind))), _) => drop(live.diagnostics.note(format!(
                "{} has native frames only: it is {kind}, and sonde reads the Python frames of 3.9 to 3.15",
                module.path.display()
            ))),
        }
        Ok(())
    }
}
