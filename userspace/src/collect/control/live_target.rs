//! The target as it is now, and the probes that all of it gets.
//!
//! A new thread inherits its parent's probes and its entry in the map `PROCESSES`. A thread that
//! started before its parent had them is a straggler, and is given them here.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hashbrown::{HashMap, HashSet};
use sonde_common::config::State;
use sonde_common::loss::Loss;
use sonde_common::task::{Image, Pid, Process, Role};

use super::instrumenter::ModuleOrigin;
use crate::collect::POLL_EVERY;
use crate::collect::diagnostics::Diagnostics;
use crate::collect::sources::ebpf::Ebpf;
use crate::kernel::map::Map;
use crate::kernel::perf::Subject;
use crate::kernel::perf::sideband::{Change, Sideband};
use crate::kernel::proc;
use crate::kernel::programs::Ring;
use crate::kernel::system::{now_ns, online_cpus};
use crate::kernel::uprobes::{Link, Point, Scope};
use crate::symbols::elf::Elf;
use crate::target::modules::{Module, ModuleId, NewCopy};
use crate::target::processes::ProcessTable;
use crate::target::tracker::Tracker;

const SIDEBAND_BYTES: usize = 512 << 10;

/// One change mostly brings more, such as the libraries after an exec, and not all come with a notice.
/// So the side-band is read again after this time, and then ever more rarely.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// Past this many copies of loaders, each rank is taken to have a mount of its own. Giving every thread the probes of
/// all would slow each context switch.
const SHARED_LOADERS: u32 = 4;

/// Finds the patched functions of one kind of library in some processes, each of which has its bias.
type PatchFinder = fn(&Arc<Module>, &[(Pid, u64)]) -> Vec<u64>;

pub struct LiveTarget {
    pub tracker: Tracker,
    pub ebpf: Arc<Ebpf>,
    pub diagnostics: Arc<Diagnostics>,
    /// The agent has just begun to count the MPI calls of these processes. The later instrumenters see
    /// that in the same round.
    pub new_ranks: Vec<Pid>,
    /// Each of these loaders and static programs has had the probes that hold its processes since that time.
    pub early_holds: HashMap<ModuleId, u64>,
    /// A loader has last got its probes at this time when a process had mapped it already.
    pub(super) late_loader_ns: u64,
    /// Only the agent counts, and that can come into a process that has not been held.
    pub may_skip_holds: bool,
    /// The loaders have had this many copies.
    loader_copies: u32,
    /// The threads that were held by this time are released at the end of this round.
    pub(super) round_ns: u64,
    sideband: Sideband,
    notices: Ring,
    pause: Duration,
    /// The tracker knows all that happened up to this time.
    refreshed_ns: u64,
    is_system_wide: bool,
    /// The eBPF programs act only for the processes that are in this map.
    enrolled: Map<Pid, Process>,
    adopted_images: u32,
    /// Each straggler is a process and one of its threads.
    stragglers: Vec<(Pid, Pid)>,
    /// Probes last went to all threads at this time. Until the attach has ended it is `u64::MAX`,
    /// which makes every new thread a straggler.
    attached_ns: u64,
    /// These single threads have got all probes since the last refresh, at these times.
    extended_ns: HashMap<Pid, u64>,
}

impl LiveTarget {
    pub fn new(
        tracker: Tracker,
        ebpf: &Arc<Ebpf>,
        diagnostics: &Arc<Diagnostics>,
        is_system_wide: bool,
    ) -> Result<Self> {
        Ok(Self {
            tracker,
            ebpf: ebpf.clone(),
            diagnostics: diagnostics.clone(),
            new_ranks: Vec::new(),
            early_holds: HashMap::new(),
            late_loader_ns: 0,
            may_skip_holds: false,
            loader_copies: 0,
            round_ns: 0,
            sideband: Sideband::new(SIDEBAND_BYTES)?,
            notices: ebpf.programs.ring("NOTICES")?,
            pause: SHORTEST_PAUSE,
            refreshed_ns: 0,
            is_system_wide,
            enrolled: ebpf.programs.map("PROCESSES")?,
            adopted_images: 0,
            stragglers: Vec::new(),
            attached_ns: u64::MAX,
            extended_ns: HashMap::new(),
        })
    }

    pub fn processes(&self) -> &ProcessTable {
        self.tracker.table()
    }

    pub fn is_system_wide(&self) -> bool {
        self.is_system_wide
    }

    pub(super) fn watch(&mut self, subject: Subject) -> Result<()> {
        self.sideband.watch(subject)
    }

    /// Waits until a process may have started, mapped code or ended, or until a thread is held.
    pub(super) async fn changed(&mut self) {
        tokio::select! {
            () = self.sideband.readable() => {}
            Ok(mut ready) = self.notices.readable_mut() => {
                ready.clear_ready();
                while ready.get_inner_mut().next().is_some() {}
                self.pause = SHORTEST_PAUSE;
            }
            () = tokio::time::sleep(self.pause), if self.pause < POLL_EVERY => self.pause *= 4,
        }
    }

