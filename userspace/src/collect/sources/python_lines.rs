//! The lines that the marks of Python frames stand for.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use sonde_common::python::{Line, Text};
use sonde_common::task::Pid;

use crate::kernel::proc;
use crate::kernel::programs::Ring;
use crate::target::processes::ProcessTable;

/// A frame whose names could not be read has this for both.
const UNREADABLE: &str = "[python]";

/// A line that Python is running, in terms that are the same in every process.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PythonFrame {
    pub function: Arc<str>,
    pub file: Arc<str>,
    pub line: Option<u32>,
}

impl Default for PythonFrame {
    fn default() -> Self {
        Self { function: UNREADABLE.into(), file: UNREADABLE.into(), line: None }
    }
}

impl PythonFrame {
    pub fn of(line: &Line) -> Self {
        let string = |text: Text| {
            String::from_iter(text.is_cut.then_some('…').into_iter().chain(text.characters()))
                .into()
        };
        line.function().zip(line.file()).map_or_else(Self::default, |(function, file)| Self {
            function: string(function),
            file: string(file),
            line: Some(line.number).filter(|&number| number != 0),
        })
    }
}

/// The lines that the eBPF programs have sent.
#[derive(Default)]
pub struct Lines {
    ring: Option<Ring>,
    by_id: HashMap<u64, (Pid, PythonFrame)>,
    /// The ranks of a job have the same names, which are kept once.
    names: HashSet<Arc<str>>,
}

impl Lines {
    pub fn read_from(&mut self, ring: Ring) {
        self.ring = Some(ring);
    }

    pub fn receive(&mut self) {
        let Some(ring) = &mut self.ring else { return };
        while let Some(bytes) = ring.get_mut().next() {
            let Ok(line) = bytemuck::try_from_bytes::<Line>(&bytes) else { continue };
            let PythonFrame { function, file, line: number } = PythonFrame::of(line);
            let [function, file] =
                [function, file].map(|name| self.names.get_or_insert(name).clone());
            self.by_id.insert(line.id, (line.pid, PythonFrame { function, file, line: number }));
        }
    }

    pub fn find(&mut self, id: u64) -> Option<PythonFrame> {
        if !self.by_id.contains_key(&id) {
            self.receive();
        }
        self.by_id.get(&id).map(|(_, frame)| frame.clone())
    }

    pub fn forget_all_but(&mut self, processes: &ProcessTable) {
        // A process that the table lacks may also be newer than it.
        let known: HashSet<_> = self.by_id.values().map(|&(pid, _)| pid).collect();
        let is_gone = |&pid: &Pid| processes.latest(pid).is_none() && !proc::is_alive(pid);
        let gone: HashSet<_> = known.into_iter().filter(is_gone).collect();
        self.by_id.retain(|_, (pid, _)| !gone.contains(pid));
    }
}
