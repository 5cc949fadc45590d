//! What all collectors share.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::Zeroable;
use hashbrown::HashMap;
use sonde_common::config::{Config, State};
use sonde_common::loss::Loss;
use sonde_common::mpi::tables::Table;
use sonde_common::sample::STACK_PIECE;
use sonde_common::task::{Image, Pid, Process, Role};

use super::places::Places;
use super::settings::{Family, Settings};
use crate::kernel::map::Map;
use crate::kernel::perf::sideband::{Change, Sideband};
use crate::kernel::proc;
use crate::kernel::programs::Programs;
use crate::kernel::system::{now_ns, present_cpus};
use crate::kernel::uprobes::{Link, Point, Scope, Uprobes};
use crate::profile;
use crate::symbols::elf::Elf;
use crate::target::spaces::Spaces;

const SIDEBAND_BYTES: usize = 512 << 10;

pub struct Recording {
    pub settings: Settings,
    pub programs: Programs,
    pub uprobes: Arc<Uprobes>,
    pub sideband: Sideband,
    pub spaces: Spaces,
    pub places: Places,
    pub state: Map<u32, u64>,
    pub notes: Vec<String>,
    pub cpus: usize,
    pub samples: u64,
    /// `spaces` knows all that happened up to this time.
    pub caught_up_ns: u64,
    pub is_system_wide: bool,
    /// See [`load_programs`].
    pub reads_counts_only: bool,
    /// Whether the process whose mapping is being dealt with can have been held.
    pub is_held: bool,
    /// Processes and threads that started before their parents had every probe.
    pub stragglers: Vec<(Pid, Pid)>,
    /// When probes last went to all threads, and to single ones since.
    attached_ns: u64,
    extended_ns: HashMap<Pid, u64>,
    processes: Map<Pid, Process>,
    losses: Map<u32, i64>,
    own_losses: BTreeMap<&'static str, u64>,
    agent_losses: [u64; Loss::ALL.len()],
    adopted: u32,
}

/// The maps, and the programs that follow processes and read counters. With them, whether the
/// kernel lets those read only counts, and not how long each event had a counter.
pub fn load_programs(settings: &Settings) -> Result<(Programs, bool)> {
    match load(settings, false) {
        Err(error) if settings.collect.contains(&Family::Counters) => {
            load(settings, true).map(|programs| (programs, true)).map_err(|_| error)
        }
        loaded => loaded.map(|programs| (programs, false)),
    }
}

fn load(settings: &Settings, counts_only: bool) -> Result<Programs> {
    let counts = settings.collect.contains(&Family::Counters);

    let stack_pieces = (settings.stack_size << 10) / STACK_PIECE;
    let config = Config {
        mpi: settings.mpi_options(!settings.entry_only && !settings.uses_agent()),
        debug: settings.debug.into(),
        stack_pieces,
        clock_stack_pieces: if settings.collect.contains(&Family::Cpu) { stack_pieces } else { 0 },
        events: if counts { super::counters::events(settings)?.len() as u32 } else { 0 },
        counts_only: counts_only.into(),
        ..Config::zeroed()
    };
    // A map costs time and memory by its capacity, used or not.
    let if_wanted =
        |family, capacity| if settings.collect.contains(&family) { capacity } else { 1 };
    let if_calls = |capacity| if settings.calls.is_empty() { 1 } else { capacity };
    let tasks = settings.max_tasks;
    let buffer_mib =
        settings.buffer_size.unwrap_or((2 * present_cpus()?.len() as u32).clamp(8, 256));
    let mut capacities = vec![
        // sonde's own two are in it as well.
        ("PROCESSES", tasks + 2),
        ("MPI_THREADS", if_wanted(Family::Mpi, tasks)),
        (
            "MPI_SAMPLES",
            if settings.uses_agent() { buffer_mib.next_power_of_two() << 19 } else { 4096 },
        ),
        // A thread has an entry for each CPU that it has run on.
        ("COUNTER_SUMS", if_wanted(Family::Counters, tasks.saturating_mul(4))),
        ("DISPLACED", if_wanted(Family::Counters, tasks)),
        ("CALL_EDGES", if_calls(settings.max_edges)),
        ("CALL_HEAT", if_calls(settings.max_functions)),
        ("CALL_MARKS", if_calls(tasks)),
        ("COOKIES", (1 << 16) + if_calls(2 * settings.max_functions)),
        (
            "SAMPLES",
            if settings.takes_samples() { buffer_mib.next_power_of_two() << 20 } else { 1 << 20 },
        ),
        ("ALLOCATING", if settings.track_allocations { tasks } else { 1 }),
    ];
    let tables = Table::ALL
        .iter()
        .map(|&table| (table.map(), if_wanted(Family::Mpi, settings.capacity(table))));
    capacities.extend(tables);
    let mut programs = Programs::load(config, &capacities)?;
    for name in ["sched_process_exit", "sched_process_exec", "sched_process_fork"] {
        programs.attach_tracepoint(name, name)?;
    }
    if counts {
        programs.attach_tracepoint("sched_switch", "sched_switch")?;
    }
    Ok(programs)
}

impl Recording {
    pub fn new(settings: Settings, is_system_wide: bool, spaces: Spaces) -> Result<Self> {
        let (programs, reads_counts_only) = load_programs(&settings)?;
        Ok(Self {
            settings,
            uprobes: Arc::new(programs.uprobes()?),
            sideband: Sideband::new(SIDEBAND_BYTES)?,
            state: programs.map("STATE")?,
            processes: programs.map("PROCESSES")?,
            losses: programs.map("LOSSES")?,
            programs,
            spaces,
            places: Places::default(),
            notes: Vec::new(),
            cpus: present_cpus()?.len(),
            samples: 0,
            caught_up_ns: 0,
            is_system_wide,
            reads_counts_only,
            is_held: false,
            stragglers: Vec::new(),
            attached_ns: u64::MAX,
            extended_ns: HashMap::new(),
            own_losses: BTreeMap::new(),
            agent_losses: [0; _],
            adopted: 0,
        })
    }