    /// Brings the tracker up to the present, and gives that time.
    pub fn refresh(&mut self) -> u64 {
        self.refreshed_ns = now_ns();
        let mut lost = 0;
        for record in self.sideband.drain() {
            match record.change {
                Change::Fork { thread, parent_thread, .. } => {
                    let extended_ns = self.extended_ns.get(&parent_thread).copied().unwrap_or(0);
                    let is_straggler = record.time_ns <= extended_ns.max(self.attached_ns);
                    self.stragglers.extend(is_straggler.then_some((record.pid, thread)));
                }
                Change::Lost { records } => lost += records,
                _ => {}
            }
            self.tracker.read(record);
            if std::mem::take(&mut self.tracker.modules.has_asked_fuse) {
                self.spare_daemons();
            }
        }
        if self.tracker.has_events() {
            self.pause = SHORTEST_PAUSE;
        }
        if lost > 0 {
            self.diagnostics.lose(Loss::Sideband, lost);
            self.adopt_enrolled();
        }
        self.stragglers.retain(|&(pid, _)| !self.tracker.is_own(pid));
        self.extended_ns.clear();
        self.refreshed_ns
    }

    /// The collector has just waited for the daemon of a FUSE mount, which gets no more of a CPU than any
    /// process does. On a crowded machine each answer takes long, and held threads would spin meanwhile.
    fn spare_daemons(&mut self) {
        const CROWDED: usize = 4;
        let cpus = online_cpus().map_or(1, |all| all.len());
        if self.may_skip_holds && !self.skips_holds() && proc::runnable_threads() > CROWDED * cpus {
            self.tracker.modules.spares_fuse = self.ebpf.set(State::SkipsHolds, 1).is_ok();
            let _ = self.ebpf.set(State::CaughtUp, now_ns());
        }
    }

    /// Tells whether processes are no longer held, and the collector must not wait for them either.
    pub fn skips_holds(&self) -> bool {
        self.tracker.modules.spares_fuse
    }

    /// Refreshes the tracker, unless it knows the target up to `time_ns` already.
    pub fn refresh_to(&mut self, time_ns: u64) {
        if time_ns > self.refreshed_ns {
            self.refresh();
        }
    }

    /// The programs have seen the forks whose side-band records were lost.
    fn adopt_enrolled(&mut self) {
        for (pid, process) in self.enrolled.entries().unwrap_or_default() {
            if process.role == Role::TARGET {
                self.tracker.adopt(pid);
            }
        }
    }

    pub(super) fn forget_older_than(&mut self, age_ns: u64) {
        self.tracker.forget_before(self.refreshed_ns.saturating_sub(age_ns));
    }

    /// Tells whether a process that loads code still waits for the control thread.
    pub fn can_hold(&self) -> bool {
        !self.is_system_wide && !self.skips_holds() && self.ebpf.get(State::NoHolds) == 0
    }

    /// Tells whether a process that mapped code at this time may have got past the loader's probes, as the
    /// first one in a new container can. If it is held now, that may be for a later load.
    pub fn may_have_missed_hold(&self, time_ns: u64) -> bool {
        self.skips_holds() || time_ns < self.late_loader_ns
    }

    /// Tells whether it is worth waiting for a process that mapped code at this time to be held.
    pub fn expects_hold(&self, time_ns: u64) -> bool {
        self.can_hold()
            && !self.may_have_missed_hold(time_ns)
            && self.loader_copies <= SHARED_LOADERS
    }

    /// Tells whether a thread of the process is waiting in the dynamic loader now.
    pub fn is_held(&self, pid: Pid) -> bool {
        self.enrolled.get(pid).is_some_and(|process| process.held_thread != 0)
    }

    /// Gives the address at which a thread of the process is held, early or not, if all that it has done before
    /// has been passed on.
    pub fn held_at(&self, pid: Pid) -> Option<u64> {
        self.enrolled
            .get(pid)
            .filter(|own| (1..=self.round_ns).contains(&own.held_ns))
            .map(|own| own.held_at)
    }

    /// Tells whether probes that have just gone into `elf` were in before any of its code ran.
    pub fn was_in_time_for(&self, elf: &Elf, origin: ModuleOrigin) -> bool {
        let has_loader = !elf.is_executable || elf.interpreter.is_some();
        let can_have_waited = has_loader && !matches!(origin, ModuleOrigin::FoundIn(_));
        self.ebpf.get(State::Stopped) != 0 || can_have_waited && self.can_hold()
    }

    pub(super) fn is_enrolled(&self, pid: Pid) -> bool {
        self.enrolled.get(pid).is_some()
    }

