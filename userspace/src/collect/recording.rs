//! What all collectors share.

use std::sync::Arc;

use anyhow::Result;
use bytemuck::Zeroable;
use sonde_common::config::{Config, State};
use sonde_common::loss::Loss;
use sonde_common::task::{Image, Pid, Process, Role};

use super::places::Places;
use super::protocol::Settings;
use crate::kernel::map::Map;
use crate::kernel::programs::Programs;
use crate::kernel::uprobes::Uprobes;
use crate::profile;
use crate::target::spaces::Spaces;

pub struct Recording {
    pub settings: Settings,
    pub programs: Programs,
    pub uprobes: Arc<Uprobes>,
    pub spaces: Spaces,
    pub places: Places,
    pub state: Map<u32, u64>,
    pub notes: Vec<String>,
    losses: Map<u32, u64>,
    adopted: u32,
}

/// The maps, and the programs that follow processes.
pub fn load_programs(settings: &Settings) -> Result<Programs> {
    let config = Config {
        message_threshold: settings.message_threshold,
        debug: settings.debug.into(),
        ..Config::zeroed()
    };
    let (tasks, sites) = (settings.max_tasks, settings.max_sites);
    let capacities = [
        // sonde's own two are in it as well.
        ("PROCESSES", tasks + 2),
        ("MPI_THREADS", tasks),
        ("MPI_RANKS", tasks),
        ("MPI_SITES", sites),
        ("MPI_HANDLES", sites.div_ceil(4)),
        ("COOKIES", 1 << 18),
    ];
    let mut programs = Programs::load(config, &capacities)?;
    for name in ["sched_process_exit", "sched_process_exec", "sched_process_fork"] {
        programs.attach_tracepoint(name, name)?;
    }
    Ok(programs)
}

impl Recording {
    pub fn new(settings: Settings, spaces: Spaces) -> Result<Self> {
        let programs = load_programs(&settings)?;
        Ok(Self {
            settings,
            uprobes: Arc::new(programs.uprobes()?),
            state: programs.map("STATE")?,
            losses: programs.map("LOSSES")?,
            programs,
            spaces,
            places: Places::default(),
            notes: Vec::new(),
            adopted: 0,
        })
    }

    /// Makes a process that is running already known to the programs.
    pub fn enrol(&mut self, pid: Pid, role: Role) -> Result<()> {
        let image = Image(Image::FIRST_ADOPTED.0 + self.adopted);
        self.adopted += 1;
        self.programs.map("PROCESSES")?.insert(pid, Process::new(pid, image, role))
    }

    pub fn set(&self, state: State, value: u64) -> Result<()> {
        self.state.insert(state as u32, value)
    }

    /// Says in the profile what could not be measured.
    pub fn note(&mut self, text: String) {
        const MAX_NOTES: usize = 100;
        if self.notes.len() < MAX_NOTES && !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    pub fn has_lost(&self, losses: &[Loss]) -> bool {
        losses.iter().any(|&loss| self.losses.get(loss as u32) > Some(0))
    }

    pub fn losses(&self) -> Vec<profile::Loss> {
        let count = |loss: Loss| (loss.cause(), self.losses.get(loss as u32).unwrap_or(0));
        let records = ("forks, mappings and exits that came too fast", self.spaces.lost_records);
        let all = Loss::ALL.iter().copied().map(count).chain([records]);
        let lost = all.filter(|&(_, count)| count > 0);
        lost.map(|(cause, count)| profile::Loss { cause: cause.into(), count }).collect()
    }
}