    /// Brings `spaces` up to the present, and returns that time.
    pub fn refresh(&mut self) -> u64 {
        self.caught_up_ns = now_ns();
        for record in self.sideband.drain() {
            if let Change::Fork { thread, parent_thread, .. } = record.change
                && record.time_ns
                    <= self
                        .extended_ns
                        .get(&parent_thread)
                        .map_or(0, |&at| at)
                        .max(self.attached_ns)
            {
                self.stragglers.push((record.pid, thread));
            }
            self.spaces.apply(record);
        }
        self.stragglers.retain(|&(pid, _)| !self.spaces.is_own(pid));
        self.extended_ns.clear();
        self.caught_up_ns
    }

    /// Whether a process that loads code waits for the collector.
    pub fn can_hold(&self) -> bool {
        !self.is_system_wide && self.get(State::NoHolds) == 0
    }

    /// Whether a thread of the process waits in the dynamic loader until the collector has caught up.
    pub fn holds(&self, pid: Pid) -> bool {
        self.processes.get(pid).is_some_and(|process| process.is_held != 0)
    }

    pub fn is_enrolled(&self, pid: Pid) -> bool {
        self.processes.get(pid).is_some()
    }

    /// Makes a running process known to the programs, unless it is.
    pub fn enrol(&mut self, pid: Pid, role: Role) -> Result<()> {
        if self.is_enrolled(pid) || !proc::is_alive(pid) {
            return Ok(());
        }
        let image = self.new_image();
        if self.processes.insert(pid, Process::new(pid, image, role)).is_err() {
            self.lose(Loss::Process.text());
        }
        // If it has just exited, nothing else would remove it, and its id will be somebody else's.
        if !proc::is_alive(pid) {
            self.dismiss(pid);
        }
        Ok(())
    }

    /// One that the eBPF programs never give.
    pub fn new_image(&mut self) -> Image {
        self.adopted += 1;
        Image(Image::FIRST_ADOPTED.0 + self.adopted)
    }

    pub fn dismiss(&self, pid: Pid) {
        self.processes.remove(pid);
    }

    /// Probes that no process outside the target pays for.
    pub fn attach_to_target(
        &mut self,
        program: &'static str,
        elf: &Elf,
        points: &[Point],
    ) -> Result<Link> {
        let threads: Vec<_> =
            self.spaces.threads().chain(self.spaces.launchers.iter().copied()).collect();
        let scope = if self.is_system_wide { Scope::File } else { Scope::Family(&threads) };
        let link = self.uprobes.attach(program, &elf.file, points, scope);
        self.attached_ns = self.attached_ns.max(now_ns());
        link
    }

    /// Gives `threads` all probes of [`Self::attach_to_target`].
    pub fn extend_probes(&mut self, threads: &[Pid]) -> Result<()> {
        self.uprobes.extend_families(threads)?;
        let time_ns = now_ns();
        self.extended_ns.extend(threads.iter().map(|&thread| (thread, time_ns)));
        Ok(())
    }

    /// Until the first call, every new thread is a straggler.
    pub fn end_attach(&mut self) {
        self.attached_ns = self.attached_ns.min(now_ns());
    }

    /// Whether probes that have just gone into `elf` were in before any of its code ran.
    pub fn was_in_time_for(&self, elf: &Elf) -> bool {
        let has_loader = !elf.is_executable || elf.interpreter.is_some();
        self.get(State::Stopped) != 0 || self.is_held && has_loader && self.can_hold()
    }

    pub fn get(&self, state: State) -> u64 {
        self.state.get(state as u32).unwrap_or(0)
    }

    pub fn set(&self, state: State, value: u64) -> Result<()> {
        self.state.insert(state as u32, value)
    }

    /// Says in the profile what could not be measured. False if it has been said.
    pub fn note(&mut self, text: String) -> bool {
        const MAX_NOTES: usize = 100;
        let is_new = self.notes.len() < MAX_NOTES && !self.notes.contains(&text);
        self.notes.extend(is_new.then_some(text));
        is_new
    }

    pub fn lose(&mut self, cause: &'static str) {
        *self.own_losses.entry(cause).or_default() += 1;
    }

    /// What the agents have lost so far, in the order of [`Loss::ALL`].
    pub fn set_agent_losses(&mut self, losses: [u64; Loss::ALL.len()]) {
        self.agent_losses = losses;
    }

    fn lost(&self, loss: Loss) -> u64 {
        let in_kernel = self.losses.get(loss as u32).unwrap_or(0).max(0) as u64;
        in_kernel.saturating_add(self.agent_losses[loss as usize])
    }

    pub fn has_lost(&self, losses: &[Loss]) -> bool {
        losses.iter().any(|&loss| self.lost(loss) > 0 || self.own_losses.contains_key(loss.text()))
    }

    pub fn losses(&self) -> Vec<profile::Loss> {
        let mut all = self.own_losses.clone();
        for &loss in Loss::ALL {
            let count = all.entry(loss.text()).or_default();
            *count = count.saturating_add(self.lost(loss));
        }
        all.insert("forks, mappings and exits that came too fast", self.spaces.lost_records);
        let lost = all.into_iter().filter(|&(_, count)| count > 0);
        lost.map(|(cause, count)| profile::Loss { cause: cause.to_owned().into(), count }).collect()
    }
}