    /// Makes a running process known to the programs, unless it is.
    pub(super) fn enrol(&mut self, pid: Pid, role: Role) {
        if self.is_enrolled(pid) || !proc::is_alive(pid) {
            return;
        }
        let image = self.new_image();
        if self.enrolled.insert(pid, Process::new(pid, image, role)).is_err() {
            self.diagnostics.lose(Loss::Process, 1);
        }
        // If it has just exited, nothing else would remove it, and its id will be somebody else's.
        if !proc::is_alive(pid) {
            self.dismiss(pid);
        }
    }

    pub(super) fn dismiss(&self, pid: Pid) {
        self.enrolled.remove(pid);
    }

    /// Gives an image number that the eBPF programs never give.
    pub fn new_image(&mut self) -> Image {
        self.adopted_images += 1;
        Image(Image::FIRST_ADOPTED.0 + self.adopted_images)
    }

    /// Probes `elf` in every process of the target, present and future, and in no other.
    pub fn attach(&mut self, program: &'static str, elf: &Elf, points: &[Point]) -> Result<Link> {
        let threads = self.family();
        let scope = if self.is_system_wide { Scope::File } else { Scope::Family(&threads) };
        let link = self.ebpf.uprobes.attach(program, &elf.file, points, scope);
        self.attached_ns = self.attached_ns.max(now_ns());
        link
    }

    /// Gives the copies of binaries that have just been mapped their probes.
    pub(super) fn probe_copies(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for NewCopy { module, file, mapped_by } in
            std::mem::take(&mut self.tracker.modules.copies.new)
        {
            let Some(elf) = module.elf() else { continue };
            let is_loader = self.early_holds.contains_key(&module.id);
            if is_loader && self.skips_holds() {
                continue;
            }
            self.loader_copies += u32::from(is_loader);
            let (all, own) = (OnceCell::new(), OnceCell::new());
            let scope = |program: &str| match program {
                "loader_reports" if self.loader_copies > SHARED_LOADERS => {
                    Scope::Branch(own.get_or_init(|| proc::threads(mapped_by)).as_slice())
                }
                _ => Scope::Family(all.get_or_init(|| self.family()).as_slice()),
            };
            outcome = outcome.and(self.ebpf.uprobes.add_copy(&elf.file, &file, scope));
            if all.get().is_some() {
                self.attached_ns = self.attached_ns.max(now_ns());
            }
            if is_loader {
                self.late_loader_ns = now_ns();
                self.early_holds.insert(module.id, self.late_loader_ns);
            }
        }
        outcome
    }

    fn family(&self) -> Vec<Pid> {
        self.processes().living_threads().chain(self.tracker.launchers()).collect()
    }

    /// Lists the processes that have mapped `module`, each with the bias of its copy.
    pub fn users(&self, module: &Module) -> Vec<(Pid, u64)> {
        let copies = |pid| {
            let binaries =
                self.processes().alive(pid).map(|own| own.binaries()).unwrap_or_default();
            binaries
                .into_iter()
                .filter(|(own, _)| own.id == module.id)
                .map(move |(_, bias)| (pid, bias))
        };
        self.processes().living().flat_map(copies).collect()
    }

    /// Gives the addresses of the functions of `module` that must not be probed, since a process of the
    /// target has patches in them. A uprobe puts back the file's byte when it goes, which could break a
    /// patch. The profile gets a note if there are any.
    pub fn patched_functions(&self, module: &Arc<Module>, find: PatchFinder) -> HashSet<u64> {
        let users = self.users(module);
        let patched =
            HashSet::from_iter(if users.is_empty() { Vec::new() } else { find(module, &users) });
        if !patched.is_empty() {
            self.diagnostics.note(format!(
                "{} functions of {} are not probed, so their calls are not counted: another recording or tool has patched them",
                patched.len(),
                module.path.display()
            ));
        }
        patched
    }

    pub(super) fn straggling_threads(&self) -> impl Iterator<Item = Pid> {
        self.stragglers.iter().map(|&(_, thread)| thread)
    }

    pub(super) fn include_stragglers(&mut self) -> Result<()> {
        let mut outcome = Ok(());
        for (pid, thread) in std::mem::take(&mut self.stragglers) {
            outcome = outcome.and(self.include(pid, &[thread]));
            // It has only now got the probes of a loader that came late.
            if self.late_loader_ns >= self.attached_ns {
                self.late_loader_ns = now_ns();
            }
        }
        self.attached_ns = self.attached_ns.min(now_ns());
        outcome
    }

    /// An adopted process has inherited nothing.
    pub(super) fn include_adopted(&mut self, pid: Pid) -> Result<()> {
        self.include(pid, &proc::threads(pid))
    }

    fn include(&mut self, pid: Pid, threads: &[Pid]) -> Result<()> {
        self.enrol(pid, Role::TARGET);
        self.ebpf.uprobes.extend_families(threads)?;
        let time_ns = now_ns();
        self.extended_ns.extend(threads.iter().map(|&thread| (thread, time_ns)));
        Ok(())
    }
}
